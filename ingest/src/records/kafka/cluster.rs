//! Questions to a cluster about its topics and offsets. Every call blocks, for a few seconds at most.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use moulin_storage::positions::TopicPartition;
use moulin_types::{Error, ErrorCode, Result};
use rdkafka::bindings::*;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};
use tokio_util::sync::CancellationToken;

use super::client::Client;
use super::native::{Owned, c_text, not_made, slice, text};
use super::source::Selection;
use crate::integration::kafka::KafkaIntegration;

const TIMEOUT: Duration = Duration::from_secs(5);
const PATIENCE_MS: i32 = 50;
const NO_ERROR: rd_kafka_resp_err_t = rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Topic {
    pub id: Option<String>,
    pub partitions: u32,
}

pub(super) type Topics = BTreeMap<String, Topic>;
pub(super) type Offsets = BTreeMap<TopicPartition, u64>;

pub(super) fn partitions(topics: &Topics) -> impl Iterator<Item = TopicPartition> {
    topics.iter().flat_map(|(name, topic)| {
        (0..topic.partitions).map(|partition| TopicPartition { topic: name.clone(), partition })
    })
}

pub(super) fn partition_list(
    entries: impl Iterator<Item = (TopicPartition, Offset)>,
) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (at, offset) in entries {
        list.add_partition(&at.topic, at.partition.cast_signed())
            .set_offset(offset)
            .map_err(Error::internal)?;
    }
    Ok(list)
}

pub(super) fn exact_list(offsets: &Offsets) -> Result<TopicPartitionList> {
    partition_list(offsets.iter().map(|(at, next)| (at.clone(), Offset::Offset(next.cast_signed()))))
}

/// A client that reads no records, so that its requests never wait behind a fetch.
pub(super) struct Cluster {
    client: Client,
    cancel: CancellationToken,
}

impl Cluster {
    /// `group` is the one that [`Self::group_offsets`] asks about.
    pub fn new(
        integration: &KafkaIntegration,
        group: Option<&str>,
        cancel: &CancellationToken,
    ) -> Result<Self> {
        Ok(Self { client: Client::new(integration, group)?, cancel: cancel.clone() })
    }

    /// Fails if a topic that was asked for by name is missing.
    pub fn topics(&self, selection: &Selection) -> Result<Topics> {
        let names = match selection {
            Selection::Named(names) => names.clone(),
            Selection::Pattern(pattern) => {
                self.client.serve()?;
                let listed = self.client.consumer.fetch_metadata(None, TIMEOUT);
                let listed = listed.map_err(|error| self.failure("list Kafka's topics", error))?;
                let names = listed.topics().iter().map(|topic| topic.name());
                // Such names are the brokers' own.
                let names = names.filter(|name| !name.starts_with("__") && pattern.is_match(name));
                names.map(str::to_owned).collect()
            }
        };
        let topics = self.describe(&names)?;
        match names.iter().find(|name| !topics.contains_key(*name)) {
            Some(name) if matches!(selection, Selection::Named(_)) => {
                Err(Error::new(ErrorCode::NotFound, format!("Topic '{name}' does not exist.")))
            }
            _ => Ok(topics),
        }
    }

    /// Leaves out the topics that do not exist.
    pub fn describe(&self, names: &[String]) -> Result<Topics> {
        let mut topics = Topics::new();
        if names.is_empty() {
            return Ok(topics);
        }
        let names = names.iter().map(|name| c_text(name)).collect::<Result<Vec<_>>>()?;
        let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: the names are copied, and all that is read of the result belongs to the live event.
        unsafe {
            let wanted = rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            let wanted = Owned::new(wanted, rd_kafka_TopicCollection_destroy).ok_or_else(not_made)?;
            let event = self.request("reach Kafka", |options, replies| {
                rd_kafka_DescribeTopics(self.client.handle(), wanted.get(), options, replies);
            })?;
            let mut count = 0;
            let result = rd_kafka_event_DescribeTopics_result(event.get());
            let described = rd_kafka_DescribeTopics_result_topics(result, &mut count);
            for &topic in slice(described, count).unwrap_or_default() {
                let name = text(rd_kafka_TopicDescription_name(topic));
                match rd_kafka_error_code(rd_kafka_TopicDescription_error(topic)) {
                    NO_ERROR => {}
                    rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART => continue,
                    code => {
                        return Err(Error::io(
                            format_args!("read topic '{name}'"),
                            RDKafkaErrorCode::from(code),
                        ));
                    }
                }
                let id = rd_kafka_TopicDescription_topic_id(topic);
                let bits =
                    [rd_kafka_Uuid_most_significant_bits(id), rd_kafka_Uuid_least_significant_bits(id)];
                let id = (bits != [0, 0]).then(|| format!("{:016x}{:016x}", bits[0], bits[1]));
                let mut partitions = 0;
                rd_kafka_TopicDescription_partitions(topic, &mut partitions);
                topics.insert(name, Topic { id, partitions: partitions as u32 });
            }
        }
        Ok(topics)
    }

    /// `point` is the beginning, the end, or a time in milliseconds. A partition with no record at or after
    /// that time is left out.
    pub fn offsets_at(
        &self,
        partitions: impl Iterator<Item = TopicPartition>,
        point: Offset,
    ) -> Result<Offsets> {
        let list = partition_list(partitions.map(|at| (at, point)))?;
        if list.count() == 0 {
            return Ok(Offsets::new());
        }
        self.read_offsets(self.client.consumer.offsets_for_times(list, TIMEOUT))
    }

    /// Leaves out the partitions for which the group has none.
    pub fn group_offsets(&self, partitions: impl Iterator<Item = TopicPartition>) -> Result<Offsets> {
        let list = partition_list(partitions.map(|at| (at, Offset::Invalid)))?;
        self.read_offsets(self.client.consumer.committed_offsets(list, TIMEOUT))
    }

    fn read_offsets(&self, list: rdkafka::error::KafkaResult<TopicPartitionList>) -> Result<Offsets> {
        let failed = |error| self.failure("look up Kafka offsets", error);
        let mut offsets = Offsets::new();
        for entry in list.map_err(failed)?.elements() {
            entry.error().map_err(failed)?;
            if let Offset::Offset(offset) = entry.offset() {
                let at =
                    TopicPartition { topic: entry.topic().to_owned(), partition: entry.partition() as u32 };
                offsets.insert(at, offset.cast_unsigned());
            }
        }
        Ok(offsets)
    }

    /// The brokers refuse this while the group has members, so it cannot disturb another application.
    pub fn set_group_offsets(&self, group: &str, offsets: &Offsets) -> Result<()> {
        const DOING: &str = "copy the offsets to the consumer group";
        let (group, list) = (c_text(group)?, exact_list(offsets)?);
        // SAFETY: the arguments are copied, and all that is read of the result belongs to the live event.
        unsafe {
            let change = rd_kafka_AlterConsumerGroupOffsets_new(group.as_ptr(), list.ptr());
            let change =
                Owned::new(change, rd_kafka_AlterConsumerGroupOffsets_destroy).ok_or_else(not_made)?;
            let event = self.request(DOING, |options, replies| {
                rd_kafka_AlterConsumerGroupOffsets(
                    self.client.handle(),
                    &mut change.get(),
                    1,
                    options,
                    replies,
                );
            })?;
            let mut count = 0;
            let result = rd_kafka_event_AlterConsumerGroupOffsets_result(event.get());
            let groups = rd_kafka_AlterConsumerGroupOffsets_result_groups(result, &mut count);
            for &group in slice(groups, count).unwrap_or_default() {
                let list = rd_kafka_group_result_partitions(group).as_ref();
                let entries = list.and_then(|list| slice(list.elems, list.cnt as usize)).unwrap_or_default();
                let codes = entries.iter().map(|entry| entry.err);
                let mut codes = codes.chain([rd_kafka_error_code(rd_kafka_group_result_error(group))]);
                if let Some(code) = codes.find(|code| *code != NO_ERROR) {
                    return Err(Error::io(DOING, RDKafkaErrorCode::from(code)));
                }
            }
        }
        Ok(())
    }

    /// Sends an administrative request, and waits for the event that holds its result.
    fn request(
        &self,
        doing: &str,
        send: impl FnOnce(*const rd_kafka_AdminOptions_t, *mut rd_kafka_queue_t),
    ) -> Result<Owned<rd_kafka_event_t>> {
        self.client.serve()?;
        let (handle, deadline) = (self.client.handle(), Instant::now() + TIMEOUT);
        // SAFETY: the client outlives these objects, and a reply to a destroyed queue is dropped.
        unsafe {
            let replies =
                Owned::new(rd_kafka_queue_new(handle), rd_kafka_queue_destroy).ok_or_else(not_made)?;
            let options = rd_kafka_AdminOptions_new(handle, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
            let options = Owned::new(options, rd_kafka_AdminOptions_destroy).ok_or_else(not_made)?;
            let (limit, mut cause) = (TIMEOUT.as_millis() as i32, [0; 1]);
            rd_kafka_AdminOptions_set_request_timeout(options.get(), limit, cause.as_mut_ptr(), cause.len());
            send(options.get(), replies.get());
            loop {
                if let Some(event) =
                    Owned::new(rd_kafka_queue_poll(replies.get(), PATIENCE_MS), rd_kafka_event_destroy)
                {
                    if rd_kafka_event_error(event.get()) != NO_ERROR {
                        return Err(self.failure(doing, text(rd_kafka_event_error_string(event.get()))));
                    }
                    self.client.note_answer();
                    return Ok(event);
                }
                self.client.serve()?;
                if self.cancel.is_cancelled() {
                    return Err(Error::cancelled());
                }
                if self.client.is_shut_out() || Instant::now() > deadline {
                    return Err(self.failure(doing, "no broker answers"));
                }
            }
        }
    }

    fn failure(&self, doing: &str, cause: impl std::fmt::Display) -> Error {
        self.client.serve().err().unwrap_or_else(|| self.client.failure(doing, cause))
    }
}
