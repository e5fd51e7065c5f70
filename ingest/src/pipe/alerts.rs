//! What a pipe tells its ERROR_INTEGRATION.

use jiff::Timestamp;
use moulin_storage::Transaction;
use moulin_storage::pipe_queue::{LastFailure, Letter};
use moulin_types::{Error, ObjectName, Result};
use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::activity::Activity;
use super::iso;

/// With the next limit, keeps a message well below the 256 KiB that SNS and SQS take.
const FILES_PER_MESSAGE_MAX: usize = 20;
const ERROR_BYTES_MAX: usize = 1_000;
/// Any account name logs in, so there is no better one.
const ACCOUNT_NAME: &str = "MOULIN";

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FailedFile {
    pub file_name: String,
    pub first_error: String,
}

impl Activity {
    /// Records failed loads for the status and the error integration, in the commit that records the loads.
    pub(super) fn report_failure(
        &self,
        tx: &Transaction,
        table: &ObjectName,
        location: &str,
        mut files: Vec<FailedFile>,
    ) -> Result<()> {
        for file in &mut files {
            file.first_error.truncate(file.first_error.floor_char_boundary(ERROR_BYTES_MAX));
        }
        let Some(FailedFile { file_name, first_error }) = files.last().cloned() else { return Ok(()) };
        tx.set_last_failure(self.pipe.key, &LastFailure { at: tx.now(), file_name, error: first_error })?;
        let Some(integration) = &self.pipe.spec.error_integration else { return Ok(()) };
        files.chunks(FILES_PER_MESSAGE_MAX).try_for_each(|files| {
            let details =
                json!({"tableName": table.to_string(), "stageLocation": location, "messages": files});
            self.outbox.post(tx, self.pipe.key, integration, &self.letter("INGEST_FAILED_FILE", details))
        })
    }

    pub(super) fn notify_stall(&self, error: &Error) {
        let Some(integration) = self.pipe.spec.error_integration.clone() else { return };
        let letter = self.letter("PIPE_STALLED", json!({"messages": [{"firstError": error.message()}]}));
        let (outbox, key, to, recorded) =
            (self.outbox.clone(), self.pipe.key, integration.clone(), letter.clone());
        if self.engine.store().commit(move |tx| outbox.post(tx, key, &to, &recorded)).wait().is_err() {
            self.outbox.send_unrecorded(integration, letter);
        }
    }

    fn letter(&self, kind: &str, mut body: Value) -> Letter {
        let id = Uuid::new_v4().to_string();
        for (key, text) in [
            ("version", "1.0"),
            ("messageId", &id),
            ("messageType", kind),
            ("timestamp", &iso(Timestamp::now())),
            ("accountName", ACCOUNT_NAME),
            ("pipeName", &self.pipe.name.to_string()),
        ] {
            body[key] = text.into();
        }
        Letter { id, body: body.to_string(), attempts: 0 }
    }
}
