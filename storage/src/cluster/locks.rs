//! The queues for the locks on tables and streams, which all nodes share.
//!
//! A lock belongs to the first claim on its object whose node is a member. Claims cost neither the write lock nor a
//! sync, so a crash of PostgreSQL forgets them. Until their holders have ended, only the fences keep writers apart.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use jiff::Timestamp;
use moulin_types::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Node;
use crate::catalog::postgres::Purpose;
use crate::catalog::sql::Connection;
use crate::{ObjectId, Store};

/// While a claim waits, its node asks after this long, and then ever less often.
const POLL_MIN: Duration = Duration::from_millis(2);
const POLL_MAX: Duration = Duration::from_millis(100);

/// Each start runs this. The table holds nothing that lasts, and so is no part of the catalog's format.
pub(super) const PREPARATION: &str = "
    CREATE UNLOGGED TABLE IF NOT EXISTS lock_claims (
        holder BIGINT NOT NULL,
        object_id BIGINT NOT NULL,
        ticket BIGINT GENERATED ALWAYS AS IDENTITY,
        node_id BIGINT NOT NULL,
        details TEXT NOT NULL,
        since BIGINT NOT NULL,
        is_wanted BIGINT NOT NULL DEFAULT 0,
        PRIMARY KEY (holder, object_id)
    );
    DELETE FROM lock_claims WHERE node_id NOT IN (SELECT id FROM nodes WHERE gone_at IS NULL)";

/// A holder, which no other node may use, and an object.
type Key = (i64, ObjectId);

pub struct LockClaim {
    pub holder: i64,
    pub object: ObjectId,
    /// As they were given.
    pub details: String,
    /// `None` while it waits.
    pub acquired_at: Option<Timestamp>,
    /// Whether it has kept another from the lock.
    pub is_wanted: bool,
}

/// A claim that has to wait.
pub struct Queued {
    /// Hears when the lock is granted, and is closed if the claim ends first.
    pub granted: oneshot::Receiver<()>,
    /// The claims that were made before it, on any object.
    pub earlier: Vec<LockClaim>,
}

/// This node's claims. Only [`claim`](Self::claim) and [`claims`](Self::claims) block.
pub struct LockQueues {
    shared: Arc<Shared>,
    stir: Sender<()>,
}

struct Shared {
    node: Arc<Node>,
    /// Held from a look at the queues until `own` agrees with it.
    connection: Mutex<Option<Connection>>,
    own: Mutex<Own>,
}

#[derive(Default)]
struct Own {
    claims: HashMap<Key, Standing>,
    /// Those that the catalog may still have.
    ended: Vec<Key>,
}

enum Standing {
    Asked,
    Waiting { behind: i64, grant: oneshot::Sender<()> },
    Held,
}

impl Store {
    /// `None` unless the catalog is in PostgreSQL. A node must have only one.
    pub fn open_lock_queues(&self) -> Result<Option<LockQueues>> {
        let Some(node) = self.node.clone() else { return Ok(None) };
        let shared = Arc::new(Shared { node, connection: Mutex::default(), own: Mutex::default() });
        let ((stir, stirred), keeper) = (crossbeam_channel::bounded(1), Arc::clone(&shared));
        let thread =
            std::thread::Builder::new().name("locks".to_owned()).spawn(move || keeper.keep(&stirred));
        thread.map(|_| Some(LockQueues { shared, stir })).map_err(|error| Error::io("keep locks", error))
    }
}

impl LockQueues {
    pub fn is_held(&self, holder: i64, object: ObjectId) -> bool {
        matches!(self.shared.own.lock().claims.get(&(holder, object)), Some(Standing::Held))
    }

    /// `None` if the lock is granted at once.
    pub fn claim(&self, holder: i64, object: ObjectId, details: &str) -> Result<Option<Queued>> {
        let (Shared { node, own, .. }, key) = (&*self.shared, (holder, object));
        let claimed = self.shared.with_catalog(|catalog| {
            own.lock().claims.entry(key).or_insert(Standing::Asked);
            // Under that lock, tickets become visible in their order.
            catalog.send(
                "INSERT INTO lock_claims (holder, object_id, node_id, details, since)
                 SELECT ?1, ?2, ?3, ?4, ?5 FROM pg_advisory_xact_lock(?6) ON CONFLICT DO NOTHING",
                &[&holder, &object, &node.id, &details, &Timestamp::now(), &node.address.lock_key("claims")],
            )?;
            let mut earlier = claims(catalog)?;
            earlier.truncate(earlier.iter().take_while(|claim| claim.key() != key).count());
            let (standing, queued) = match earlier.iter().find(|claim| claim.object == object) {
                None => (Standing::Held, None),
                Some(&LockClaim { holder: behind, .. }) => {
                    let sql = "UPDATE lock_claims SET is_wanted = 1 WHERE holder = ?1 AND object_id = ?2";
                    catalog.execute(sql, &[&behind, &object])?;
                    let (grant, granted) = oneshot::channel();
                    (Standing::Waiting { behind, grant }, Some(Queued { granted, earlier }))
                }
            };
            own.lock().claims.entry(key).and_modify(|asked| *asked = standing);
            Ok(queued)
        });
        match &claimed {
            Ok(None) => {}
            Ok(Some(_)) => _ = self.stir.try_send(()),
            Err(_) => self.end(|other, standing| *other == key && !matches!(standing, Standing::Held)),
        }
        claimed
    }

    /// Those of all nodes, in the order in which they were made.
    pub fn claims(&self) -> Result<Vec<LockClaim>> {
        self.shared.with_catalog(claims)
    }

    /// Ends a claim unless it has been granted, and gives the holder that it waited for.
    pub fn withdraw(&self, holder: i64, object: ObjectId) -> Option<i64> {
        let mut awaited = None;
        self.end(|key, standing| match standing {
            Standing::Waiting { behind, .. } if *key == (holder, object) => {
                awaited = Some(*behind);
                true
            }
            _ => false,
        });
        awaited
    }

    /// Ends all claims of a holder. The other nodes learn of it a moment later.
    pub fn release(&self, holder: i64) {
        self.end(|key, _| key.0 == holder);
    }

    fn end(&self, mut ends: impl FnMut(&Key, &Standing) -> bool) {
        let Own { claims, ended } = &mut *self.shared.own.lock();
        ended.extend(claims.extract_if(|key, standing| ends(key, standing)).map(|(key, _)| key));
        if !ended.is_empty() {
            _ = self.stir.try_send(());
        }
    }
}

impl LockClaim {
    fn key(&self) -> Key {
        (self.holder, self.object)
    }
}

impl Shared {
    /// Deletes the claims that have ended, and then does `work`, which may be repeated.
    fn with_catalog<T>(&self, mut work: impl FnMut(&Connection) -> Result<T>) -> Result<T> {
        let mut kept = self.connection.lock();
        loop {
            // One that was kept may have been cut long ago.
            let is_new = kept.is_none();
            let connect = || Connection::connect(&self.node.address, Purpose::Locks);
            let catalog = kept.take().map_or_else(connect, Ok)?;
            match self.delete_ended(&catalog).and_then(|()| work(&catalog)) {
                Ok(value) => {
                    *kept = Some(catalog);
                    return Ok(value);
                }
                Err(error) if is_new => return Err(error),
                Err(_) => {}
            }
        }
    }

    fn delete_ended(&self, catalog: &Connection) -> Result<()> {
        let ended = self.own.lock().ended.clone();
        for (holder, object) in &ended {
            catalog
                .send("DELETE FROM lock_claims WHERE holder = ?1 AND object_id = ?2", &[holder, object])?;
        }
        catalog.settle().map(|()| _ = self.own.lock().ended.drain(..ended.len()))
    }

    /// Passes on releases and grants, until the queues are dropped.
    fn keep(&self, stirred: &Receiver<()>) {
        let mut pause = Duration::MAX;
        loop {
            pause = match stirred.recv_timeout(pause) {
                Ok(()) => POLL_MIN,
                Err(RecvTimeoutError::Timeout) => POLL_MAX.min(pause * 2),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            // The heartbeat reports a catalog that is out of reach.
            if self.with_catalog(|catalog| self.grant(catalog)) == Ok(false) {
                pause = Duration::MAX;
            }
        }
    }

    /// Grants the claims that have nothing ahead of them any longer. Says whether others still wait.
    fn grant(&self, catalog: &Connection) -> Result<bool> {
        let is_waiting = |standing: &Standing| matches!(standing, Standing::Waiting { .. });
        if !self.own.lock().claims.values().any(is_waiting) {
            return Ok(false);
        }
        let (all, mut granted) = (claims(catalog)?, Vec::new());
        for (key, standing) in &mut self.own.lock().claims {
            let Standing::Waiting { behind, .. } = standing else { continue };
            // A claim that PostgreSQL has forgotten waits until the lock is free.
            match all.iter().find(|claim| claim.object == key.1).filter(|first| first.holder != key.0) {
                Some(first) => *behind = first.holder,
                None => {
                    if let Standing::Waiting { grant, .. } = std::mem::replace(standing, Standing::Held) {
                        _ = grant.send(());
                    }
                    granted.push(*key);
                }
            }
        }
        for key @ (holder, object) in &granted {
            let is_wanted = all.iter().any(|claim| claim.object == *object && claim.key() != *key);
            let sql =
                "UPDATE lock_claims SET since = ?3, is_wanted = ?4 WHERE holder = ?1 AND object_id = ?2";
            catalog.execute(sql, &[holder, object, &Timestamp::now(), &is_wanted])?;
        }
        Ok(self.own.lock().claims.values().any(is_waiting))
    }
}

fn claims(catalog: &Connection) -> Result<Vec<LockClaim>> {
    let sql = "SELECT holder, object_id, details, is_wanted,
                 CASE WHEN ticket = MIN(ticket) OVER (PARTITION BY object_id) THEN since END
               FROM lock_claims JOIN nodes ON nodes.id = node_id WHERE gone_at IS NULL ORDER BY ticket";
    catalog.query_rows(sql, &[], |row| {
        let (holder, object, details) = (row.get(0)?, row.get(1)?, row.get(2)?);
        Ok(LockClaim { holder, object, details, is_wanted: row.get(3)?, acquired_at: row.get(4)? })
    })
}
