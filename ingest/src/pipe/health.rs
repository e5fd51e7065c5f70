//! A pipe's health, judged from what SYSTEM$PIPE_STATUS tells.

use jiff::{SignedDuration, Timestamp};
use moulin_engine::health::{Health, Node, Status, Subject, Survey, duration, name_in_sql};
use moulin_sql::{CopyInto, CopySource, StageRef, parse_copy};
use moulin_storage::ObjectKind;
use moulin_storage::ledger::LoadStatus;
use moulin_storage::tally::Loader;
use moulin_types::{ObjectName, OptionValue, Result, quote_text};

use super::Pipes;
use super::spec::Pipe;

/// A pipe that has rejected something has a warning for this long.
const FAILURE_MATTERS_FOR: SignedDuration = SignedDuration::from_hours(1);

impl Pipes {
    pub(crate) fn health(&self, survey: &Survey) -> Result<Vec<Status>> {
        let pipes: Vec<_> = self.engine.store().read(|reader| {
            let objects = survey.objects(reader, ObjectKind::Pipe)?;
            objects.into_iter().map(|object| Pipe::of(reader, object)).collect()
        })?;
        pipes.iter().map(|pipe| self.health_of(survey, pipe)).collect()
    }

    fn health_of(&self, survey: &Survey, pipe: &Pipe) -> Result<Status> {
        let (store, now, facts) =
            (self.engine.store(), survey.context.now(), self.facts(survey.context, pipe)?);
        let text = |key: &str| facts.get(key).and_then(|value| value.as_str());
        let number = |key: &str| facts.get(key).and_then(|value| value.as_f64());
        let time = |key: &str| text(key).and_then(|time| time.parse::<Timestamp>().ok());
        let state = text("executionState").unwrap_or_default();
        let counts = store.tally().loads(Loader::Pipe(pipe.key)).unwrap_or_default();
        let last_load = store.read(|reader| reader.last_pipe_load(pipe.key))?;
        let last_success = match &last_load {
            Some(load) if load.status != LoadStatus::LoadFailed => Some(load.loaded_at),
            _ => store.read(|reader| reader.last_pipe_success(pipe.key))?,
        };
        // Kafka tells only how many records wait. They came after the last one that was loaded, and after the
        // pipe had last caught up, which is later if the topic was quiet or its records carry old times.
        let (records, came_after) =
            (number("lag"), time("lastRecordTimestamp").max(time("caughtUpTimestamp")));
        let record_lag = |records: f64| match came_after.filter(|_| records > 0.0) {
            Some(time) => Some(survey.seconds_since(time)),
            None => (records == 0.0).then_some(0.0),
        };
        let mut status = Status {
            lag_seconds: number("lagSeconds").or_else(|| record_lag(records?)),
            backlog: records
                .or(number("pendingFileCount").filter(|_| pipe.files().is_ok()))
                .map(|n| n as u64),
            last_success,
            last_failure: time("lastFailedFileTimestamp").max(time("lastPipeErrorTimestamp")),
            rows_last_minute: Some(counts.rows_last_minute.sum(now)),
            errors_last_hour: Some(counts.errors_last_hour.sum(now)),
            ..Status::ok(Subject::Pipe, pipe.id, pipe.name.clone(), state)
        };
        let table = || parse_copy(&pipe.spec.copy).map(|copy| beside(pipe, &copy.table));
        if survey.with_flow
            && let Ok(copy) = parse_copy(&pipe.spec.copy)
        {
            status.sources.push(source(pipe, &copy));
            status.targets.push(Node::new("TABLE", beside(pipe, &copy.table)));
        }

        let name = name_in_sql(&pipe.name);
        let details = Some(format!("SELECT SYSTEM$PIPE_STATUS({})", quote_text(&name)));
        if state == "PAUSED" {
            let resume = format!("ALTER PIPE {name} SET PIPE_EXECUTION_PAUSED = FALSE");
            status.judge(
                Health::Paused,
                "It has been paused.",
                "Resume it, and it catches up.",
                Some(resume),
            );
            return Ok(status);
        }
        if state != "RUNNING" {
            let (next_step, fix) = remedy(state, &name, &name_in_sql(&table().unwrap_or(pipe.name.clone())));
            status.judge(Health::Failing, text("error").unwrap_or(state), next_step, fix.or(details.clone()));
        }
        if survey.is_behind(&status) {
            let waited = duration(status.lag_seconds.unwrap_or_default());
            let cause = match text("oldestPendingFilePath") {
                Some(file) => {
                    format!("{file} has waited for {waited}. {}", text("error").unwrap_or_default())
                }
                None => format!("Its records have waited for up to {waited}."),
            };
            let next_step = match status.rows_last_minute {
                Some(0) if records.is_some() => "Nothing has loaded for a minute. See to the brokers.",
                Some(0) => {
                    "Nothing has loaded for a minute. A file waits while it is open or cannot be read."
                }
                _ => "It is loading. If the backlog does not shrink, the server needs more cores.",
            };
            status.judge(Health::Behind, cause.trim_end(), next_step, details.clone());
        }
        let rejects = || {
            let table = name_in_sql(&table().ok()?);
            Some(format!(
                "SELECT source, line, error FROM ERROR_TABLE({table}) ORDER BY timestamp DESC LIMIT 20"
            ))
        };
        let is_recent = |time| now.duration_since(time) < FAILURE_MATTERS_FOR;
        // The count starts anew with the server.
        let of_last_load = last_load.filter(|load| is_recent(load.loaded_at)).map(|load| load.errors_seen);
        if time("lastFailedFileTimestamp").is_some_and(is_recent) {
            let [file, error] =
                ["lastFailedFilePath", "lastFailedFileError"].map(|key| text(key).unwrap_or_default());
            let next_step = match pipe.files() {
                Ok(_) => "Correct the file and deliver it again, or alter the table and REFRESH the pipe.",
                Err(_) => "The records are kept, and later ones load. Remove the cause, and REPLAY ERRORS.",
            };
            status.judge(Health::Warning, format!("{file}: {error}"), next_step, rejects());
        } else if let Some(errors @ 1..) = status.errors_last_hour.max(of_last_load) {
            let cause = format!("It has rejected records within the hour. Errors: {errors}.");
            let next_step = "The other records have loaded. Remove the cause, and REPLAY ERRORS.";
            status.judge(Health::Warning, cause, next_step, rejects());
        }
        for (key, next_step) in [
            ("error", "One file cannot be read. It is tried again while the others load."),
            ("channelErrorMessage", "Files are found by listing until events work again."),
            ("errorNotificationMessage", "Mend its ERROR_INTEGRATION. The notifications are kept."),
        ] {
            if let Some(error) = text(key) {
                status.judge(Health::Warning, error, next_step, details.clone());
            }
        }
        Ok(status)
    }
}

/// What to do about a pipe in this `executionState`.
fn remedy(state: &str, pipe: &str, table: &str) -> (&'static str, Option<String>) {
    let definition = Some(format!("DESCRIBE PIPE {pipe}"));
    match state {
        "STOPPED_MISSING_TABLE" => {
            ("Bring the table back, and the pipe goes on by itself.", Some(format!("UNDROP TABLE {table}")))
        }
        "STOPPED_STAGE_DROPPED"
        | "STOPPED_FILE_FORMAT_DROPPED"
        | "STOPPED_NOTIFICATION_INTEGRATION_DROPPED" => {
            ("Create or enable it again, and the pipe goes on by itself.", definition)
        }
        "STOPPED_STAGE_ALTERED" => ("Point the stage back, or replace the pipe.", definition),
        "STOPPED_OFFSETS_LOST" => (
            "Kafka no longer has the next records. Accept the gap by choosing where to go on.",
            Some(format!("ALTER PIPE {pipe} RESET OFFSETS TO EARLIEST")),
        ),
        "STALLED_STAGE_PERMISSION_ERROR" => {
            ("Mend the credentials or the access to its source, and it goes on by itself.", definition)
        }
        "STALLED_COMPILATION_ERROR" => (
            "Make its COPY, its table and its owner's privileges fit again. Nothing is lost meanwhile.",
            definition,
        ),
        _ => ("Remove the cause. It tries again every few seconds, and nothing is lost meanwhile.", None),
    }
}

/// The full form of a name in the pipe's COPY.
fn beside(pipe: &Pipe, name: &ObjectName) -> ObjectName {
    let ObjectName { database, schema, name } = name.clone();
    ObjectName {
        database: database.or(pipe.name.database.clone()),
        schema: schema.or(pipe.name.schema.clone()),
        name,
    }
}

fn source(pipe: &Pipe, copy: &CopyInto) -> Node {
    match &copy.from {
        CopySource::Files(location) => Node::new(
            "STAGE",
            match &location.stage {
                StageRef::Named(stage) => beside(pipe, stage),
                StageRef::Table(table) => {
                    ObjectName { name: format!("%{}", table.name), ..beside(pipe, table) }
                }
                StageRef::User => ObjectName::bare("~"),
                // A query string may be a signature.
                StageRef::Url(url) => ObjectName::bare(url.split('?').next().unwrap_or_default()),
            },
        ),
        CopySource::Records(arguments) => match arguments.get("TOPIC").or(arguments.get("TOPIC_PATTERN")) {
            Some(topics) => Node::new(
                "KAFKA",
                ObjectName::bare(OptionValue::as_text(topics).map_or(topics.to_string(), str::to_owned)),
            ),
            None => Node::new("CHANNELS", pipe.name.clone()),
        },
    }
}
