//! Kafka records as the load path takes them, with the RECORD_METADATA of Snowflake's connector.

use std::sync::Arc;

use jiff::Timestamp;
use moulin_engine::map_in_order;
use moulin_formats::Target;
use moulin_storage::positions::TopicPartition;
use moulin_types::variant::VariantWriter;
use moulin_types::{ColumnBuilder, Error, Result, SqlType, TextFormats, Value};

use super::fetcher::{Batch, Message};
use super::registry::{Datum, Layout, Registry, SchemaId, Unframer, bad, take_id};
use super::source::KafkaSource;
use crate::load::{Records, TablePlan, Values};

const VALUE_SCHEMA_HEADER: &[u8] = b"__value_schema_id";
const KEY_SCHEMA_HEADER: &[u8] = b"__key_schema_id";

/// Each such share of a batch is worth a thread.
const SHARE_BYTES: usize = 2 << 20;

/// Gives one [`Records`] for each partition, or several where it has more than a thread's share of the batch.
/// An error is never a record's fault.
pub(super) fn convert<'m>(
    source: &KafkaSource,
    registry: Option<&Registry>,
    plan: &TablePlan,
    threads: usize,
    batch: &'m mut Batch,
) -> Result<Vec<Records<'m>>> {
    registry.inspect(|registry| registry.forget_faults());
    let threads = threads.min(batch.bytes / SHARE_BYTES).max(1);
    let share = batch.parts.values().map(|part| part.messages.len()).sum::<usize>().div_ceil(threads);
    let runs = batch.parts.iter_mut().filter(|(_, part)| !part.messages.is_empty()).flat_map(|(at, part)| {
        let count = part.messages.len();
        part.messages.chunks_mut(count.div_ceil(count.div_ceil(share))).map(move |run| Ok((at, run)))
    });
    let convert_run = |(at, run): (&TopicPartition, &'m mut [Message])| {
        Converter { source, unframer: registry.map(Registry::unframer) }.records(plan, at, run)
    };
    let mut converted = Vec::new();
    map_in_order(threads, runs, convert_run, |records| {
        converted.push(records);
        Ok(())
    })?;
    Ok(converted)
}

struct Converter<'a> {
    source: &'a KafkaSource,
    unframer: Option<Unframer<'a>>,
}

/// The values of a partition's records.
enum Contents<'m> {
    Text(Vec<&'m [u8]>),
    /// With the schemas that wrote them.
    Variants(Box<ColumnBuilder>, Vec<Arc<Layout>>),
}

impl Converter<'_> {
    fn records<'m>(
        &mut self,
        plan: &TablePlan,
        at: &TopicPartition,
        messages: &'m [Message],
    ) -> Result<Records<'m>> {
        let variants = || ColumnBuilder::new(SqlType::Variant, &TextFormats::default(), 0);
        let mut contents = match plan.format().is_binary() {
            true => Contents::Variants(Box::new(variants()), Vec::new()),
            false => Contents::Text(Vec::with_capacity(messages.len())),
        };
        let mut metadata = plan.wants_record_metadata().then(variants);
        let (mut positions, mut refused, mut blanks) =
            (Vec::with_capacity(messages.len()), Vec::new(), Vec::new());
        let (format, now, mut scratch) =
            (plan.format().type_name(), Timestamp::now(), VariantWriter::default());
        for message in messages {
            if message.value().is_none() {
                if !self.source.keeps_tombstones {
                    continue;
                }
                blanks.push(positions.len());
            }
            let schema = match self.add(&mut contents, format, message) {
                Ok(schema) => schema,
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => {
                    refused.push((message.offset(), message.value().unwrap_or_default(), error));
                    continue;
                }
            };
            positions.push(message.offset());
            if let Some(metadata) = &mut metadata {
                metadata.variants().append_with(|writer| {
                    let object = writer.open();
                    write_origin(writer, at, message, now);
                    write_schema_id(writer, "schema_id", schema);
                    self.write_key(writer, message, &mut scratch)?;
                    writer.close_object(object);
                    Ok::<_, Error>(())
                })?;
            }
        }
        let (values, columns) = match contents {
            Contents::Text(values) => (Values::Text(values), None),
            Contents::Variants(mut values, layouts) => {
                (Values::Variants(values.finish()), Some(columns_of(&layouts)))
            }
        };
        let source = format!("kafka://{}/{}", at.topic, at.partition);
        let metadata = metadata.map(|mut metadata| metadata.finish());
        Ok(Records { source, columns, values, positions, metadata, refused, blanks })
    }

    /// Adds the record's value, or nothing. A tombstone is an object with no fields.
    fn add<'m>(
        &mut self,
        contents: &mut Contents<'m>,
        format: &str,
        message: &'m Message,
    ) -> Result<Option<SchemaId>> {
        match (contents, message.value()) {
            (Contents::Text(values), None) => values.push(b"{}"),
            (Contents::Text(values), Some(mut value)) => {
                // JSON never starts with a NUL, so this is the frame of Confluent's JSON Schema serializer.
                let is_framed = value.first() == Some(&0) && format == "JSON";
                let schema = is_framed.then(|| take_id(&mut value)).flatten();
                values.push(value.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(value));
                return Ok(schema);
            }
            (Contents::Variants(values, _), None) => {
                values.variants().append_with(|writer| {
                    let object = writer.open();
                    writer.close_object(object);
                    Ok::<_, Error>(())
                })?;
            }
            (Contents::Variants(values, layouts), Some(value)) => {
                let datum = self.unframe(message, value, VALUE_SCHEMA_HEADER)?;
                let written_as = datum.frame.layout.type_name();
                if written_as != format {
                    return Err(bad(format!(
                        "The record's schema is {written_as}, but the pipe's TYPE is {format}."
                    )));
                }
                values.variants().append_with(|writer| datum.write(writer))?;
                if !layouts.iter().rev().any(|known| Arc::ptr_eq(known, &datum.frame.layout)) {
                    layouts.push(Arc::clone(&datum.frame.layout));
                }
                return Ok(Some(datum.frame.id));
            }
        }
        Ok(None)
    }

    fn unframe<'m>(&mut self, message: &'m Message, bytes: &'m [u8], header: &[u8]) -> Result<Datum<'m>> {
        let frame = message.headers().filter(|(name, _)| name.to_bytes() == header).last();
        let unframer =
            self.unframer.as_mut().ok_or_else(|| Error::io("read a schema", "there is no registry"))?;
        unframer.unframe(bytes, frame.and_then(|(_, frame)| frame))
    }

    /// A key that its schema does not explain is kept as it came.
    fn write_key(
        &mut self,
        writer: &mut VariantWriter,
        message: &Message,
        scratch: &mut VariantWriter,
    ) -> Result<()> {
        let Some(key) = message.key() else { return Ok(()) };
        writer.key("key");
        if self.source.registry_keys {
            let datum = self.unframe(message, key, KEY_SCHEMA_HEADER);
            match datum.and_then(|datum| Ok((datum.frame.id, scratch.build(|scratch| datum.write(scratch))?)))
            {
                Ok((id, Some(decoded))) => {
                    writer.variant(decoded);
                    write_schema_id(writer, "key_schema_id", Some(id));
                    return Ok(());
                }
                Err(error) if error.is_transient() => return Err(error),
                _ => {}
            }
        }
        write_bytes(writer, key);
        Ok(())
    }
}

fn write_origin(writer: &mut VariantWriter, at: &TopicPartition, message: &Message, now: Timestamp) {
    let mut number = |key, number: i128| {
        writer.key(key);
        writer.number(number, 0);
    };
    if let Some((kind, milliseconds)) = message.timestamp() {
        number(kind, milliseconds.into());
    }
    number("SnowflakeConnectorPushTime", now.as_millisecond().into());
    number("offset", message.offset().into());
    number("partition", at.partition.into());
    writer.key("topic");
    writer.text(&at.topic);

    let mut headers = message.headers().peekable();
    if headers.peek().is_some() {
        writer.key("headers");
        let object = writer.open();
        for (name, value) in headers {
            writer.key(&name.to_string_lossy());
            match value {
                Some(value) => write_bytes(writer, value),
                None => writer.null(),
            }
        }
        writer.close_object(object);
    }
}

fn write_schema_id(writer: &mut VariantWriter, key: &str, id: Option<SchemaId>) {
    let Some(id) = id else { return };
    writer.key(key);
    match id {
        SchemaId::Number(number) => writer.number(number.into(), 0),
        SchemaId::Guid(guid) => writer.text(&guid.to_string()),
    }
}

fn write_bytes(writer: &mut VariantWriter, bytes: &[u8]) {
    match str::from_utf8(bytes) {
        Ok(text) => writer.text(text),
        Err(_) => writer.value(SqlType::BYTES, &Value::Binary(bytes.to_vec())),
    }
}

fn columns_of(layouts: &[Arc<Layout>]) -> Vec<Target> {
    layouts.iter().flat_map(|layout| layout.columns()).collect()
}
