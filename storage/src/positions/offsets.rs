//! The next offset to read in each partition of a Kafka pipe.

use std::collections::BTreeMap;
use std::fmt;

use moulin_types::Result;

use crate::catalog::sql::integer_cell;
use crate::ledger::PipeKey;
use crate::{Reader, Topic, Transaction};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TopicPartition {
    pub topic: String,
    pub partition: u32,
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} of topic '{}'", self.partition, self.topic)
    }
}

/// The right to move offsets. It is the version of the commit that granted it, so none is granted twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence(u64);

integer_cell!(Fence, |fence| fence.0.cast_signed(), |number| Some(Fence(number.cast_unsigned())));

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionOffset {
    /// Tells the topic from a later one of the same name. Old brokers give none.
    pub topic_id: Option<String>,
    pub next: u64,
    pub fence: Fence,
    /// Why the offset must not be used again until it is set anew.
    pub fault: Option<String>,
}

impl Reader {
    pub fn offsets(&self, pipe: PipeKey) -> Result<BTreeMap<TopicPartition, PartitionOffset>> {
        let sql = "SELECT topic, partition_number, topic_id, next_offset, fence, fault FROM kafka_offsets \
                   WHERE pipe_key = ?1";
        let rows = self.query_rows(sql, &[&pipe.0], |row| {
            Ok((
                TopicPartition { topic: row.get(0)?, partition: row.get(1)? },
                PartitionOffset {
                    topic_id: row.get(2)?,
                    next: row.get(3)?,
                    fence: row.get(4)?,
                    fault: row.get(5)?,
                },
            ))
        });
        Ok(rows?.into_iter().collect())
    }
}

impl Transaction<'_> {
    /// The fence of the offsets that this commit sets.
    pub fn fence(&self) -> Fence {
        Fence(self.version())
    }

    /// Takes all of the pipe's partitions from whoever was reading them.
    pub fn claim_offsets(&self, pipe: PipeKey) -> Result<Fence> {
        let fence = self.fence();
        self.execute("UPDATE kafka_offsets SET fence = ?2 WHERE pipe_key = ?1", &[&pipe.0, &fence])?;
        Ok(fence)
    }

    /// Sets an offset outright, which fences whoever was reading the partition.
    pub fn set_offset(
        &self,
        pipe: PipeKey,
        at: &TopicPartition,
        topic_id: Option<&str>,
        next: u64,
    ) -> Result<()> {
        let sql = "INSERT INTO kafka_offsets (pipe_key, topic, partition_number, topic_id, next_offset, fence) \
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (pipe_key, topic, partition_number) \
                   DO UPDATE SET topic_id = ?4, next_offset = ?5, fence = ?6, fault = NULL";
        self.note(Topic::Queue(pipe));
        self.execute(sql, &[&pipe.0, &at.topic, &at.partition, &topic_id, &next, &self.version()]).map(drop)
    }

    /// False, with nothing written, if the fence no longer holds.
    pub fn advance_offset(
        &self,
        pipe: PipeKey,
        at: &TopicPartition,
        fence: Fence,
        next: u64,
    ) -> Result<bool> {
        let sql = "UPDATE kafka_offsets SET next_offset = ?5 \
                   WHERE pipe_key = ?1 AND topic = ?2 AND partition_number = ?3 AND fence = ?4";
        Ok(self.execute(sql, &[&pipe.0, &at.topic, &at.partition, &fence, &next])? == 1)
    }

    /// Does nothing if the fence no longer holds.
    pub fn condemn_offset(
        &self,
        pipe: PipeKey,
        at: &TopicPartition,
        fence: Fence,
        fault: &str,
    ) -> Result<()> {
        let sql = "UPDATE kafka_offsets SET fault = ?5 \
                   WHERE pipe_key = ?1 AND topic = ?2 AND partition_number = ?3 AND fence = ?4";
        self.execute(sql, &[&pipe.0, &at.topic, &at.partition, &fence, &fault]).map(drop)
    }

    pub fn forget_topic(&self, pipe: PipeKey, topic: &str) -> Result<()> {
        self.execute("DELETE FROM kafka_offsets WHERE pipe_key = ?1 AND topic = ?2", &[&pipe.0, &topic])
            .map(drop)
    }
}
