//! The catalog through a real data folder.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use futures::FutureExt;
use futures::executor::block_on;
use futures::future::join_all;
use moulin_types::{Error, ErrorCode, Result, SqlType};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::migrate::{format_version, migrate};
use super::sql::Connection;
use crate::partition::{NewPartition, PartitionData, PartitionWriter};
use crate::{Column, NewObject, Object, ObjectId, ObjectKind, Store, TableSchema, Transaction};

/// More rows than fit in an inline partition.
const FILE_ROWS: u64 = 20_000;

type Change = Box<dyn FnOnce(&Transaction) -> Result<u64> + Send>;

fn open() -> (TempDir, Arc<Store>) {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    (dir, store)
}

fn embedded(dir: &Path) -> Result<Arc<Store>> {
    Store::open_in(dir, None, None, &Default::default())
}

fn open_embedded() -> (TempDir, Arc<Store>) {
    let dir = tempfile::tempdir().unwrap();
    let store = embedded(dir.path()).unwrap();
    (dir, store)
}

pub(crate) fn schema() -> TableSchema {
    TableSchema { columns: vec![Column::new(1, "N", SqlType::INTEGER)] }
}

pub(crate) fn new_object(kind: ObjectKind, parent: ObjectId, name: &str) -> NewObject {
    NewObject::new(kind, parent, name, "OWNER", &schema()).unwrap()
}

fn create(store: &Store, kind: ObjectKind, parent: ObjectId, name: &str) -> Object {
    let new = new_object(kind, parent, name);
    store.commit(|tx| tx.replace_object(new)).wait().unwrap()
}

pub(crate) fn create_table(store: &Store) -> ObjectId {
    create(store, ObjectKind::Table, ObjectId::ACCOUNT, "T").id
}

fn partitions(store: &Store, rows: u64) -> Vec<NewPartition> {
    let scattered = (0..rows).map(|row| row.wrapping_mul(0x9e37_79b9_7f4a_7c15).cast_signed() >> 8);
    let column: ArrayRef = Arc::new(Int64Array::from_iter_values(scattered));
    let mut writer = PartitionWriter::new(store.files().clone(), &schema());
    writer.write(&RecordBatch::try_from_iter([("N", column)]).unwrap()).unwrap();
    writer.finish().unwrap()
}

pub(crate) fn file_partition(store: &Store) -> (Vec<NewPartition>, PathBuf) {
    let partitions = partitions(store, FILE_ROWS);
    let PartitionData::File(key) = &partitions[0].data else { panic!("expected a file") };
    let path = store.files().path(key);
    (partitions, path)
}

fn database_names(store: &Store) -> Vec<String> {
    let databases = store.read(|reader| reader.list_all(ObjectKind::Database)).unwrap();
    databases.into_iter().map(|database| database.name).collect()
}

fn create_database(name: String, then: fn(&Transaction) -> Result<()>) -> Change {
    Box::new(move |tx| {
        tx.create_object(new_object(ObjectKind::Database, ObjectId::ACCOUNT, &name))?;
        then(tx).map(|()| tx.version())
    })
}

/// Submits the changes while the commit thread is busy, so that they wait together.
fn commit_together(store: &Store, changes: Vec<Change>) -> Vec<Result<u64>> {
    let ((started, has_started), (release, released)) = (mpsc::channel(), mpsc::channel());
    let blocker = store.commit(move |_| Ok((started.send(()), released.recv())));
    let mut blocker = blocker.into_future();
    assert!((&mut blocker).now_or_never().is_none());
    has_started.recv().unwrap();
    let mut commits: Vec<_> = changes.into_iter().map(|change| store.commit(change).into_future()).collect();
    for commit in &mut commits {
        assert!(commit.now_or_never().is_none());
    }
    release.send(()).unwrap();
    block_on(join_all(commits))
}

#[test]
fn waiting_changes_share_one_commit() {
    let (_dir, store) = open();
    let observer = store.clone();
    let changes: Vec<Change> = vec![
        create_database("A".into(), |_| Ok(())),
        Box::new(move |tx| {
            assert_eq!(tx.list_all(ObjectKind::Database)?.len(), 1, "a change sees those before it");
            Ok(database_names(&observer).len() as u64)
        }),
    ];
    assert_eq!(commit_together(&store, changes)[1], Ok(0), "nobody else sees them before the group ends");
    assert_eq!(database_names(&store), ["A"]);
}

#[test]
fn more_changes_than_the_queue_holds_all_commit() {
    let (_dir, store) = open();
    let changes = (0..700).map(|number| create_database(format!("D{number}"), |_| Ok(()))).collect();
    assert!(commit_together(&store, changes).iter().all(Result::is_ok));
    assert_eq!(database_names(&store).len(), 700);
}

#[test]
fn a_rollback_by_the_database_fails_the_whole_group() {
    let (_dir, store) = open();
    let changes = vec![
        create_database("A".into(), |_| Ok(())),
        create_database("B".into(), |tx| {
            tx.connection()?.rollback()?;
            let _ = tx.create_object(new_object(ObjectKind::Database, ObjectId::ACCOUNT, "STRAY"));
            Ok(())
        }),
        create_database("C".into(), |_| Ok(())),
    ];
    for result in commit_together(&store, changes) {
        assert!(result.unwrap_err().is_transient());
    }
    create(&store, ObjectKind::Database, ObjectId::ACCOUNT, "LATER");
    assert_eq!(database_names(&store), ["LATER"]);
}

#[test]
fn a_failed_change_deletes_its_files() {
    let (_dir, store) = open();
    let (table, (partitions, path)) = (create_table(&store), file_partition(&store));
    let commit = store.commit(move |tx| tx.append(table, partitions).and(Err::<(), _>(Error::cancelled())));
    assert_eq!(commit.wait(), Err(Error::cancelled()));
    assert!(!path.exists());
}

/// Appends a file in a change whose COMMIT fails, here on a deferred constraint.
fn append_with_failing_commit(store: &Store) -> PathBuf {
    let (table, (partitions, path)) = (create_table(store), file_partition(store));
    let commit = store.commit(move |tx| {
        tx.execute("CREATE TABLE trap (id BIGINT REFERENCES objects DEFERRABLE INITIALLY DEFERRED)", &[])?;
        tx.execute("INSERT INTO trap VALUES (-1)", &[])?;
        tx.append(table, partitions)
    });
    assert!(commit.wait().unwrap_err().message().contains("may or may not"));
    path
}

#[test]
fn files_of_a_doubtful_commit_stay_until_its_outcome_is_known() {
    let (dir, store) = open_embedded();
    let path = append_with_failing_commit(&store);
    assert!(path.exists());
    create_table(&store);
    assert!(!path.exists(), "a later commit settles it");

    let path = append_with_failing_commit(&store);
    drop(store);
    assert!(path.exists());
    embedded(dir.path()).unwrap();
    assert!(!path.exists(), "the next start settles it");
}

#[test]
fn the_sweep_spares_every_version() {
    let (dir, store) = open();
    let (table, (committed, committed_path)) = (create_table(&store), file_partition(&store));
    store.commit(move |tx| tx.append(table, committed)).wait().unwrap();
    store.commit(move |tx| tx.truncate(table)).wait().unwrap();
    create_table(&store);
    let (abandoned, abandoned_path) = file_partition(&store);
    abandoned.into_iter().for_each(NewPartition::keep);
    drop(store);
    Store::open(dir.path()).unwrap();
    assert!(committed_path.exists());
    assert!(!abandoned_path.exists());
}

#[test]
fn a_lost_catalog_does_not_empty_the_tables() {
    let (dir, store) = open_embedded();
    let (table, (partitions, path)) = (create_table(&store), file_partition(&store));
    store.commit(move |tx| tx.append(table, partitions)).wait().unwrap();
    drop(store);
    fs::remove_file(dir.path().join("catalog.db")).unwrap();
    for _attempt in 0..2 {
        assert!(embedded(dir.path()).err().unwrap().message().contains("missing or empty"));
    }
    assert!(path.exists());
}

#[test]
fn a_second_server_is_refused_until_the_first_ends() {
    let (dir, store) = open();
    assert!(Store::open(dir.path()).err().unwrap().message().contains("in use by another Moulin server"));
    drop(store);
    Store::open(dir.path()).unwrap();
}

#[test]
fn only_the_owner_can_read_the_data_folder() {
    let parent = tempfile::tempdir().unwrap();
    let store = embedded(&parent.path().join("new/data")).unwrap();
    let mut paths: Vec<_> = fs::read_dir(store.dir()).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(paths.contains(&store.dir().join("catalog.db-wal")));
    paths.extend([store.dir().to_owned(), parent.path().join("new")]);
    for path in paths {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
}

#[test]
fn migrations_run_once_in_order_and_all_or_nothing() {
    let file = tempfile::tempdir().unwrap();
    let path = file.path().join("catalog.db");
    fs::write(&path, "").unwrap();
    let connect = || Connection::open_writer(&path).unwrap();
    let steps = ["CREATE TABLE t (n BIGINT); INSERT INTO t VALUES (1)", "UPDATE t SET n = n * 10", "no SQL"];
    let state = || {
        let connection = connect();
        let number: u64 = connection.query_one("SELECT n FROM t", &[], |row| row.get(0)).unwrap();
        (format_version(&connection).unwrap(), number)
    };

    migrate(&connect(), &steps[..1]).unwrap();
    migrate(&connect(), &steps).unwrap_err();
    assert_eq!(state(), (1, 1));
    for _start in 0..2 {
        migrate(&connect(), &steps[..2]).unwrap();
        assert_eq!(state(), (2, 10));
    }
    let refusal = migrate(&connect(), &steps[..1]).unwrap_err();
    assert!(refusal.message().contains("has format 2"), "{refusal}");
    assert_eq!(state(), (2, 10));
}

#[test]
fn a_reader_keeps_its_version() {
    let (_dir, store) = open();
    let (table, rows) = (create_table(&store), partitions(&store, 3));
    let PartitionData::Inline(written) = rows[0].data.clone() else { panic!("expected inline bytes") };
    store.commit(move |tx| tx.append(table, rows)).wait().unwrap();
    let reader = store.begin_read().unwrap();
    let before = reader.snapshot(table).unwrap();
    store.commit(move |tx| tx.truncate(table)).wait().unwrap();

    let again = reader.snapshot(table).unwrap();
    assert_eq!((again.version, again.partitions.len()), (before.version, 1));
    let after = store.read(|reader| reader.snapshot(table)).unwrap();
    assert_eq!((after.version, after.partitions.len()), (before.version + 1, 0));
    assert_eq!(store.read(|reader| reader.inline_bytes(before.partitions[0].id)).unwrap(), written);
}

#[test]
fn dropping_takes_everything_inside() {
    let (_dir, store) = open();
    let database = create(&store, ObjectKind::Database, ObjectId::ACCOUNT, "D");
    let schema = create(&store, ObjectKind::Schema, database.id, "S");
    let table = create(&store, ObjectKind::Table, schema.id, "t");
    assert_eq!(store.read(|reader| reader.full_name(&table)).unwrap().to_string(), "D.S.\"t\"");

    assert_ne!(create(&store, ObjectKind::Database, ObjectId::ACCOUNT, "D").id, database.id);
    assert_eq!(store.read(|reader| reader.object(table.id)), Ok(None));
    let late_rows = store.commit(move |tx| tx.append(table.id, Vec::new())).wait();
    assert_eq!(late_rows.unwrap_err().code(), ErrorCode::TableNotFound);
    let orphan = new_object(ObjectKind::Stage, schema.id, "X");
    assert_eq!(store.commit(|tx| tx.create_object(orphan)).wait().unwrap_err().code(), ErrorCode::NotFound);
}

#[test]
fn only_object_changes_are_announced() {
    let (_dir, store) = open();
    let mut changes = store.schema_changes();
    let table = create_table(&store);
    assert!(changes.has_changed().unwrap());
    changes.mark_unchanged();
    let rows = partitions(&store, 1);
    store.commit(move |tx| tx.append(table, rows)).wait().unwrap();
    assert!(!changes.has_changed().unwrap());
}

#[derive(Clone, Debug)]
enum Step {
    Append(Vec<u64>),
    FailedAppend,
    Truncate,
    Replace,
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => prop::collection::vec(1..50u64, 0..4).prop_map(Step::Append),
        1 => Just(Step::FailedAppend),
        1 => Just(Step::Truncate),
        1 => Just(Step::Replace),
        1 => Just(Step::Restart),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 16,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_group_keeps_exactly_its_successful_changes(plan in prop::collection::vec((0..8u8, 0..3usize), 1..24)) {
        let (dir, store) = open();
        let endings: [fn(&Transaction) -> Result<()>; 3] =
            [|_| Ok(()), |_| Err(Error::cancelled()), |_| panic!("a broken change")];
        let changes = plan.iter().map(|(name, ending)| create_database(name.to_string(), endings[*ending]));
        let results = commit_together(&store, changes.collect());

        let mut created = HashMap::new();
        for ((name, ending), result) in plan.iter().zip(results) {
            let expected = match (created.contains_key(&name.to_string()), ending) {
                (true, _) => Some(ErrorCode::AlreadyExists),
                (false, 0) => None,
                (false, 1) => Some(ErrorCode::Cancelled),
                (false, _) => Some(ErrorCode::Internal),
            };
            prop_assert_eq!(result.as_ref().err().map(Error::code), expected);
            if let Ok(version) = result {
                prop_assert!(created.values().all(|earlier| *earlier < version));
                created.insert(name.to_string(), version);
            }
        }
        drop(store);
        let mut expected: Vec<_> = created.into_keys().collect();
        expected.sort();
        prop_assert_eq!(database_names(&Store::open(dir.path()).unwrap()), expected);
    }

    #[test]
    fn row_ids_are_consecutive_and_never_reused(steps in prop::collection::vec(step(), 1..20)) {
        let (dir, mut store) = open();
        let mut table = create_table(&store);
        let (mut next_row_id, mut live) = (0, Vec::new());
        for step in steps {
            match step {
                Step::Append(sizes) => {
                    let new = sizes.iter().flat_map(|rows| partitions(&store, *rows)).collect();
                    let commit = store.commit(move |tx| Ok((tx.append(table, new)?, tx.version())));
                    let (row_ids, version) = commit.wait().unwrap();
                    prop_assert_eq!(row_ids, next_row_id..next_row_id + sizes.iter().sum::<u64>());
                    for rows in sizes {
                        live.push((next_row_id, rows, version));
                        next_row_id += rows;
                    }
                }
                Step::FailedAppend => {
                    let new = partitions(&store, 5);
                    let change = move |tx: &Transaction| tx.append(table, new).and(Err::<(), _>(Error::cancelled()));
                    store.commit(change).wait().unwrap_err();
                }
                Step::Truncate => {
                    store.commit(move |tx| tx.truncate(table)).wait().unwrap();
                    live.clear();
                }
                Step::Replace => (table, next_row_id, live) = (create_table(&store), 0, Vec::new()),
                Step::Restart => {
                    drop(store);
                    store = Store::open(dir.path()).unwrap();
                }
            }
            let reader = store.begin_read().unwrap();
            let found = reader.snapshot(table).unwrap().partitions;
            let summary: Vec<_> = found.iter().map(|found| (found.first_row_id, found.rows, found.added_version)).collect();
            prop_assert_eq!(&summary, &live);
            let size = reader.table_size(table).unwrap();
            prop_assert_eq!(size.rows, live.iter().map(|(_, rows, _)| rows).sum::<u64>());
            prop_assert_eq!(size.bytes, found.iter().map(|found| found.bytes).sum::<u64>());
        }
    }
}

#[test]
fn rows_that_were_written_before_a_change_of_columns_must_still_fit() {
    let narrow = Column::new(1, "N", SqlType::Number { precision: 3, scale: 0 });
    let added = Column::new(2, "M", SqlType::INTEGER);
    let required = Column { nullable: false, ..added.clone() };
    let cases = [
        (vec![narrow], false),
        (vec![required.clone()], false),
        (vec![Column { initial: None, ..added.clone() }], false),
        (vec![Column { initial: Some(7_i64.into()), ..required }], true),
        (vec![added], true),
    ];
    let (_dir, store) = open();
    for (columns, fits) in cases {
        // Whichever of the two commits first, the other succeeds only if they agree.
        for alters_first in [true, false] {
            let (table, columns, rows) = (create_table(&store), columns.clone(), partitions(&store, 3));
            let mut changes = [
                store.commit(move |tx| tx.append(table, rows).map(drop)),
                store.commit(move |tx| tx.set_columns(table, &columns)),
            ];
            changes.rotate_left(alters_first.into());
            assert_eq!(changes.map(|change| change.wait().is_ok()), [true, fits]);
        }
    }
}

#[test]
fn an_evolution_commits_only_over_the_columns_that_it_was_planned_for() {
    let (_dir, store) = open();
    let table = create_table(&store);
    let plan = |name: &str| {
        store.read(|reader| reader.plan_evolution(table, &[(name.to_owned(), SqlType::TEXT)], &[])).unwrap()
    };
    let evolve = |evolution| store.commit(move |tx| tx.evolve(&evolution)).wait().unwrap();
    let (first, same, rival, late) = (plan("A"), plan("A"), plan("B"), plan("B"));
    assert_eq!([first, same, rival].map(evolve), [true, true, false]);

    // The columns are as they were, but field id 2 has held other values.
    store.commit(move |tx| tx.set_columns(table, &schema().columns)).wait().unwrap();
    assert!(!evolve(late));
    assert_eq!(plan("B").schema.columns[1].field_id, 3);
}
