//! Several nodes in one process. They need a PostgreSQL database in `MOULIN_TEST_CATALOG`, which also makes every
//! other test of this crate keep its catalog there: `scripts/with-postgres cargo test -- --include-ignored`.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use moulin_types::Result;
use proptest::prelude::*;
use tempfile::TempDir;

use super::{ClusterSettings, NODES_MAX};
use crate::catalog::tests::{create_table, file_partition, new_object};
use crate::encryption::KeySettings;
use crate::{ObjectId, ObjectKind, Reader, SessionKey, Store, Transaction};

/// The catalog that goes with a folder.
pub(crate) fn settings_for(shared_dir: &Path) -> Option<ClusterSettings> {
    let schema = xxhash_rust::xxh3::xxh3_64(shared_dir.as_os_str().as_bytes());
    let catalog = format!("{}?schema=test_{schema:x}", std::env::var("MOULIN_TEST_CATALOG").ok()?);
    Some(ClusterSettings {
        catalog,
        shared_dir: Some(shared_dir.to_owned()),
        node_timeout: Duration::from_secs(60),
    })
}

struct Cluster {
    dir: TempDir,
    settings: ClusterSettings,
}

impl Cluster {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let settings = settings_for(&dir.path().join("shared")).expect("MOULIN_TEST_CATALOG is set");
        Self { dir, settings }
    }

    fn start(&self, name: &str, keys: &KeySettings) -> Result<Arc<Store>> {
        Store::open_in(&self.dir.path().join(name), Some(&self.settings), None, keys)
    }

    fn node(&self, name: &str) -> Arc<Store> {
        self.start(name, &KeySettings::default()).unwrap()
    }
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn evict(by: &Store, node: &Store) {
    let id = node.node.as_ref().unwrap().id;
    by.commit(move |tx| tx.evict(id)).wait().unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_commits_of_all_nodes_are_in_one_order() {
    let cluster = Cluster::new();
    let nodes = std::thread::scope(|scope| {
        let cluster = &cluster;
        ["a", "b", "c"].map(|name| scope.spawn(move || cluster.node(name))).map(|start| start.join().unwrap())
    });
    let increment = |tx: &Transaction| {
        let count = tx.parameter(ObjectId::ACCOUNT, "N")?.map_or(0, |count| count.parse().unwrap()) + 1;
        tx.set_parameter(ObjectId::ACCOUNT, "N", Some(&count.to_string())).map(|()| (tx.version(), count))
    };
    let mut seen: Vec<(u64, u64)> = std::thread::scope(|scope| {
        let work = |node: &Store| (0..30).map(|_| node.commit(increment).wait().unwrap()).collect::<Vec<_>>();
        let workers = nodes.each_ref().map(|node| scope.spawn(move || work(node)));
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    seen.sort_unstable();
    assert!(seen.iter().map(|(_, count)| *count).eq(1..=90), "{seen:?}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn uncommitted_files_outlast_another_node_s_sweep_but_not_their_own_node() {
    let cluster = Cluster::new();
    let a = cluster.node("a");
    let (table, (kept, _), (lost, lost_path)) = (create_table(&a), file_partition(&a), file_partition(&a));
    let b = cluster.node("b");
    b.renew_lease(String::new()).and_then(|()| b.sweep()).unwrap();
    a.commit(move |tx| tx.append(table, kept)).wait().unwrap();
    assert!(lost_path.exists());

    evict(&b, &a);
    b.sweep().unwrap();
    assert!(!lost_path.exists());
    let refusal = a.commit(move |tx| tx.append(table, lost)).wait().unwrap_err();
    assert_eq!(refusal, futures::executor::block_on(a.eviction()));
    let files = b.read(Reader::file_keys).unwrap();
    assert!(files.len() == 1 && b.files().path(&files[0]).exists());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_pin_holds_on_every_node() {
    let cluster = Cluster::new();
    let (a, b) = (cluster.node("a"), cluster.node("b"));
    let pin = a.pin();
    let version = b.commit(|tx| Ok(tx.version())).wait().unwrap();
    let beats = || b.read(|reader| reader.connection.members()).unwrap()[0].beats;
    let before = beats();
    eventually(|| beats() >= before + 2);
    assert!(b.oldest_pin(version).unwrap() < version);
    drop(pin);
    eventually(|| b.oldest_pin(version).unwrap() >= version);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_silent_node_loses_its_share_its_runs_and_its_temporary_objects() {
    let mut cluster = Cluster::new();
    let a = cluster.node("a");
    assert!(a.take_run(7, ObjectId(1)).unwrap());
    cluster.settings.node_timeout = Duration::from_secs(3);
    let b = cluster.node("b");
    let temporary = |node: &Store| {
        let mut new = new_object(ObjectKind::Table, ObjectId::ACCOUNT, "T");
        new.session = Some(SessionKey::of(NODES_MAX + node.slot().0));
        node.commit(|tx| tx.create_object(new)).wait().unwrap().id
    };
    let (of_a, of_b) = (temporary(&a), temporary(&b));
    let is_there = |id| b.read(|reader| reader.object(id)).unwrap().is_some();
    let root = (1..).map(ObjectId).find(|root| b.share().includes_task(*root)).unwrap();
    assert!(!b.share().is_whole() && !b.take_run(7, root).unwrap());

    drop(a);
    eventually(|| b.share().is_whole());
    assert!(b.take_run(7, root).unwrap() && !is_there(of_a) && is_there(of_b));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_wakes_the_other_nodes() {
    let cluster = Cluster::new();
    let (a, b) = (cluster.node("a"), cluster.node("b"));
    let (table, (rows, _)) = (create_table(&a), file_partition(&a));
    let mut changes = b.row_changes();
    a.commit(move |tx| tx.append(table, rows)).wait().unwrap();
    eventually(|| changes.try_recv().is_ok_and(|tables| tables.contains(&table)));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn keys_change_only_on_a_node_that_is_alone() {
    let cluster = Cluster::new();
    let (a, b) = (cluster.node("a"), cluster.node("b"));
    let encrypting = KeySettings { encrypt_data: Some(true), ..KeySettings::default() };
    for refusal in [a.rotate_key().err(), a.drop_unused_keys().err(), cluster.start("c", &encrypting).err()] {
        assert!(refusal.unwrap().message().contains("needs the other nodes to be stopped"));
    }
    b.leave_cluster().unwrap();
    assert_eq!(a.rotate_key(), Ok(2));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_folder_and_a_catalog_go_only_with_each_other() {
    let (cluster, other) = (Cluster::new(), Cluster::new());
    let (a, _) = (cluster.node("a"), other.node("a"));
    let refusal = |dir: &Path, settings: Option<ClusterSettings>| {
        Store::open_in(dir, settings.as_ref(), None, &KeySettings::default()).err().unwrap().to_string()
    };
    let (b, own) = (cluster.dir.path().join("b"), || cluster.settings.clone());
    for shared_dir in [None, other.settings.shared_dir.clone()] {
        assert!(refusal(&b, Some(ClusterSettings { shared_dir, ..own() })).contains("is not the folder"));
    }
    let empty = ClusterSettings { catalog: Cluster::new().settings.catalog, ..own() };
    assert!(refusal(&b, Some(empty)).contains("belongs to another catalog"));
    assert!(refusal(a.shared_dir(), None).contains("is in PostgreSQL"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_failed_statement_fails_its_change_alone_even_if_nobody_waits_for_it() {
    let cluster = Cluster::new();
    let node = cluster.node("a");
    let insert = |id: i64| move |tx: &Transaction| tx.send("INSERT INTO managed_schemas VALUES (?1)", &[&id]);
    let commits = [1, 1, 2].map(|id| node.commit(insert(id)).into_future());
    let results = futures::executor::block_on(futures::future::join_all(commits));
    assert_eq!(results.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);
    assert!(node.read(|reader| reader.has_managed_access(ObjectId(2))).unwrap());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn text_and_sums_come_back_as_rust_has_them() {
    let cluster = Cluster::new();
    let node = cluster.node("a");
    let config = ProptestConfig {
        cases: 32,
        rng_seed: proptest::test_runner::RngSeed::Fixed(5),
        ..Default::default()
    };
    let numbers = (any::<i64>(), 0..19_u32)
        .prop_map(|(number, zeros)| number / 64 / 10_i64.pow(zeros) * 10_i64.pow(zeros));
    proptest!(config, |(rows in prop::collection::btree_map("[\\x00-\\x02aB_é]{0,4}", numbers, 1..40))| {
        let given = rows.clone();
        let stored = node.commit(move |tx| {
            tx.execute("DELETE FROM garbage_files", &[])?;
            let sql = "INSERT INTO garbage_files (file_key, byte_count) VALUES (?1, ?2)";
            given.iter().rev().try_for_each(|(text, number)| tx.send(sql, &[text, number]))?;
            let sql = "SELECT file_key, SUM(byte_count) FROM garbage_files GROUP BY 1 ORDER BY 1";
            tx.query_some(sql, &[], u64::MAX, |row| Ok(Some((row.get::<String>(0)?, row.get::<i64>(1)?))))
        });
        prop_assert_eq!(stored.wait().unwrap(), Vec::from_iter(rows));
    });
}
