//! CREATE, ALTER, SHOW and DESCRIBE for pipes.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp};
use moulin_engine::{Outcome, StatementContext, StatementKind, dated_text_columns, text_columns};
use moulin_sql::{Create, Definition, PipeAction, PropertyChange, Show, StageRef};
use moulin_storage::ledger::{PipeKey, PipeRef};
use moulin_storage::pipe_queue::{Cause, Notice};
use moulin_storage::{Object, ObjectKind, Reader};
use moulin_types::{Error, ErrorCode, ObjectName, Options, Result, Rows, SqlType, Value};

use super::Pipes;
use super::source::{Source, SourceSpec};
use super::spec::{Pipe, PipeSpec};
use crate::load::{LoadPlan, Origin};
use crate::stage::StagedFile;

const RECONCILE_INTERVAL_DEFAULT: Duration = Duration::from_secs(15 * 60);
const RECONCILE_INTERVAL_MAX: Duration = Duration::from_secs(365 * 24 * 3_600);
const NOTICES_PER_COMMIT_MAX: usize = 5_000;
const PAUSED: &str = "PIPE_EXECUTION_PAUSED";

impl Pipes {
    pub(super) fn create(&self, context: &StatementContext, create: &Create) -> Result<Outcome> {
        let Definition::Pipe(definition) = &create.definition else {
            return Err(Error::internal("CREATE PIPE without a pipe"));
        };
        let mut options = create.options.clone();
        let auto_ingest = options.take_bool("AUTO_INGEST")?.unwrap_or(false);
        let reconcile_interval = options.take_with("RECONCILE_INTERVAL", parse_interval)?;
        options.finish("PIPE")?;
        if reconcile_interval.is_some() && !auto_ingest {
            return Err(Error::invalid("RECONCILE_INTERVAL needs AUTO_INGEST = TRUE."));
        }
        if definition.copy.location()?.stage == StageRef::User {
            return Err(Error::invalid("A pipe cannot load from a user stage."));
        }
        if let Some(outcome) = context.check_create(ObjectKind::Pipe, create)? {
            return Ok(outcome);
        }

        let name = context.qualify(ObjectKind::Pipe, &create.name)?;
        let own_context = self.context(&name, &context.state().role);
        // This plan only checks the statement, so it needs no real key.
        let origin = Origin::Pipe(PipeRef { key: PipeKey(0), name: name.clone() });
        let location =
            LoadPlan::compile(&own_context, &self.stages, &definition.copy, origin)?.location().clone();
        let spec = PipeSpec {
            copy: definition.text.clone(),
            source: SourceSpec {
                root_url: location.stage.root_url(),
                prefix: location.prefix.clone(),
                pattern: definition.copy.options.clone().take_text("PATTERN")?,
            },
            auto_ingest,
            reconcile_interval: reconcile_interval.unwrap_or(RECONCILE_INTERVAL_DEFAULT),
            paused: false,
        };
        let source = Source { location, selection: spec.source.selection()? };
        let baseline = if auto_ingest { self.baseline(context, &name, &source)? } else { Vec::new() };
        let created = context.create_object(ObjectKind::Pipe, create, spec, move |tx, created| {
            let key = tx.assign_pipe_key(created.object.id, created.replaced.map(|replaced| replaced.id))?;
            baseline.iter().try_for_each(|stamp| tx.add_to_baseline(key, stamp))
        });
        created.wait()
    }

    /// The stamps of the files that are older than the pipe. Those that the pipe which it replaces was
    /// watching are left out: they are in that pipe's baseline, or they are owed a load.
    fn baseline(
        &self,
        context: &StatementContext,
        name: &ObjectName,
        source: &Source,
    ) -> Result<Vec<String>> {
        let replaced = self.find(context, name)?.filter(|pipe| pipe.spec.auto_ingest);
        let watched = replaced.map(|pipe| {
            let root_url = self.source(&pipe).map(|source| source.location.stage.root_url());
            pipe.spec
                .source
                .selection()
                .map(|selection| (root_url.unwrap_or(pipe.spec.source.root_url), selection))
        });
        let watched = watched.transpose()?;
        let was_watched = |key: &str| {
            watched.as_ref().is_some_and(|(root_url, selection)| {
                source.url(key).strip_prefix(root_url).is_some_and(|key| selection.takes(key))
            })
        };
        let mut stamps = Vec::new();
        source.files().scan(&source.location.prefix, &mut |StagedFile { key, version }| {
            if source.selection.takes(&key) && !was_watched(&key) {
                stamps.push(source.baseline_stamp(&key, &version));
            }
            if context.cancel().is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
        })?;
        Ok(stamps)
    }

    pub(super) fn alter(
        &self,
        context: &StatementContext,
        name: ObjectName,
        if_exists: bool,
        action: PipeAction,
    ) -> Result<Outcome> {
        let done = Outcome::executed(StatementKind::Ddl);
        match (self.find(context, &name)?, action) {
            (None, _) if if_exists => Ok(done),
            (None, _) => Err(Error::not_found("Pipe", context.qualify(ObjectKind::Pipe, &name)?)),
            (Some(pipe), PipeAction::Refresh(options)) => self.refresh(context, &pipe, options),
            (Some(_), PipeAction::MarkLoaded(_)) => Err(Error::unsupported("MARK LOADED")),
            (Some(_), PipeAction::ResetOffsets(_)) => Err(Error::unsupported("RESET OFFSETS")),
            (Some(_), PipeAction::Change(change)) => {
                let scope = context.clone();
                let commit = context.commit(move |tx| {
                    let mut object = scope.resolve_in(tx, ObjectKind::Pipe, &name)?;
                    apply_change(&mut object, change)?;
                    tx.update_object(&object)
                });
                commit.wait().map(|()| done)
            }
        }
    }

    fn refresh(&self, context: &StatementContext, pipe: &Pipe, mut options: Options) -> Result<Outcome> {
        let extension = options.take_text("PREFIX")?.filter(|prefix| !prefix.is_empty());
        let modified_after = options.take_with("MODIFIED_AFTER", |text| parse_time(text, context))?;
        options.finish("ALTER PIPE REFRESH")?;
        let (source, plan) = self.compile(pipe)?;
        let prefix =
            extension.map_or_else(|| source.location.prefix.clone(), |path| source.selection.key_of(&path));
        let mut keys = Vec::new();
        for StagedFile { key, version } in source.files().list(&prefix)? {
            if context.cancel().is_cancelled() {
                return Err(Error::cancelled());
            }
            // A file that cannot be examined now is queued, and its load shows why.
            if source.selection.takes(&key)
                && modified_after.is_none_or(|after| version.modified > after)
                && !self.loader.is_known(&plan, &key, &version).unwrap_or(false)
            {
                keys.push(key);
            }
        }
        let received_at = Timestamp::now();
        let notice =
            |key: &String| Notice { key: key.clone(), cause: Cause::Refreshed, finished: false, received_at };
        for chunk in keys.chunks(NOTICES_PER_COMMIT_MAX) {
            self.enqueue(pipe, chunk.iter().map(notice).collect())?;
        }
        let rows = keys.iter().map(|key| vec![source.location.path_of(key).into(), "SENT".into()]);
        Ok(Outcome::rows(StatementKind::Ddl, Rows::new(&text_columns(&["File", "Status"]), rows)?))
    }

    pub(super) fn show(&self, context: &StatementContext, show: &Show) -> Result<Outcome> {
        context.show(ObjectKind::Pipe, show, &columns(), |reader, listed| self.row(reader, &listed.object))
    }

    pub(super) fn describe(&self, context: &StatementContext, name: &ObjectName) -> Result<Outcome> {
        let row = context
            .store()
            .read(|reader| self.row(reader, &context.resolve_in(reader, ObjectKind::Pipe, name)?))?;
        Ok(Outcome::rows(StatementKind::Describe, Rows::new(&columns(), [row])?))
    }

    fn row(&self, reader: &Reader, object: &Object) -> Result<Vec<Value>> {
        let pipe = Pipe::of(reader, object.clone())?;
        let invalid_reason = self.compile(&pipe).err().map(|halt| halt.error.to_string());
        Ok(vec![
            object.created_at.into(),
            pipe.name.name.into(),
            pipe.name.database.into(),
            pipe.name.schema.into(),
            pipe.spec.copy.into(),
            pipe.owner.into(),
            Value::Null,
            object.comment.as_deref().unwrap_or_default().into(),
            Value::Null,
            pipe.spec.source.pattern.into(),
            Value::Null,
            "ROLE".into(),
            invalid_reason.into(),
            "STAGE".into(),
        ])
    }

    fn find(&self, context: &StatementContext, name: &ObjectName) -> Result<Option<Pipe>> {
        context.store().read(|reader| {
            context.find(reader, ObjectKind::Pipe, name)?.map(|object| Pipe::of(reader, object)).transpose()
        })
    }
}

fn columns() -> Vec<(&'static str, SqlType)> {
    dated_text_columns(&[
        "name",
        "database_name",
        "schema_name",
        "definition",
        "owner",
        "notification_channel",
        "comment",
        "integration",
        "pattern",
        "error_integration",
        "owner_role_type",
        "invalid_reason",
        "kind",
    ])
}

fn apply_change(object: &mut Object, change: PropertyChange) -> Result<()> {
    let mut spec: PipeSpec = object.definition()?;
    match change {
        PropertyChange::Set(mut options) => {
            spec.paused = options.take_bool(PAUSED)?.unwrap_or(spec.paused);
            object.comment = options.take_text("COMMENT")?.or(object.comment.take());
            options.finish("ALTER PIPE")?;
        }
        PropertyChange::Unset(keys) => {
            for key in keys {
                match key.as_str() {
                    PAUSED => spec.paused = false,
                    "COMMENT" => object.comment = None,
                    _ => {
                        let message = format_args!("invalid or unsupported property '{key}' for ALTER PIPE");
                        return Err(Error::compilation(ErrorCode::InvalidOption, message));
                    }
                }
            }
        }
    }
    object.set_definition(&spec)
}

/// Such as `90 seconds`, `15 minutes` or `1 day`.
fn parse_interval(text: &str) -> Option<Duration> {
    let span: Span = text.trim().to_lowercase().parse().ok()?;
    let interval = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()?;
    (Duration::from_secs(1)..=RECONCILE_INTERVAL_MAX).contains(&interval).then_some(interval)
}

/// ISO 8601. Without an offset, it is a time in the session's zone.
fn parse_time(text: &str, context: &StatementContext) -> Option<Timestamp> {
    let local = || context.formats().time_zone.to_timestamp(text.parse().ok()?).ok();
    text.parse().ok().or_else(local)
}
