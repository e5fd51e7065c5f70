//! The arguments of `DATA_SOURCE(TYPE => 'KAFKA', ..)`.

use moulin_sql::{CopyInto, OffsetTarget};
use moulin_types::{Error, ObjectName, Options, Result};
use regex::Regex;

use super::super::arguments;

const TOPIC_BYTES_MAX: usize = 249;

pub(super) enum Selection {
    Named(Vec<String>),
    /// It must match a topic's whole name.
    Pattern(Regex),
}

pub(super) struct KafkaSource {
    pub integration: String,
    pub topics: Selection,
    group: Option<String>,
    /// For the topics that are there when the pipe is created, and that it has no offsets for.
    pub start: OffsetTarget,
    pub keeps_tombstones: bool,
    /// Whether keys, too, were written with a schema from the registry.
    pub registry_keys: bool,
}

impl KafkaSource {
    pub fn of(copy: &CopyInto) -> Result<Self> {
        let mut arguments = arguments(copy)?;
        let integration = arguments.take_name("INTEGRATION")?;
        let integration = integration.ok_or_else(|| Error::invalid("A Kafka source needs INTEGRATION."))?;
        let source = Self {
            integration: integration.name,
            topics: take_selection(&mut arguments)?,
            group: arguments.take_with("GROUP_ID", |id| (!id.is_empty()).then(|| id.to_owned()))?,
            start: take_start(&mut arguments)?,
            keeps_tombstones: takes_second(&mut arguments, "TOMBSTONES", ["IGNORE", "LOAD"])?.unwrap_or(true),
            registry_keys: takes_second(&mut arguments, "KEY_FORMAT", ["STRING", "REGISTRY"])?
                .unwrap_or(false),
        };
        arguments.finish("a Kafka source")?;
        Ok(source)
    }

    /// The consumer group that mirrors the offsets of the pipe with this full name.
    pub fn group(&self, pipe: &ObjectName) -> String {
        self.group.clone().unwrap_or_else(|| format!("moulin.{pipe}"))
    }
}

/// Whether the second of the two words was chosen.
fn takes_second(arguments: &mut Options, key: &str, words: [&'static str; 2]) -> Result<Option<bool>> {
    Ok(arguments.take_choice(key, &words)?.map(|word| word == words[1]))
}

fn take_selection(arguments: &mut Options) -> Result<Selection> {
    match (arguments.take_list("TOPIC")?, arguments.take_text("TOPIC_PATTERN")?) {
        (Some(lists), None) if !lists.is_empty() => {
            let mut names: Vec<_> =
                lists.iter().flat_map(|list| list.split(',')).map(|name| name.trim().to_owned()).collect();
            if let Some(name) = names.iter().find(|name| !is_topic_name(name)) {
                return Err(Error::invalid(format_args!(
                    "'{name}' is not the name of a Kafka topic. For a regular expression, use TOPIC_PATTERN."
                )));
            }
            names.sort();
            names.dedup();
            Ok(Selection::Named(names))
        }
        (None, Some(pattern)) => Regex::new(&pattern)
            .and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
            .map(Selection::Pattern)
            .map_err(|error| Error::invalid(format_args!("TOPIC_PATTERN is not valid: {error}"))),
        _ => Err(Error::invalid("A Kafka source needs either TOPIC or TOPIC_PATTERN.")),
    }
}

fn is_topic_name(name: &str) -> bool {
    (1..=TOPIC_BYTES_MAX).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn take_start(arguments: &mut Options) -> Result<OffsetTarget> {
    let end = takes_second(arguments, "START", ["EARLIEST", "LATEST"])?;
    match (end, arguments.take_text("START_TIMESTAMP")?, arguments.take_text("START_GROUP")?) {
        (None | Some(false), None, None) => Ok(OffsetTarget::Earliest),
        (Some(true), None, None) => Ok(OffsetTarget::Latest),
        (None, Some(time), None) => Ok(OffsetTarget::Timestamp(time)),
        (None, None, Some(group)) => Ok(OffsetTarget::Group(group)),
        _ => Err(Error::invalid("Give only one of START, START_TIMESTAMP and START_GROUP.")),
    }
}
