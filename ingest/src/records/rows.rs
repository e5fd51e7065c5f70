//! Snowpipe Streaming: rows that clients send through channels.
//!
//! Nothing is buffered. An append's rows, rejects and offset token are one commit, which its caller waits
//! for, and appends that arrive together share a sync. A continuation token names the channel's opening and
//! the appends since, so an old writer, or a request that comes twice, adds nothing.

use std::sync::Arc;
use std::time::Instant;

use moulin_engine::{Engine, Privilege, StatementContext};
use moulin_sql::CopyInto;
use moulin_storage::ledger::{LoadRecord, PipeKey, PipeRef};
use moulin_storage::positions::{Channel, ChannelError};
use moulin_storage::{ObjectKind, Reader, Transaction};
use moulin_types::{Error, ErrorCode, ObjectName, Result};
use serde_json::{Map, Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::{arguments, report_rejects};
use crate::load::{Loader, Records, Values};
use crate::pipe::{Pipes, RecordPipe, RecordSource};

/// The channel that every pipe has. It needs no opening, and has no tokens.
pub const ELASTIC: &str = "ELASTIC";
const DEFAULT_PIPE_SUFFIX: &str = "-STREAMING";
const KIND: &str = "STREAMING";
const LINES_MAX: usize = 1_000_000;
const NAME_BYTES_MAX: usize = 255;
const OFFSET_TOKEN_BYTES_MAX: usize = 4_096;

/// The source of streaming pipes. Their work is done by whoever calls [`Channels`].
pub(crate) struct Rows;

impl RecordSource for Rows {
    fn kind(&self) -> &'static str {
        KIND
    }

    fn check(&self, context: &StatementContext, _pipe: &PipeRef, copy: &CopyInto) -> Result<()> {
        arguments(copy)?.finish("a streaming source")?;
        match super::plan(context, copy)?.format().type_name() {
            "JSON" => Ok(()),
            other => Err(Error::invalid(format_args!("Streamed rows are JSON, not {other}."))),
        }
    }

    fn run(&self, _pipe: &Arc<RecordPipe>) -> Result<()> {
        Ok(())
    }

    fn status(&self, pipe: &RecordPipe, details: &mut Map<String, Value>) -> Result<()> {
        let channels = pipe.context().store().read(|reader| reader.channels(pipe.reference().key))?;
        let describe = |(name, channel): (String, Channel)| {
            json!({
                "name": name,
                "offsetToken": channel.offset_token,
                "rowsInserted": channel.rows_inserted,
                "rowsRejected": channel.rows_parsed - channel.rows_inserted,
            })
        };
        details.insert("channels".into(), channels.into_iter().map(describe).collect());
        Ok(())
    }
}

/// Why a channel refuses a request.
#[derive(Debug)]
pub enum ChannelFault {
    NotOpen,
    /// It has been opened again since the continuation token was given.
    Fenced,
    /// The token has been used, for other rows, or is yet to be given.
    OutOfSequence,
    Failed(Error),
}

impl From<Error> for ChannelFault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub struct Append {
    /// Absent for the elastic channel alone.
    pub continuation_token: Option<String>,
    pub offset_token: Option<String>,
    /// NDJSON.
    pub rows: Vec<u8>,
    pub received_at: Instant,
}

/// What a commit needs to know of an append.
#[derive(Clone)]
struct Step {
    channel: String,
    /// The channel's opening, and its appends since.
    from: Option<(u64, u64)>,
    offset_token: Option<String>,
    hash: String,
    received_at: Instant,
}

/// Every call blocks. Pipes are named in full, and channels as they are stored.
pub struct Channels {
    engine: Arc<Engine>,
    pipes: Arc<Pipes>,
    loader: Arc<Loader>,
}

impl Channels {
    pub(crate) fn new(engine: Arc<Engine>, pipes: Arc<Pipes>, loader: Arc<Loader>) -> Self {
        Self { engine, pipes, loader }
    }

    pub fn default_pipe(table: ObjectName) -> ObjectName {
        ObjectName { name: table.name + DEFAULT_PIPE_SUFFIX, ..table }
    }

    /// The table whose default pipe has this name.
    pub(crate) fn table_of(pipe: &ObjectName) -> Option<ObjectName> {
        Some(ObjectName { name: pipe.name.strip_suffix(DEFAULT_PIPE_SUFFIX)?.to_owned(), ..pipe.clone() })
    }

    /// What the next append to the channel must present.
    pub fn continuation_token(channel: &Channel) -> String {
        format!("{}_{}", channel.opening, channel.appends)
    }

    /// Creates the channel if need be, and fences its last writer.
    pub fn open(
        &self,
        caller: &StatementContext,
        pipe: &ObjectName,
        name: &str,
        offset_token: Option<String>,
    ) -> Result<Channel> {
        if name == ELASTIC || name.len() > NAME_BYTES_MAX {
            return Err(Error::refusal(format!(
                "A channel's name has at most {NAME_BYTES_MAX} bytes, and is not {ELASTIC}."
            )));
        }
        check_offset_token(&offset_token)?;
        let ((pipe, context), name) = (self.pipe(caller, pipe)?, name.to_owned());
        Rows.check(&context, &pipe.reference(), &pipe.copy()?)?;
        let PipeRef { key, name: pipe_name } = pipe.reference();
        let commit = self.engine.store().commit(move |tx| {
            if !tx.remembers_pipe(key)? {
                return Err(Error::not_found("Pipe", pipe_name));
            }
            let old =
                tx.channel(key, &name)?.unwrap_or(Channel { created_at: tx.now(), ..Channel::default() });
            let offset_token = offset_token.or(old.offset_token.clone());
            let channel =
                Channel { opening: tx.version(), appends: 0, last_append: None, offset_token, ..old };
            tx.set_channel(key, &name, &channel).map(|()| channel)
        });
        commit.wait()
    }

    pub fn close(
        &self,
        caller: &StatementContext,
        pipe: &ObjectName,
        name: &str,
    ) -> Result<(), ChannelFault> {
        let (key, name) = (self.pipe(caller, pipe)?.0.reference().key, name.to_owned());
        let dropped = self.engine.store().commit(move |tx| tx.drop_channel(key, &name)).wait()?;
        dropped.then_some(()).ok_or(ChannelFault::NotOpen)
    }

    /// One answer for each name.
    pub fn find(
        &self,
        caller: &StatementContext,
        pipe: &ObjectName,
        names: &[String],
    ) -> Result<Vec<Option<Channel>>> {
        let key = self.pipe(caller, pipe)?.0.reference().key;
        self.engine.store().read(|reader| names.iter().map(|name| reader.channel(key, name)).collect())
    }

    /// Success means that the rows are durable. Gives the channel as it then is.
    pub fn append(
        &self,
        caller: &StatementContext,
        pipe: &ObjectName,
        channel: &str,
        append: &Append,
    ) -> Result<Channel, ChannelFault> {
        let step = Step::new(channel, append)?;
        let store = self.engine.store();
        loop {
            let (pipe, context) = self.pipe(caller, pipe)?;
            let reference = pipe.reference();
            let is_new = store.read(|reader| Ok(step.examine(reader, reference.key)))??.1;
            if !store.read(|reader| pipe.is_running(reader))?
                && self.pipe(caller, &reference.name)?.0.id() == pipe.id()
            {
                return Err(
                    Error::io("append rows", format_args!("pipe {} is paused", reference.name)).into()
                );
            }
            let plan = super::plan(&context, &pipe.copy()?)?;
            // A repeat goes through a commit too, because the first one's outcome may have been in doubt.
            let records = step.records(if is_new { &append.rows } else { &[] });
            let _metered = context.engine().meter(pipe.id());
            let prepared = self.loader.load_records(&plan, &reference, &records, pipe.stop());
            let (shared, step) = (Arc::clone(&pipe), step.clone());
            let committed = prepared.and_then(|prepared| {
                let commit = store.commit(move |tx| {
                    let key = shared.reference().key;
                    let (channel, is_still_new) = match step.examine(tx, key) {
                        Ok(examined) => examined,
                        Err(fault) => return Ok(Some(Err(fault))),
                    };
                    if !is_still_new {
                        return Ok(Some(Ok(channel)));
                    }
                    let loads = if is_new && shared.is_running(tx)? { prepared.apply(tx)? } else { None };
                    let Some(loads) = loads else { return Ok(None) };
                    report_rejects(tx, &shared, &loads)?;
                    step.record(tx, key, channel, &loads).map(|channel| Some(Ok(channel)))
                });
                commit.wait()
            });
            match committed {
                Ok(Some(outcome)) => {
                    pipe.recovered();
                    return outcome;
                }
                // The table or the pipe was altered meanwhile.
                Ok(None) => {}
                Err(error) if error.code() == ErrorCode::Conflict => {}
                Err(_) if pipe.stop().is_cancelled() => {
                    return Err(Error::io("append rows", "the pipe is stopping or being replaced").into());
                }
                Err(error) => {
                    pipe.stalled(error.clone());
                    return Err(error.into());
                }
            }
        }
    }

    /// The pipe, and the context that its rows load in. A table's default pipe is made on first use and acts for
    /// its caller, who needs INSERT on the table. Any other needs OPERATE, and has its owner's rights.
    fn pipe(
        &self,
        caller: &StatementContext,
        name: &ObjectName,
    ) -> Result<(Arc<RecordPipe>, StatementContext)> {
        let streaming = |pipe| {
            let found = self.pipes.record_pipe(pipe)?.filter(|pipe| pipe.kind() == KIND);
            found.ok_or_else(|| Error::not_found("Streaming pipe", name))
        };
        let mut no_table = None;
        if let Some(table) = Self::table_of(name) {
            match caller.resolve_for(Privilege::Insert, ObjectKind::Table, &table) {
                Ok(table) => {
                    let copy = default_copy(&table.name);
                    let found = caller
                        .store()
                        .read(|reader| reader.lookup(ObjectKind::Pipe, table.parent, &name.name))?;
                    let provide = || self.pipes.provide(table, name.name.clone(), KIND, copy.clone());
                    let pipe = streaming(found.map_or_else(provide, Ok)?)?;
                    if pipe.copy_text() == copy {
                        let context = caller.with_settings(&pipe.context().settings())?;
                        return Ok((pipe, context));
                    }
                }
                Err(error) => no_table = Some(error),
            }
        }
        let pipe = caller.resolve_for(Privilege::Operate, ObjectKind::Pipe, name);
        let pipe = streaming(pipe.map_err(|error| no_table.unwrap_or(error))?)?;
        let context = pipe.context();
        Ok((pipe, context))
    }
}

fn default_copy(table: &str) -> String {
    format!(
        "COPY INTO \"{}\" FROM TABLE(DATA_SOURCE(TYPE => '{KIND}')) \
         FILE_FORMAT = (TYPE = JSON BINARY_FORMAT = BASE64) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE",
        table.replace('"', "\"\""),
    )
}

impl Step {
    fn new(channel: &str, append: &Append) -> Result<Self> {
        check_offset_token(&append.offset_token)?;
        if memchr::memchr_iter(b'\n', &append.rows).count() > LINES_MAX {
            let message = format!("A request may hold at most {LINES_MAX} lines.");
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        let numbers = |token: &str| {
            let (opening, appends) = token.split_once('_')?;
            Some((opening.parse().ok()?, appends.parse().ok()?))
        };
        let from = match (channel, &append.continuation_token, &append.offset_token) {
            (ELASTIC, None, None) => None,
            (ELASTIC, ..) => {
                return Err(Error::refusal("The ELASTIC channel takes no continuation or offset token."));
            }
            (_, token, _) => Some(token.as_deref().and_then(numbers).ok_or_else(|| {
                Error::refusal(
                    "continuationToken must be the next_continuation_token of the channel's last answer.",
                )
            })?),
        };
        Ok(Self {
            channel: channel.to_owned(),
            from,
            offset_token: append.offset_token.clone(),
            hash: format!("{:x} {:?}", xxh3_128(&append.rows), append.offset_token),
            received_at: append.received_at,
        })
    }

    /// The channel, and whether this append is yet to be made.
    fn examine(&self, reader: &Reader, pipe: PipeKey) -> Result<(Channel, bool), ChannelFault> {
        let channel = reader.channel(pipe, &self.channel)?;
        let Some((opening, appends)) = self.from else { return Ok((channel.unwrap_or_default(), true)) };
        let channel = channel.ok_or(ChannelFault::NotOpen)?;
        let is_repeat = channel.appends.checked_sub(1) == Some(appends)
            && channel.last_append.as_ref() == Some(&self.hash);
        match () {
            () if channel.opening != opening => Err(ChannelFault::Fenced),
            () if channel.appends == appends || is_repeat => Ok((channel, !is_repeat)),
            () => Err(ChannelFault::OutOfSequence),
        }
    }

    /// A row's position is its line in the request.
    fn records<'a>(&self, rows: &'a [u8]) -> Vec<Records<'a>> {
        let rows = rows.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(rows);
        let mut start = 0;
        let lines = memchr::memchr_iter(b'\n', rows).chain([rows.len()]);
        let lines = lines.map(|end| rows[std::mem::replace(&mut start, end + 1)..end].trim_ascii());
        let (positions, values): (Vec<u64>, Vec<_>) =
            (1..).zip(lines).filter(|(_, line)| !line.is_empty()).unzip();
        let token = self.offset_token.as_ref().map(|token| format!("/{token}")).unwrap_or_default();
        let records = Records {
            source: format!("channel://{}{token}", self.channel),
            columns: None,
            values: Values::Text(values),
            positions,
            metadata: None,
            refused: Vec::new(),
            blanks: Vec::new(),
        };
        if records.positions.is_empty() { Vec::new() } else { vec![records] }
    }

    fn record(
        &self,
        tx: &Transaction,
        pipe: PipeKey,
        mut channel: Channel,
        loads: &[LoadRecord],
    ) -> Result<Channel> {
        channel.appends += 1;
        channel.last_append = Some(self.hash.clone());
        channel.offset_token = self.offset_token.clone().or(channel.offset_token);
        let latency_ms = self.received_at.elapsed().as_secs_f64() * 1e3;
        channel.latency_ms += (latency_ms - channel.latency_ms) / channel.appends as f64;
        for load in loads {
            channel.rows_parsed += load.rows_parsed;
            channel.rows_inserted += load.rows_loaded;
            if let Some(error) = &load.first_error {
                let (message, offset_token) = (error.message.clone(), channel.offset_token.clone());
                channel.last_error = Some(ChannelError { at: tx.now(), message, offset_token });
            }
        }
        tx.set_channel(pipe, &self.channel, &channel).map(|()| channel)
    }
}

fn check_offset_token(token: &Option<String>) -> Result<()> {
    match token {
        Some(token) if token.len() > OFFSET_TOKEN_BYTES_MAX => {
            Err(Error::refusal(format!("An offset token has at most {OFFSET_TOKEN_BYTES_MAX} bytes.")))
        }
        _ => Ok(()),
    }
}
