//! SYSTEM$PIPE_STATUS.

use jiff::Timestamp;
use moulin_engine::StatementContext;
use moulin_storage::ObjectKind;
use moulin_types::{Error, ObjectName, Result};
use serde::Serialize;

use super::spec::Pipe;
use super::{Pipes, iso};
use crate::stage::path_below;

/// What a pipe's threads have met since the server started.
#[derive(Clone, Default)]
pub(super) struct Health {
    /// A whole batch failed, and none has committed since.
    pub stall: Option<(Timestamp, Error)>,
    /// The key of a file that is being retried while the others load.
    pub file_fault: Option<(Timestamp, String, Error)>,
    pub watch_fault: Option<Error>,
}

impl Health {
    pub(super) fn clear_load_faults(&mut self) {
        (self.stall, self.file_fault) = (None, None);
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    execution_state: &'static str,
    pending_file_count: u64,
    #[serde(flatten)]
    details: serde_json::Map<String, serde_json::Value>,
}

impl Pipes {
    /// The status of the pipe of this name, as JSON. It blocks.
    pub fn status(&self, context: &StatementContext, name: &str) -> Result<String> {
        let (store, name) = (self.engine.store(), ObjectName::parse(name)?);
        let pipe =
            store.read(|reader| Pipe::of(reader, context.resolve_in(reader, ObjectKind::Pipe, &name)?))?;
        let activity = self.active.lock().get(&pipe.id).cloned();
        // Notices only move from memory to the queue, so counting in this order misses none.
        let unqueued = activity.as_ref().map_or(0, |activity| activity.files.pending());
        let (queued, oldest, last_load) = store.read(|reader| {
            Ok((
                reader.queue_length(pipe.key)?,
                reader.oldest_entry(pipe.key)?,
                reader.last_pipe_load(pipe.key)?,
            ))
        })?;
        let health = activity.as_ref().map(|activity| activity.health.lock().clone()).unwrap_or_default();
        let halt = self.compile(&pipe).err();
        let execution_state = match (&halt, &health.stall) {
            _ if pipe.spec.paused => "PAUSED",
            (Some(halt), _) => halt.state,
            (None, Some(_)) => "STALLED_EXECUTION_ERROR",
            (None, None) => "RUNNING",
        };

        let mut details = serde_json::Map::new();
        let mut add = |key: &str, text: String| details.insert(key.to_owned(), text.into());
        let path = |key: &str| path_below(&pipe.spec.source.prefix, key).to_owned();
        if let Some(entry) = oldest {
            add("oldestPendingFilePath", path(&entry.notice.key));
            add("oldestFileTimestamp", iso(entry.notice.received_at));
        }
        if let Some(load) = last_load {
            add("lastIngestedFilePath", load.file_name);
            add("lastIngestedTimestamp", iso(load.loaded_at));
        }
        if pipe.spec.auto_ingest {
            let channel = if health.watch_fault.is_some() { "listing" } else { "file system events" };
            add("notificationChannelName", channel.to_owned());
        }
        if let Some(error) = health.watch_fault {
            add("channelErrorMessage", error.to_string());
        }
        if let Some((time, key)) = activity.and_then(|activity| activity.files.last_notice()) {
            add("lastForwardedFilePath", path(&key));
            add("lastForwardedMessageTimestamp", iso(time));
            add("lastReceivedMessageTimestamp", iso(time));
        }
        if let Some(halt) = halt {
            add("error", halt.error.to_string());
        } else if let Some((time, error)) =
            health.stall.or(health.file_fault.map(|(time, _, error)| (time, error)))
        {
            add("error", error.to_string());
            add("lastPipeErrorTimestamp", iso(time));
        }
        let status = Status { execution_state, pending_file_count: queued + unqueued as u64, details };
        serde_json::to_string(&status).map_err(Error::internal)
    }
}
