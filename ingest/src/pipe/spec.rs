//! A pipe as the catalog keeps it, and as it turns out against today's stage, format and table.

use std::time::Duration;

use moulin_engine::StatementContext;
use moulin_sql::parse_copy;
use moulin_storage::ledger::{PipeKey, PipeRef};
use moulin_storage::{Object, ObjectId, ObjectKind, Reader};
use moulin_types::{Error, ErrorCode, ObjectName, Result};
use serde::{Deserialize, Serialize};

use super::Pipes;
use super::source::{Source, SourceSpec};
use crate::load::{LoadPlan, Origin};
use crate::stage::Location;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PipeSpec {
    /// The COPY statement as typed. Its names are resolved in the pipe's own schema, for each batch.
    pub copy: String,
    pub source: SourceSpec,
    pub auto_ingest: bool,
    pub reconcile_interval: Duration,
    pub paused: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Pipe {
    pub id: ObjectId,
    pub key: PipeKey,
    /// Fully qualified.
    pub name: ObjectName,
    pub owner: String,
    pub spec: PipeSpec,
}

/// Why a pipe cannot load anything until somebody mends it.
pub(super) struct Halt {
    /// The `executionState` that tells of it.
    pub state: &'static str,
    pub error: Error,
}

impl From<Halt> for Error {
    fn from(halt: Halt) -> Self {
        halt.error
    }
}

impl Pipe {
    pub(super) fn of(reader: &Reader, object: Object) -> Result<Self> {
        Ok(Self {
            id: object.id,
            key: reader.pipe_key(object.id)?.ok_or_else(|| Error::internal("a pipe has no queue"))?,
            name: reader.full_name(&object)?,
            spec: object.definition()?,
            owner: object.owner,
        })
    }

    /// Whether the pipe, as the reader sees it, is neither dropped, replaced nor paused.
    pub(super) fn is_running(&self, reader: &Reader) -> Result<bool> {
        let spec = reader.object(self.id)?.map(|object| object.definition::<PipeSpec>()).transpose()?;
        Ok(spec.is_some_and(|spec| !spec.paused))
    }

    /// The baseline says nothing of another folder. A new internal stage needs none: it starts empty.
    fn source_at(&self, location: Location) -> Result<Source, Halt> {
        let original = &self.spec.source.root_url;
        let current = location.stage.root_url();
        if current != *original && !location.stage.is_internal() {
            let message =
                format!("The stage now leads to {current}, not {original}. Replace the pipe to follow it.");
            return Err(Halt {
                state: "STOPPED_STAGE_ALTERED",
                error: Error::new(ErrorCode::Invalid, message),
            });
        }
        let selection = self.spec.source.selection().map_err(uncompilable)?;
        Ok(Source { location, selection })
    }
}

impl Pipes {
    pub(super) fn context(&self, pipe: &ObjectName, owner: &str) -> StatementContext {
        let (database, schema) = (pipe.database.as_deref(), pipe.schema.as_deref());
        self.engine.background_context(database.unwrap_or_default(), schema.unwrap_or_default(), owner)
    }

    /// The pipe's files, which can be watched and queued even while its table is missing.
    pub(super) fn source(&self, pipe: &Pipe) -> Result<Source, Halt> {
        let copy = parse_copy(&pipe.spec.copy).map_err(uncompilable)?;
        let from = copy.location().map_err(uncompilable)?;
        let location =
            self.stages.resolve(&self.context(&pipe.name, &pipe.owner), from).map_err(|error| {
                let state = match error.code() {
                    ErrorCode::NotFound => "STOPPED_STAGE_DROPPED",
                    ErrorCode::TableNotFound => "STOPPED_MISSING_TABLE",
                    _ => "STALLED_STAGE_PERMISSION_ERROR",
                };
                Halt { state, error }
            })?;
        pipe.source_at(location)
    }

    pub(super) fn compile(&self, pipe: &Pipe) -> Result<(Source, LoadPlan), Halt> {
        let copy = parse_copy(&pipe.spec.copy).map_err(uncompilable)?;
        let context = self.context(&pipe.name, &pipe.owner);
        let origin = Origin::Pipe(PipeRef { key: pipe.key, name: pipe.name.clone() });
        match LoadPlan::compile(&context, &self.stages, &copy, origin) {
            Ok(plan) => Ok((pipe.source_at(plan.location().clone())?, plan)),
            Err(error) => {
                let table = context.resolve(ObjectKind::Table, &copy.table);
                table.map_err(|error| Halt { state: "STOPPED_MISSING_TABLE", error })?;
                self.source(pipe)?;
                Err(match error.code() {
                    ErrorCode::NotFound => Halt { state: "STOPPED_FILE_FORMAT_DROPPED", error },
                    _ => uncompilable(error),
                })
            }
        }
    }
}

fn uncompilable(error: Error) -> Halt {
    Halt { state: "STALLED_COMPILATION_ERROR", error }
}
