//! Reads assigned partitions in batches, leaving each record where librdkafka put it.
//!
//! The `rdkafka` crate polls one record at a time and allocates for each, so this takes them from a queue of
//! its own, which carries nothing but records and their partitions' errors.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::time::Duration;

use moulin_storage::positions::TopicPartition;
use moulin_types::{Error, Result};
use rdkafka::bindings::*;
use rdkafka::consumer::Consumer;
use rdkafka::types::RDKafkaRespErr::{
    RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET as OFFSET_REFUSED, RD_KAFKA_RESP_ERR__LOG_TRUNCATION as TRUNCATED,
    RD_KAFKA_RESP_ERR__PARTITION_EOF as END, RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR,
};

use super::client::Client;
use super::cluster::{Offsets, exact_list};
use super::native::{Owned, c_text, not_made, slice, text};
use crate::integration::kafka::KafkaIntegration;

const BATCH_BYTES_MAX: usize = 32 << 20;
/// What a record costs in librdkafka and in the batch, beside its bytes.
const RECORD_OVERHEAD_BYTES: usize = 200;
const RECORDS_PER_CALL: usize = 256;

pub(super) struct Fetcher {
    /// First, so that it is destroyed before its client.
    queue: Owned<rd_kafka_queue_t>,
    client: Client,
}

/// One record. It must be dropped before its fetcher.
pub(super) struct Message<'a>(NonNull<rd_kafka_message_t>, PhantomData<&'a Fetcher>);

// SAFETY: librdkafka lets any thread read or destroy a record. It is not `Sync`, as asking for the headers parses them.
unsafe impl Send for Message<'_> {}

/// What a batch holds of one partition.
#[derive(Default)]
pub(super) struct Part<'a> {
    pub messages: Vec<Message<'a>>,
    /// The offset to go on from. It passes transaction markers and aborted records too.
    pub next: u64,
}

/// librdkafka may skip what it cannot read, so nothing that follows a fault may be used.
pub(super) struct Fault {
    pub at: TopicPartition,
    pub kind: FaultKind,
    pub cause: String,
}

#[derive(PartialEq, Eq)]
pub(super) enum FaultKind {
    OffsetRefused,
    /// A new leader lacks records that have been read.
    Truncated,
    Other,
}

#[derive(Default)]
pub(super) struct Batch<'a> {
    pub parts: BTreeMap<TopicPartition, Part<'a>>,
    pub fault: Option<Fault>,
    /// The memory that its records take.
    pub bytes: usize,
}

impl Fetcher {
    pub fn start(integration: &KafkaIntegration, group: &str, offsets: &Offsets) -> Result<Self> {
        let client = Client::new(integration, Some(group))?;
        client.serve()?;
        // SAFETY: the field order keeps the client alive for longer than the queue.
        let queue = unsafe { Owned::new(rd_kafka_queue_new(client.handle()), rd_kafka_queue_destroy) };
        let fetcher = Self { queue: queue.ok_or_else(not_made)?, client };

        let list = exact_list(offsets)?;
        for at in offsets.keys() {
            let (topic, partition) = (c_text(&at.topic)?, at.partition.cast_signed());
            // SAFETY: both queues are live, and the handle is dropped before the client.
            unsafe {
                let source = rd_kafka_queue_get_partition(fetcher.client.handle(), topic.as_ptr(), partition);
                let source = Owned::new(source, rd_kafka_queue_destroy).ok_or_else(not_made)?;
                rd_kafka_queue_forward(source.get(), fetcher.queue.get());
            }
        }
        fetcher
            .client
            .consumer
            .assign(&list)
            .map_err(|error| Error::io("start reading from Kafka", error))?;
        Ok(fetcher)
    }

    /// Waits this long for a first record, then takes what has arrived.
    pub fn take(&self, patience: Duration) -> Result<Batch<'_>> {
        self.client.serve()?;
        let mut batch = Batch::default();
        let mut taken = self.take_some(1, patience);
        while !taken.is_empty() {
            let mut messages = taken.into_iter().peekable();
            while let Some(first) = messages.peek() {
                let (at, identity) = (first.partition(), first.identity());
                let part = batch.parts.entry(at.clone()).or_default();
                while let Some(message) = messages.next_if(|message| message.identity() == identity) {
                    let raw = message.raw();
                    match raw.err {
                        NO_ERROR => {
                            part.next = message.offset() + 1;
                            batch.bytes += raw.len + raw.key_len + RECORD_OVERHEAD_BYTES;
                            part.messages.push(message);
                        }
                        END => part.next = part.next.max(message.offset()),
                        _ => return Ok(Batch { fault: Some(message.fault(at)), ..batch }),
                    }
                }
            }
            if batch.bytes >= BATCH_BYTES_MAX {
                break;
            }
            taken = self.take_some(RECORDS_PER_CALL, Duration::ZERO);
        }
        Ok(batch)
    }

    fn take_some(&self, most: usize, patience: Duration) -> Vec<Message<'_>> {
        let mut pointers = [ptr::null_mut(); RECORDS_PER_CALL];
        let (room, patience) = (&mut pointers[..most], patience.as_millis() as i32);
        // SAFETY: the queue is live, and there is room for that many pointers.
        let count =
            unsafe { rd_kafka_consume_batch_queue(self.queue.get(), patience, room.as_mut_ptr(), most) };
        let filled = pointers[..count.max(0) as usize].iter().filter_map(|pointer| NonNull::new(*pointer));
        filled.map(|pointer| Message(pointer, PhantomData)).collect()
    }
}

impl Message<'_> {
    fn raw(&self) -> &rd_kafka_message_t {
        // SAFETY: the record lives until this is dropped.
        unsafe { self.0.as_ref() }
    }

    fn identity(&self) -> (*mut rd_kafka_topic_t, i32) {
        (self.raw().rkt, self.raw().partition)
    }

    fn partition(&self) -> TopicPartition {
        // SAFETY: a record holds its topic, and the topic its name.
        let topic =
            NonNull::new(self.raw().rkt).map(|topic| unsafe { text(rd_kafka_topic_name(topic.as_ptr())) });
        TopicPartition { topic: topic.unwrap_or_default(), partition: self.raw().partition as u32 }
    }

    fn fault(&self, at: TopicPartition) -> Fault {
        let kind = match self.raw().err {
            OFFSET_REFUSED => FaultKind::OffsetRefused,
            TRUNCATED => FaultKind::Truncated,
            _ => FaultKind::Other,
        };
        // SAFETY: the text belongs to the live record.
        Fault { at, kind, cause: unsafe { text(rd_kafka_message_errstr(self.raw())) } }
    }

    pub fn offset(&self) -> u64 {
        self.raw().offset.max(0).cast_unsigned()
    }

    /// `None` in a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        // SAFETY: the bytes belong to the live record.
        unsafe { slice(self.raw().payload.cast(), self.raw().len) }
    }

    pub fn key(&self) -> Option<&[u8]> {
        // SAFETY: the bytes belong to the live record.
        unsafe { slice(self.raw().key.cast(), self.raw().key_len) }
    }

    /// Kafka's name for the kind of time, and its milliseconds.
    pub fn timestamp(&self) -> Option<(&'static str, i64)> {
        let mut kind = rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        // SAFETY: the record is live.
        let milliseconds = unsafe { rd_kafka_message_timestamp(self.raw(), &mut kind) };
        match kind {
            _ if milliseconds == -1 => None,
            rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME => {
                Some(("LogAppendTime", milliseconds))
            }
            _ => Some(("CreateTime", milliseconds)),
        }
    }

    pub fn headers(&self) -> impl Iterator<Item = (&CStr, Option<&[u8]>)> {
        let mut headers = ptr::null_mut();
        // SAFETY: the record is live. It keeps the headers that this call parses.
        let has_any = unsafe { rd_kafka_message_headers(self.0.as_ptr(), &mut headers) } == NO_ERROR;
        (0..).map_while(move |index| {
            let (mut name, mut value, mut len) = (ptr::null(), ptr::null(), 0);
            // SAFETY: the headers, and the bytes of one that is found, belong to the live record.
            unsafe {
                (has_any
                    && rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut len) == NO_ERROR)
                    .then(|| (CStr::from_ptr(name), slice(value.cast(), len)))
            }
        })
    }
}

impl Drop for Message<'_> {
    fn drop(&mut self) {
        // SAFETY: nothing else destroys the record, and its client is still there.
        unsafe { rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
