//! Where a pipe starts, where RESET OFFSETS puts it, and whether it can go on from where it is.

use moulin_engine::StatementContext;
use moulin_sql::OffsetTarget;
use moulin_storage::Transaction;
use moulin_storage::cluster::Share;
use moulin_storage::ledger::PipeKey;
use moulin_storage::positions::{Fence, TopicPartition};
use moulin_types::{Error, ErrorCode, Result, TimestampKind, parse};
use rdkafka::Offset;

use super::cluster::{Cluster, Offsets, Topics, partitions};
use super::source::Selection;
use crate::integration::kafka::KafkaIntegration;

/// The code of an error that stops a pipe until its offsets are reset.
pub(super) const LOST: ErrorCode = ErrorCode::BadValue;

/// A starting point, as the cluster has resolved it.
pub(super) struct Placement {
    topics: Topics,
    offsets: Offsets,
}

impl Placement {
    /// Blocks.
    pub fn resolve(
        context: &StatementContext,
        integration: &KafkaIntegration,
        selection: &Selection,
        only_topic: Option<&str>,
        target: &OffsetTarget,
    ) -> Result<Self> {
        let group = if let OffsetTarget::Group(group) = target { Some(group.as_str()) } else { None };
        let cluster = Cluster::new(integration, group, context.cancel())?;
        let mut topics = cluster.topics(selection)?;
        if let Some(only) = only_topic {
            topics.retain(|name, _| name == only);
            if topics.is_empty() {
                return Err(Error::invalid(format_args!("The pipe does not read a topic '{only}'.")));
            }
        }
        let at = |point| cluster.offsets_at(partitions(&topics), point);
        let (earliest, latest) = (at(Offset::Beginning)?, at(Offset::End)?);
        let offsets = match target {
            OffsetTarget::Earliest => earliest.clone(),
            OffsetTarget::Latest => latest.clone(),
            OffsetTarget::Timestamp(time) => {
                latest.clone().into_iter().chain(at(Offset::Offset(milliseconds(context, time)?))?).collect()
            }
            OffsetTarget::Group(group) => {
                let committed = cluster.group_offsets(partitions(&topics))?;
                if committed.is_empty() {
                    return Err(Error::invalid(format_args!(
                        "Group '{group}' has no offsets for these topics."
                    )));
                }
                earliest.clone().into_iter().chain(committed).collect()
            }
            OffsetTarget::Offsets(given) => explicit(&topics, given)?,
        };
        // Records may have come in since the ends were read.
        let latest = at(Offset::End)?;
        for (at, next) in &offsets {
            let (first, end) = (earliest.get(at).unwrap_or(&0), latest.get(at).unwrap_or(&0));
            if !(first..=end).contains(&next) {
                return Err(Error::invalid(format_args!(
                    "Offset {next} is outside {at}, which runs from {first} to {end}."
                )));
            }
        }
        Ok(Self { topics, offsets })
    }

    /// Sets the offsets, and forgets those that belong to an earlier topic of the same name.
    pub fn impose(&self, tx: &Transaction, pipe: PipeKey) -> Result<()> {
        for (at, stored) in tx.offsets(pipe)? {
            if is_other_topic(&self.topics, &at, &stored.topic_id) {
                tx.forget_topic(pipe, &at.topic)?;
            }
        }
        self.offsets.iter().try_for_each(|(at, next)| set(tx, pipe, &self.topics, at, *next))
    }

    /// Sets the offsets of the topics that the pipe has not read before.
    pub fn offer(mut self, tx: &Transaction, pipe: PipeKey) -> Result<()> {
        let stored = tx.offsets(pipe)?;
        self.offsets.retain(|at, _| !stored.keys().any(|known| known.topic == at.topic));
        self.offsets.iter().try_for_each(|(at, next)| set(tx, pipe, &self.topics, at, *next))
    }
}

/// Fences every other reader of this node's share of the partitions, and gives the offsets to read from. `earliest` is for new partitions.
pub(super) fn claim(
    tx: &Transaction,
    (pipe, share): (PipeKey, &Share),
    topics: &Topics,
    earliest: &Offsets,
) -> Result<(Fence, Offsets)> {
    let (stored, mut offsets) = (tx.offsets(pipe)?, Offsets::new());
    for at in partitions(topics) {
        let next = match stored.get(&at) {
            Some(stored) if is_other_topic(topics, &at, &stored.topic_id) => {
                return Err(recreated(&at.topic));
            }
            Some(stored) => match &stored.fault {
                Some(fault) => return Err(Error::new(LOST, fault)),
                None => stored.next,
            },
            None => *earliest
                .get(&at)
                .ok_or_else(|| Error::io("start reading", format_args!("{at} has no offsets")))?,
        };
        if !share.includes(format!("partition {} {} {}", pipe.0, at.topic, at.partition)) {
            continue;
        }
        // This also records the id of a topic whose brokers have only now begun to give one.
        set(tx, pipe, topics, &at, next)?;
        offsets.insert(at, next);
    }
    Ok((if share.is_whole() { tx.claim_offsets(pipe)? } else { tx.fence() }, offsets))
}

fn set(tx: &Transaction, pipe: PipeKey, topics: &Topics, at: &TopicPartition, next: u64) -> Result<()> {
    tx.set_offset(pipe, at, topics.get(&at.topic).and_then(|topic| topic.id.as_deref()), next)
}

fn is_other_topic(topics: &Topics, at: &TopicPartition, stored_id: &Option<String>) -> bool {
    topics.get(&at.topic).is_some_and(|topic| stored_id.is_some() && topic.id != *stored_id)
}

fn recreated(topic: &str) -> Error {
    let message = format!(
        "Topic '{topic}' is not the one that this pipe has been reading: it was deleted and created again, or is \
         in another cluster. To read it, run ALTER PIPE .. RESET OFFSETS FOR TOPIC '{topic}' TO EARLIEST."
    );
    Error::new(LOST, message)
}

/// Why `next` can never be read, if the partition's ends show that. Blocks.
pub(super) fn out_of_range(cluster: &Cluster, at: &TopicPartition, next: u64) -> Result<Option<String>> {
    let end = |point| Ok::<_, Error>(cluster.offsets_at([at.clone()].into_iter(), point)?.remove(at));
    let (Some(first), Some(last)) = (end(Offset::Beginning)?, end(Offset::End)?) else { return Ok(None) };
    let (what, resume) = if next < first {
        (format!("Offsets {next} to {} of {at} were deleted before the pipe read them", first - 1), first)
    } else if next > last {
        (format!("The pipe has read up to offset {next} of {at}, which now ends at {last}"), last)
    } else {
        return Ok(None);
    };
    Ok(Some(format!("{what}. {}", advice(at, resume))))
}

pub(super) fn advice(at: &TopicPartition, resume: impl std::fmt::Display) -> String {
    format!(
        "To go on, run ALTER PIPE .. RESET OFFSETS FOR TOPIC '{}' TO ({} = {resume}).",
        at.topic, at.partition
    )
}

fn explicit(topics: &Topics, given: &[(u64, u64)]) -> Result<Offsets> {
    let (Some((name, topic)), 1) = (topics.first_key_value(), topics.len()) else {
        return Err(Error::invalid(
            "Offsets are those of one topic. Name it: RESET OFFSETS FOR TOPIC '..' TO (..).",
        ));
    };
    let mut offsets = Offsets::new();
    for &(partition, next) in given {
        let known = u32::try_from(partition).ok().filter(|partition| *partition < topic.partitions);
        let missing = || Error::invalid(format_args!("Topic '{name}' has no partition {partition}."));
        if offsets
            .insert(TopicPartition { topic: name.clone(), partition: known.ok_or_else(missing)? }, next)
            .is_some()
        {
            return Err(Error::invalid(format_args!("Partition {partition} is given twice.")));
        }
    }
    Ok(offsets)
}

fn milliseconds(context: &StatementContext, time: &str) -> Result<i64> {
    let parsed = parse::timestamp(time.as_bytes(), TimestampKind::Ltz, 3, context.formats())
        .map_err(|fault| fault.error(moulin_types::SqlType::TIMESTAMP_LTZ, time.as_bytes()))?;
    Ok((parsed.nanos / 1_000_000).max(0) as i64)
}
