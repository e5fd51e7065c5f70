//! PIPE_AUDIT: what has become of every file under a pipe's location.

use moulin_engine::{Arguments, StatementContext};
use moulin_storage::ObjectKind;
use moulin_storage::ledger::LoadStatus;
use moulin_types::{Error, ErrorCode, ObjectName, Result, Rows, SqlType};

use super::activity::Activity;
use super::source::Source;
use super::spec::Pipe;
use super::{Pipes, baseline, text_arguments};
use crate::hidden::HIDDEN_MESSAGE;
use crate::history::watched;
use crate::load::{LoadPlan, Standing};
use crate::stage::StagedFile;

pub(super) const FUNCTION: &str = "PIPE_AUDIT";
/// The result is built in memory.
const FILES_MAX: usize = 1_000_000;

const COLUMNS: [(&str, SqlType); 5] = [
    ("FILE_NAME", SqlType::TEXT),
    ("STATE", SqlType::TEXT),
    ("REASON", SqlType::TEXT),
    ("FILE_SIZE", SqlType::INTEGER),
    ("LAST_MODIFIED", SqlType::TIMESTAMP_LTZ),
];

const STATES: [&str; 9] = [
    "LOADED",
    "PARTIALLY_LOADED",
    "LOAD_FAILED",
    "PENDING",
    "MISSING",
    "NOT_MATCHED",
    "IGNORED",
    "OLDER_THAN_PIPE",
    "UNDONE",
];

type Finding = (&'static str, Option<std::borrow::Cow<'static, str>>);

struct Audit<'a> {
    pipes: &'a Pipes,
    pipe: &'a Pipe,
    activity: Option<&'a Activity>,
    source: &'a Source,
    plan: &'a LoadPlan,
    hides_messages: bool,
}

impl Pipes {
    /// `database` qualifies the function, and is then where the pipe is looked for.
    pub(super) fn audit(
        &self,
        context: &StatementContext,
        database: Option<&str>,
        arguments: &Arguments,
    ) -> Result<Rows> {
        let (name, [path, only]) =
            text_arguments(FUNCTION, arguments.assign(FUNCTION, ["PIPE_NAME", "PREFIX", "STATE"])?)?;
        let only = only.map(str::to_uppercase);
        if only.as_deref().is_some_and(|state| !STATES.contains(&state)) {
            return Err(Error::invalid(format_args!("STATE must be one of {}.", STATES.join(", "))));
        }
        let mut name = ObjectName::parse(name)?;
        name.database = name.database.or(database.map(str::to_owned));
        let pipe = context
            .store()
            .read(|reader| Pipe::of(reader, watched(context, reader, ObjectKind::Pipe, &name)?))?;
        let (source, plan) = self.compile(&pipe)?;
        let activity = self.activity(&pipe);
        let hides_messages = context.store().read(|reader| context.hides_data_of(reader, plan.table_id()))?;
        let audit = Audit {
            pipes: self,
            pipe: &pipe,
            activity: activity.as_deref(),
            source: &source,
            plan: &plan,
            hides_messages,
        };
        let mut found = Vec::new();
        source.scan(&source.prefix_below(path), context.cancel(), |files| {
            for file in files {
                let finding = audit.examine(&file)?;
                if only.as_deref().is_none_or(|state| state == finding.0) {
                    found.push((file.key, finding, file.version.size, file.version.modified));
                }
            }
            if found.len() <= FILES_MAX {
                return Ok(());
            }
            let message = format!("{FUNCTION} finds over {FILES_MAX} files. Narrow it with PREFIX or STATE.");
            Err(Error::new(ErrorCode::LimitExceeded, message))
        })?;
        found.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let rows = found.into_iter().map(|(key, (state, reason), size, modified)| {
            vec![
                source.location.path_of(&key).into(),
                state.into(),
                reason.as_deref().into(),
                size.into(),
                modified.into(),
            ]
        });
        Rows::new(&COLUMNS, rows)
    }
}

impl Audit<'_> {
    /// A file moves from the mailbox to the queue to the ledger, so looking in this order misses none.
    fn examine(&self, StagedFile { key, version }: &StagedFile) -> Result<Finding> {
        let because = |state, reason: &'static str| Ok((state, Some(reason.into())));
        let (store, pipe, source) = (self.pipes.engine.store(), self.pipe.key, self.source);
        if !source.selection.matches(key) {
            return because("NOT_MATCHED", "PATTERN does not match it.");
        }
        let in_mail = self.activity.is_some_and(|activity| activity.holds(key));
        let (entry, is_seen) = store.read(|reader| {
            Ok((
                reader.entries(pipe, &[key])?.remove(0),
                source.are_seen(reader, pipe, &[(key, version)])?[0],
            ))
        })?;
        let is_pending = in_mail || entry.is_some();
        let standing = match self.pipes.loader.standing(self.plan, key, version, is_seen) {
            Ok(standing) => standing,
            Err(error) if is_pending => return Ok(("PENDING", Some(error.to_string().into()))),
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => return Ok(("LOAD_FAILED", Some(error.to_string().into()))),
        };
        let shown = |message: String| if self.hides_messages { HIDDEN_MESSAGE.to_owned() } else { message };
        match standing {
            Standing::Marked => because("LOADED", "MARK LOADED says that another system loaded it."),
            Standing::Undone => because("UNDONE", "UNDO LOAD removed its rows. COPY loads it again."),
            Standing::Settled { status, first_error } => {
                Ok((status.code(), first_error.map(|error| shown(error).into())))
            }
            Standing::Due { .. } if is_pending && self.pipe.spec.paused => {
                because("PENDING", "The pipe is paused.")
            }
            Standing::Due { .. } if entry.is_some_and(|entry| entry.attempts > 0) => {
                because("PENDING", "It is still being written, or could not be read yet.")
            }
            Standing::Due { .. } if is_pending => Ok(("PENDING", None)),
            Standing::Due { failed_before: Some(error) } => Ok((
                LoadStatus::LoadFailed.code(),
                Some(format!("{} REFRESH would try it again.", shown(error)).into()),
            )),
            Standing::Due { .. } if !source.selection.takes(key) => {
                because("IGNORED", "Writers use such names for unfinished files or for their own records.")
            }
            Standing::Due { .. } => store.read(|reader| {
                if is_seen {
                    because("LOAD_FAILED", "It could not be opened. COPY_HISTORY says why.")
                } else if baseline::are_old(reader, pipe, source, &[(key, version)])?[0] {
                    because("OLDER_THAN_PIPE", "It was there before the pipe. REFRESH loads it.")
                } else if self.pipe.files()?.auto_ingest {
                    because("MISSING", "No event has announced it. The next listing or REFRESH loads it.")
                } else {
                    because("MISSING", "No client has announced it. REFRESH loads it.")
                }
            }),
        }
    }
}
