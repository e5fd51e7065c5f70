//! Notifications on their way out. One is written with the event that it tells of, and removed only after
//! its integration has accepted it, or refused it for good. It outlives what sent it.

use std::ops::RangeInclusive;

use jiff::{SignedDuration, Timestamp};
use moulin_types::Result;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::catalog::sql::Json;
use crate::encryption::Sealed;
use crate::ledger::PipeKey;
use crate::{Reader, Topic, Transaction};

const HISTORY_KEPT: SignedDuration = SignedDuration::from_hours(14 * 24);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Letter {
    pub heading: Heading,
    pub body: String,
    /// What an e-mail has besides its text.
    pub envelope: Envelope,
}

/// What the history keeps of a letter.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heading {
    pub id: String,
    pub integration: String,
    /// SNOWPIPE, TASK, RESOURCE_MONITOR or STORED_PROCEDURE.
    pub source: String,
    /// A JSON object.
    pub source_info: String,
    pub created_at: Timestamp,
    /// How often sending it has failed.
    pub failures: u32,
}

/// What is left empty comes from the integration.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Envelope {
    pub subject: Option<String>,
    pub to: Vec<String>,
    pub cc: Vec<String>,
    pub bcc: Vec<String>,
    /// In place of the letter's text, or beside it if there is any.
    pub html: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Delivery {
    Queued,
    Accepted,
    /// It will be tried again.
    Deferred(String),
    Abandoned(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub heading: Heading,
    pub delivery: Delivery,
    pub processed_at: Option<Timestamp>,
}

impl Letter {
    pub fn new(integration: &str, source: &str, source_info: &serde_json::Value, body: String) -> Self {
        let heading = Heading {
            id: Uuid::new_v4().to_string(),
            integration: integration.to_owned(),
            source: source.to_owned(),
            source_info: source_info.to_string(),
            created_at: Timestamp::now(),
            failures: 0,
        };
        Self { heading, body, envelope: Envelope::default() }
    }

    /// Makes the body an event in Snowflake's form: `details`, and the keys that every event has.
    #[must_use]
    pub fn with_event(mut self, kind: &str, mut details: serde_json::Value) -> Self {
        for (key, text) in [
            ("version", "1.0"),
            ("messageId", &self.heading.id),
            ("messageType", kind),
            ("timestamp", &format!("{:.3}", self.heading.created_at)),
            // Any account name logs in, so there is no better one.
            ("accountName", "MOULIN"),
        ] {
            details[key] = text.into();
        }
        self.body = details.to_string();
        self
    }
}

impl Reader {
    /// Each integration that has letters waiting, and when the first is due.
    pub fn outbox_turns(&self) -> Result<Vec<(String, Timestamp)>> {
        let sql = "SELECT integration, MIN(due_at) FROM outbox GROUP BY integration";
        self.query_rows(sql, &[], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    pub fn due_letters(&self, integration: &str, now: Timestamp, limit: u32) -> Result<Vec<Letter>> {
        let sql =
            "SELECT letter FROM outbox WHERE integration = ?1 AND due_at <= ?2 ORDER BY due_at LIMIT ?3";
        self.query_rows(sql, &[&integration, &now, &limit], |row| Ok(row.get::<Json<Letter>>(0)?.0))
    }

    /// How many of the pipe's letters are waiting, and why, if one has failed.
    pub fn unsent_letters(&self, pipe: PipeKey) -> Result<(u64, Option<String>)> {
        let sql = "SELECT COUNT(*), MAX(last_error) FROM outbox WHERE pipe_key = ?1";
        self.query_one(sql, &[&pipe.0], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The past and coming attempts at the letters that were written in these times, latest first.
    pub fn delivery_attempts(
        &self,
        times: &RangeInclusive<Timestamp>,
        integration: Option<&str>,
        limit: u64,
    ) -> Result<Vec<Attempt>> {
        let sql = "SELECT record FROM delivery_attempts WHERE created_at >= ?1 AND created_at <= ?2 \
                   AND integration = COALESCE(?3, integration) ORDER BY created_at DESC, attempt DESC LIMIT ?4";
        self.query_rows(sql, &[times.start(), times.end(), &integration, &limit], |row| {
            Ok(row.get::<Json<Attempt>>(0)?.0)
        })
    }
}

impl Transaction<'_> {
    pub fn post_letter(&self, pipe: Option<PipeKey>, letter: &Letter) -> Result<()> {
        let Heading { id, integration, .. } = &letter.heading;
        self.note(Topic::Letters);
        let sql =
            "INSERT INTO outbox (id, pipe_key, integration, letter, due_at) VALUES (?1, ?2, ?3, ?4, ?5)";
        self.execute(
            sql,
            &[
                id,
                &pipe.map(|pipe| pipe.0),
                integration,
                &self.sealed_json(Sealed::Letter, letter)?,
                &self.now(),
            ],
        )?;
        self.note_attempt(&letter.heading, Delivery::Queued)
    }

    /// Records an attempt. A deferred letter is due again at `retry_at`, and any other is removed.
    pub fn settle_letter(&self, mut letter: Letter, delivery: Delivery, retry_at: Timestamp) -> Result<()> {
        self.note_attempt(&letter.heading, delivery.clone())?;
        if let Delivery::Deferred(error) = delivery {
            letter.heading.failures += 1;
            let sql = "UPDATE outbox SET due_at = ?2, letter = ?3, last_error = ?4 WHERE id = ?1";
            self.execute(
                sql,
                &[&letter.heading.id, &retry_at, &self.sealed_json(Sealed::Letter, &letter)?, &error],
            )?;
            self.note_attempt(&letter.heading, Delivery::Queued)?;
        } else {
            self.execute("DELETE FROM outbox WHERE id = ?1", &[&letter.heading.id])?;
        }
        self.execute("DELETE FROM delivery_attempts WHERE created_at < ?1", &[&(self.now() - HISTORY_KEPT)])
            .map(drop)
    }

    fn note_attempt(&self, heading: &Heading, delivery: Delivery) -> Result<()> {
        let processed_at = (!matches!(delivery, Delivery::Queued)).then(|| self.now());
        let record = self
            .sealed_json(Sealed::Delivery, &Attempt { heading: heading.clone(), delivery, processed_at })?;
        let sql = "INSERT INTO delivery_attempts (created_at, id, attempt, integration, record) VALUES (?1, ?2, ?3, ?4, ?5) \
                   ON CONFLICT (created_at, id, attempt) DO UPDATE SET record = ?5";
        self.execute(
            sql,
            &[&heading.created_at, &heading.id, &heading.failures, &heading.integration, &record],
        )
        .map(drop)
    }
}
