//! What commits have changed, for whoever waits for that. News is only a hint to read the catalog again.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, watch};

use super::object::ObjectId;
use crate::ledger::PipeKey;

const UNREAD_MAX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Topic {
    /// An object was created, altered or dropped.
    Objects,
    /// A table's rows, or an object's registered files.
    Rows(ObjectId),
    /// A file was queued for a pipe, or its offsets were set.
    Queue(PipeKey),
    /// A schedule or a run.
    Tasks,
    /// The open runs of a task are to be cancelled.
    Cancel(ObjectId),
    /// A notification was posted.
    Letters,
    /// A node came or went, so work has moved; or news may have been missed.
    Anything,
}

pub(crate) type Topics = BTreeSet<Topic>;

pub(crate) struct Announcer {
    pub objects: watch::Sender<u64>,
    pub rows: broadcast::Sender<Arc<[ObjectId]>>,
    from_others: broadcast::Sender<Topic>,
}

impl Announcer {
    pub fn new() -> Arc<Self> {
        let (rows, from_others) = (broadcast::Sender::new(UNREAD_MAX), broadcast::Sender::new(UNREAD_MAX));
        Arc::new(Self { objects: watch::Sender::new(0), rows, from_others })
    }

    pub fn announce(&self, topics: &Topics) {
        if topics.contains(&Topic::Objects) || topics.contains(&Topic::Anything) {
            self.objects.send_modify(|count| *count += 1);
        }
        let table = |topic: &Topic| if let Topic::Rows(table) = topic { Some(*table) } else { None };
        let tables: Vec<_> = topics.iter().filter_map(table).collect();
        if !tables.is_empty() {
            // There may be no listener.
            _ = self.rows.send(tables.into());
        }
    }

    pub fn announce_from_others(&self, topics: &Topics) {
        self.announce(topics);
        let rest = topics.iter().filter(|topic| !matches!(topic, Topic::Objects | Topic::Rows(_)));
        rest.for_each(|topic| _ = self.from_others.send(*topic));
    }

    pub fn subscribe(&self) -> News {
        News(self.from_others.subscribe())
    }
}

/// What other nodes have committed, apart from changes of objects and rows.
pub struct News(broadcast::Receiver<Topic>);

impl News {
    /// `None` once the store is closed.
    pub async fn next(&mut self) -> Option<Topic> {
        match self.0.recv().await {
            Ok(topic) => Some(topic),
            Err(RecvError::Lagged(_)) => Some(Topic::Anything),
            Err(RecvError::Closed) => None,
        }
    }
}
