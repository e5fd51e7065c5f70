//! Joining a cluster. Nodes start one at a time, and none while the keys change.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use moulin_types::{Error, Result};
use parking_lot::RwLock;
use tokio::sync::watch;
use uuid::Uuid;

use super::folder::{self};
use super::{NODES_MAX, Node, locks};
use crate::catalog::migrate::{self, STEPS};
use crate::catalog::news::Topic;
use crate::catalog::postgres::{Address, Purpose};
use crate::catalog::sql::Connection;
use crate::encryption::{KeySettings, Keys, SecretKey, Unlocked};
use crate::maintenance::copies::identity;
use crate::store::CATALOG_FILE;
use crate::{Store, durable};

const HOME_FILE: &str = "node-id";
const OLDEST_SERVER: u64 = 140_000;

/// While it is held, no node starts.
pub(crate) struct Gate {
    _holder: Connection,
}

impl Gate {
    /// Waits for its turn. The catalog's schema exists afterwards.
    pub(super) fn enter(address: &Arc<Address>) -> Result<Self> {
        let holder = Connection::connect(address, Purpose::Administration)?;
        holder.execute("SELECT pg_advisory_lock(?1)", &[&address.lock_key("start")])?;
        let setting =
            |name: &str| holder.query_one("SELECT current_setting(?1)", &[&name], |row| row.get::<String>(0));
        if setting("server_version_num")?.parse().is_ok_and(|version: u64| version < OLDEST_SERVER)
            || setting("server_encoding")? != "UTF8"
        {
            return Err(Error::refusal(format!(
                "The catalog {address} needs PostgreSQL 14 or later, and the encoding UTF8."
            )));
        }
        if setting("fsync")? != "on" {
            tracing::warn!("PostgreSQL has fsync off, so a power cut may lose or damage the catalog");
        }
        // Even with IF NOT EXISTS it would take a privilege on the database.
        if holder.query_one("SELECT current_schema() IS NULL", &[], |row| row.get(0))? {
            holder.run(&format!("CREATE SCHEMA \"{}\"", address.schema))?;
        }
        let tables = holder.tables()?;
        if !tables.is_empty() && !tables.iter().any(|table| table == "catalog_format") {
            return Err(Error::refusal(format!(
                "{address} holds other tables. Give the catalog a schema of its own."
            )));
        }
        Ok(Self { _holder: holder })
    }
}

/// A node that is listed, and has yet to commit.
pub(crate) struct Joining {
    pub node: Arc<Node>,
    /// The earlier starts in the same data folder, which are over, as this one has its lock.
    predecessors: Vec<u64>,
    _gate: Gate,
}

/// Opens the catalog, bringing it up to date, and lists this node in it.
pub(crate) fn join(
    address: &Arc<Address>,
    (dir, shared_dir): (&Path, &Path),
    key_settings: &KeySettings,
) -> Result<(Connection, (SecretKey, Arc<Keys>), Joining)> {
    let _gate = Gate::enter(address)?;
    let connection = Connection::connect(address, Purpose::Writer)?;
    let format = migrate::format_version(&connection)?;
    migrate::check_known(format, STEPS)?;
    folder::verify(&connection, shared_dir)?;
    if dir.join(CATALOG_FILE).exists() {
        return Err(Error::refusal(format!(
            "{} has a catalog of its own. Give this node a new data folder.",
            dir.display()
        )));
    }
    let unlocked = Unlocked::find(shared_dir, key_settings, &connection)?;
    let home =
        home(dir).map_err(|cause| Error::io(format_args!("use {}", dir.join(HOME_FILE).display()), cause))?;
    let alone = |doing| under_write_lock(&connection, || connection.require_alone(None, doing));
    let mut predecessors = Vec::new();
    if format > 0 {
        for member in connection.members()?.iter().filter(|member| member.home == home) {
            connection.disconnect(member)?;
            predecessors.push(member.id);
        }
    }
    if format < STEPS.len() as u64 {
        (format > 0).then(|| alone("Upgrading the catalog")).transpose()?;
        migrate::migrate(&connection, STEPS)?;
    }
    connection.run(locks::PREPARATION)?;
    let cluster = folder::settle(&connection, shared_dir)?;
    if unlocked.has_changes(&connection)? {
        alone("A change of the secret key or of encrypt_data")?;
    }
    let keys = unlocked.settle(&connection)?;

    // Not under the write lock, which a frozen node may hold until this one evicts it.
    let slot = free_slot(&connection)?;
    let sql = "WITH node AS (INSERT INTO nodes (slot, home, run) VALUES (?1, ?2, ?3) RETURNING id) \
               INSERT INTO heartbeats (node_id) SELECT id FROM node RETURNING node_id";
    let id = connection.query_one(sql, &[&slot, &home, &address.run], |row| row.get(0))?;
    let members = connection.members()?.into_iter().map(|member| member.id);
    let members = RwLock::new(members.filter(|id| !predecessors.contains(id)).collect());
    let (address, is_evicted) = (Arc::clone(address), watch::Sender::new(false));
    let node = Arc::new(Node { id, slot, address, cluster, members, is_evicted });
    Ok((connection, keys, Joining { node, predecessors, _gate }))
}

impl Joining {
    /// Clears away what earlier starts have left, and tells the other nodes of this one.
    pub(crate) fn settle_in(&self, store: &Store) -> Result<()> {
        let (id, predecessors) = (self.node.id, self.predecessors.clone());
        tracing::info!(node = id, catalog = %self.node.address, "joining the cluster");
        let arrival = store.commit(move |tx| {
            predecessors.into_iter().try_for_each(|earlier| tx.evict(earlier))?;
            tx.note(Topic::Anything);
            tx.drop_abandoned_temporaries(Some(id))
        });
        arrival.wait()
    }
}

impl Store {
    /// Fails unless this is the only node, which it stays for as long as the result is kept. Blocks.
    pub(crate) fn be_alone(&self, doing: &'static str) -> Result<Option<Gate>> {
        let Some(node) = &self.node else { return Ok(None) };
        let (gate, id) = (Gate::enter(&node.address)?, node.id);
        self.commit(move |tx| tx.connection()?.require_alone(Some(id), doing)).wait().map(|()| Some(gate))
    }
}

fn under_write_lock<T>(connection: &Connection, work: impl FnOnce() -> Result<T>) -> Result<T> {
    connection.begin_write()?;
    let value = work()?;
    connection.commit().map(|()| value)
}

fn free_slot(connection: &Connection) -> Result<u64> {
    if connection.members()?.len() as u64 >= NODES_MAX {
        under_write_lock(connection, || connection.evict_absent(None))?;
    }
    let members = connection.members()?;
    let slot = (0..NODES_MAX).find(|slot| members.iter().all(|member| member.slot != *slot));
    slot.map_or_else(|| Err(Error::refusal(format!("A cluster has at most {NODES_MAX} nodes."))), Ok)
}

/// The same at each start in this folder, and in no other, not even a copy.
fn home(dir: &Path) -> std::io::Result<String> {
    let path = dir.join(HOME_FILE);
    if !path.try_exists()? {
        durable::write_file(&path, Uuid::new_v4().to_string().as_bytes())?;
    }
    Ok(format!("{} {}", fs::read_to_string(&path)?, identity(&path)?))
}
