//! What a node adds to each commit: the check of its membership, a number by which to find out whether the commit
//! happened, and news for the others.

use std::sync::Arc;
use std::time::{Duration, Instant};

use moulin_types::Result;

use super::Node;
use crate::catalog::news::{Topic, Topics};
use crate::catalog::sql::{Connection, to_json};

/// How long the callers of a commit wait for PostgreSQL to come back and say what became of it.
const INQUIRY_TIME: Duration = Duration::from_secs(30);
const INQUIRY_INTERVAL: Duration = Duration::from_millis(100);
/// A notification holds fewer than 8,000 bytes.
const TOPICS_PER_NOTIFICATION: usize = 200;

pub(crate) struct Stamps {
    node: Arc<Node>,
    number: u64,
}

impl Stamps {
    pub fn new(node: Arc<Node>) -> Self {
        Self { node, number: 0 }
    }

    /// Comes first under the write lock. Fails if the node has been evicted.
    pub fn stamp(&mut self, connection: &Connection) -> Result<()> {
        self.number += 1;
        let sql = "UPDATE nodes SET last_commit = ?2 WHERE id = ?1 AND gone_at IS NULL";
        match connection.execute(sql, &[&self.node.id, &self.number])? {
            0 => Err(self.node.note_eviction()),
            _ => Ok(()),
        }
    }

    /// The other nodes get them if the transaction commits.
    pub fn notify(&self, connection: &Connection, topics: &Topics) -> Result<()> {
        Vec::from_iter(topics).chunks(TOPICS_PER_NOTIFICATION).try_for_each(|topics| {
            let payload = to_json(&(self.node.id, topics))?;
            connection.send("SELECT pg_notify(?1, ?2)", &[&self.node.address.schema, &payload])
        })
    }

    /// Whether the latest stamp was committed. `None` if PostgreSQL does not say in time.
    pub fn has_committed(&self, connection: &Connection) -> Option<bool> {
        // Whoever gets the write lock knows that the transaction has ended, one way or the other.
        let ask = || {
            _ = connection.rollback();
            connection.begin_write()?;
            let sql = "SELECT last_commit FROM nodes WHERE id = ?1";
            let last = connection.query_opt(sql, &[&self.node.id], |row| row.get::<u64>(0))?;
            connection.rollback().map(|()| last.map(|last| last == self.number))
        };
        let deadline = Instant::now() + INQUIRY_TIME;
        loop {
            match ask() {
                Ok(answer) => return answer,
                Err(_) if Instant::now() >= deadline => return None,
                Err(_) => std::thread::sleep(INQUIRY_INTERVAL),
            }
        }
    }
}

/// The topics of a notification, unless it is this node's own.
pub(super) fn topics_in(payload: &str, node: &Node) -> Vec<Topic> {
    match serde_json::from_str::<(u64, Vec<Topic>)>(payload) {
        // Who the members are is learnt only from the catalog.
        Ok((sender, topics)) if sender == node.id => {
            topics.into_iter().filter(|topic| *topic == Topic::Anything).collect()
        }
        Ok((_, topics)) => topics,
        Err(_) => vec![Topic::Anything],
    }
}
