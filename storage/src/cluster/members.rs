//! The catalog's list of nodes, and what each holds.

use jiff::{SignedDuration, Timestamp};
use moulin_types::{Error, Result};

use super::{NODES_MAX, Node};
use crate::catalog::news::Topic;
use crate::catalog::sql::Connection;
use crate::{Store, Transaction};

const REMEMBERED_FOR: SignedDuration = SignedDuration::from_hours(24);

pub(super) struct Member {
    pub id: u64,
    pub slot: u64,
    pub home: String,
    pub run: String,
    pub beats: u64,
    pub oldest_pin: u64,
}

impl Connection {
    /// The nodes that have not left or been evicted, by id.
    pub(super) fn members(&self) -> Result<Vec<Member>> {
        let sql = "SELECT id, slot, home, run, beats, oldest_pin FROM nodes JOIN heartbeats ON node_id = id \
                   WHERE gone_at IS NULL ORDER BY id";
        self.query_rows(sql, &[], |row| {
            let (id, slot, home, run) = (row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?);
            Ok(Member { id, slot, home, run, beats: row.get(4)?, oldest_pin: row.get(5)? })
        })
    }

    /// Ends the node's transactions, one of which may hold the write lock.
    pub(super) fn disconnect(&self, member: &Member) -> Result<()> {
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
                   WHERE split_part(application_name, ' ', 2) = ?1";
        self.execute(sql, &[&member.run]).map(drop)
    }

    /// Needs the write lock.
    fn evict(&self, node: u64) -> Result<()> {
        let now = Timestamp::now();
        self.send("UPDATE nodes SET gone_at = ?2 WHERE id = ?1 AND gone_at IS NULL", &[&node, &now])?;
        self.send("DELETE FROM nodes WHERE gone_at < ?1", &[&(now - REMEMBERED_FOR)])?;
        self.send("DELETE FROM heartbeats WHERE node_id NOT IN (SELECT id FROM nodes)", &[])?;
        self.send(
            "DELETE FROM leases WHERE id IN (SELECT lease_id FROM lease_holders WHERE node_id = ?1)",
            &[&node],
        )?;
        self.send("DELETE FROM lease_holders WHERE node_id = ?1", &[&node])?;
        self.send("DELETE FROM run_holders WHERE node_id = ?1", &[&node])
    }

    /// Evicts the other nodes that have no connection, and counts the rest. Needs the write lock.
    pub(super) fn evict_absent(&self, own: Option<u64>) -> Result<usize> {
        let sql = "SELECT 1 FROM pg_stat_activity WHERE split_part(application_name, ' ', 2) = ?1";
        let mut present = 0;
        for member in self.members()?.iter().filter(|member| Some(member.id) != own) {
            match self.query_opt(sql, &[&member.run], |_| Ok(()))? {
                Some(()) => present += 1,
                None => self.evict(member.id)?,
            }
        }
        Ok(present)
    }

    /// Needs the write lock. `doing` starts the refusal.
    pub(super) fn require_alone(&self, own: Option<u64>, doing: &str) -> Result<()> {
        match self.evict_absent(own)? {
            0 => Ok(()),
            others => {
                let message =
                    format!("{doing} needs the other nodes to be stopped. Still running: {others}.");
                Err(Error::refusal(message))
            }
        }
    }
}

impl Transaction<'_> {
    /// From this commit on, the node can commit nothing, and what it held is free.
    pub(super) fn evict(&self, node: u64) -> Result<()> {
        self.connection()?.evict(node)?;
        self.note(Topic::Anything);
        self.drop_abandoned_temporaries(None)
    }

    /// Drops the temporary objects of sessions that are on no node, or that were on one before it started.
    pub(crate) fn drop_abandoned_temporaries(&self, starting: Option<u64>) -> Result<()> {
        let members = self.connection.members()?;
        let is_held = |slot| members.iter().any(|member| member.slot == slot && Some(member.id) != starting);
        let sql = "SELECT DISTINCT session_key FROM objects WHERE session_key > 0";
        for session in self.query_rows(sql, &[], |row| row.get::<u64>(0))? {
            if !is_held(session % NODES_MAX) {
                self.drop_temporary_objects(Some(crate::SessionKey::of(session)))?;
            }
        }
        Ok(())
    }

    /// Gives the node a new lease on files, and returns the leases of the others.
    pub(crate) fn hold_lease(&self, node: &Node, lease: u64) -> Result<Vec<u64>> {
        self.send("DELETE FROM lease_holders WHERE lease_id NOT IN (SELECT id FROM leases)", &[])?;
        self.send("INSERT INTO lease_holders (lease_id, node_id) VALUES (?1, ?2)", &[&lease, &node.id])?;
        self.query_rows("SELECT lease_id FROM lease_holders WHERE node_id <> ?1", &[&node.id], |row| {
            row.get(0)
        })
    }
}

impl Store {
    /// A version that every holder of a pin, on any node, has seen. `committed` is visible by now.
    pub(crate) fn oldest_pin(&self, committed: u64) -> Result<u64> {
        let own = self.pins.oldest(committed);
        let Some(node) = &self.node else { return Ok(own) };
        let others =
            self.read(|reader| reader.connection.members())?.into_iter().filter(|other| other.id != node.id);
        Ok(others.map(|other| other.oldest_pin).fold(own, u64::min))
    }
}
