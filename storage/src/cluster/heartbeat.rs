//! The thread that keeps a node's membership, hears the other nodes, and evicts those that fall silent.
//!
//! It never waits for the write lock, so no commit can cost a node its membership. Silence is measured on the
//! observer's own clock, and only while the observer is itself in touch with the catalog. So clocks need not agree,
//! and an outage of PostgreSQL evicts nobody.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use moulin_types::{Error, Result};

use super::Node;
use super::commits::topics_in;
use super::members::Member;
use crate::catalog::commit::Errands;
use crate::catalog::news::{Announcer, Topic, Topics};
use crate::catalog::postgres::Purpose;
use crate::catalog::reader::Reader;
use crate::catalog::sql::Connection;
use crate::maintenance::pins::Pins;

const INTERVAL_MAX: Duration = Duration::from_millis(500);
const BEATS_PER_TIMEOUT: u32 = 10;

/// The node beats until this is dropped.
pub(crate) struct Heartbeat {
    _running: Sender<()>,
}

pub(crate) struct Heart {
    pub node: Arc<Node>,
    pub timeout: Duration,
    pub pins: Arc<Pins>,
    pub announcer: Arc<Announcer>,
    pub errands: Errands,
}

/// Each other member's count of beats, and when it was first seen.
type Sightings = HashMap<u64, (u64, Instant)>;

impl Heart {
    pub fn start(self) -> Result<Heartbeat> {
        let (_running, stopped) = crossbeam_channel::bounded(0);
        let thread =
            std::thread::Builder::new().name("heartbeat".to_owned()).spawn(move || self.run(&stopped));
        thread.map(|_| Heartbeat { _running }).map_err(|error| Error::io("start the heartbeat", error))
    }

    fn interval(&self) -> Duration {
        INTERVAL_MAX.min(self.timeout / BEATS_PER_TIMEOUT)
    }

    fn run(&self, stopped: &Receiver<()>) {
        let goes_on = || stopped.try_recv() == Err(TryRecvError::Empty) && !*self.node.is_evicted.borrow();
        let mut is_reported = false;
        while goes_on() {
            let connected = Connection::connect(&self.node.address, Purpose::Heartbeat(self.timeout / 3));
            is_reported &= connected.is_err();
            if let Err(error) =
                connected.and_then(|connection| self.keep_in_touch(&Reader { connection }, &goes_on))
            {
                if goes_on() && !std::mem::replace(&mut is_reported, true) {
                    tracing::warn!(%error, "this node is out of touch with the catalog");
                }
                std::thread::sleep(self.interval());
            }
        }
    }

    fn keep_in_touch(&self, catalog: &Reader, goes_on: &dyn Fn() -> bool) -> Result<()> {
        let session = catalog.connection.session().expect("a node's catalog is in PostgreSQL");
        // Nobody has kept what was notified before this connection listened.
        let sql = "SELECT table_id FROM table_heads UNION SELECT owner_id FROM registry_refreshes";
        let mut topics = Topics::from_iter(catalog.query_rows(sql, &[], |row| row.get(0).map(Topic::Rows))?);
        topics.insert(Topic::Anything);
        let (mut sightings, mut last_beat) = (Sightings::new(), Instant::now());
        while goes_on() {
            if topics.contains(&Topic::Anything) || last_beat.elapsed() >= self.interval() {
                let members = self.beat(catalog)?;
                // Whatever held this node up may have held up the others.
                if std::mem::replace(&mut last_beat, Instant::now()).elapsed() > self.timeout / 2 {
                    sightings.clear();
                }
                self.watch(&catalog.connection, &members, &mut sightings)?;
                let ids: Arc<[u64]> = members.iter().map(|member| member.id).collect();
                if std::mem::replace(&mut *self.node.members.write(), Arc::clone(&ids)) != ids {
                    tracing::info!(node = self.node.id, members = ?ids, "the cluster's nodes have changed");
                    topics.insert(Topic::Anything);
                }
            }
            self.announcer.announce_from_others(&topics);
            let payloads = session.notifications(self.interval().saturating_sub(last_beat.elapsed()))?;
            topics = payloads.iter().flat_map(|payload| topics_in(payload, &self.node)).collect();
        }
        Ok(())
    }

    /// Gives the members. Fails unless this node is among them.
    fn beat(&self, catalog: &Reader) -> Result<Vec<Member>> {
        let oldest_pin = self.pins.oldest(catalog.version()?);
        let sql = "UPDATE heartbeats SET beats = beats + 1, oldest_pin = ?2 WHERE node_id = ?1";
        catalog.connection.execute(sql, &[&self.node.id, &oldest_pin])?;
        let members = catalog.connection.members()?;
        match members.iter().any(|member| member.id == self.node.id) {
            true => Ok(members),
            false => Err(self.node.note_eviction()),
        }
    }

    fn watch(&self, connection: &Connection, members: &[Member], sightings: &mut Sightings) -> Result<()> {
        sightings
            .retain(|id, (beats, _)| members.iter().any(|member| (member.id, member.beats) == (*id, *beats)));
        for member in members {
            let (_, since) = sightings.entry(member.id).or_insert_with(|| (member.beats, Instant::now()));
            if since.elapsed() >= self.timeout {
                let id = member.id;
                tracing::warn!(node = id, "evicting a node that has fallen silent");
                self.errands.run(move |tx| tx.evict(id));
                if let Err(error) = connection.disconnect(member) {
                    tracing::warn!(node = id, %error, "the silent node's connections stay open");
                }
            }
        }
        Ok(())
    }
}
