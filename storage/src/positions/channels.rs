//! The channels of a streaming pipe. Changes run one at a time, so a commit reads one and writes it back.

use jiff::Timestamp;
use moulin_types::Result;
use serde::{Deserialize, Serialize};

use crate::catalog::sql::Json;
use crate::encryption::Sealed;
use crate::ledger::PipeKey;
use crate::{Reader, Transaction};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Channel {
    pub created_at: Timestamp,
    /// The version of the commit that opened it last. Whoever opened it before is fenced.
    pub opening: u64,
    /// Since that opening.
    pub appends: u64,
    /// A hash of the latest of those appends, by which a repeat of it is known.
    pub last_append: Option<String>,
    pub offset_token: Option<String>,
    pub rows_parsed: u64,
    pub rows_inserted: u64,
    pub last_error: Option<ChannelError>,
    /// From a request's arrival to its commit, averaged over those appends.
    pub latency_ms: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChannelError {
    pub at: Timestamp,
    pub message: String,
    /// The channel's token after the append that held the bad row.
    pub offset_token: Option<String>,
}

impl Reader {
    pub fn channel(&self, pipe: PipeKey, name: &str) -> Result<Option<Channel>> {
        let sql = "SELECT state FROM channels WHERE pipe_key = ?1 AND name = ?2";
        self.query_opt(sql, &[&pipe.0, &name], |row| Ok(row.get::<Json<_>>(0)?.0))
    }

    pub fn channels(&self, pipe: PipeKey) -> Result<Vec<(String, Channel)>> {
        let sql = "SELECT name, state FROM channels WHERE pipe_key = ?1 ORDER BY name";
        self.query_rows(sql, &[&pipe.0], |row| Ok((row.get(0)?, row.get::<Json<_>>(1)?.0)))
    }
}

impl Transaction<'_> {
    pub fn set_channel(&self, pipe: PipeKey, name: &str, channel: &Channel) -> Result<()> {
        let sql = "INSERT INTO channels (pipe_key, name, state) VALUES (?1, ?2, ?3) \
                   ON CONFLICT (pipe_key, name) DO UPDATE SET state = ?3";
        self.send(sql, &[&pipe.0, &name, &self.sealed_json(Sealed::Channel, channel)?])
    }

    /// Whether there was such a channel.
    pub fn drop_channel(&self, pipe: PipeKey, name: &str) -> Result<bool> {
        Ok(self.execute("DELETE FROM channels WHERE pipe_key = ?1 AND name = ?2", &[&pipe.0, &name])? == 1)
    }
}
