//! The load path against a real store, with its races played out step by step.

mod accounting;

use std::fs;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::thread;

use futures::TryStreamExt;
use moulin_engine::{ADMIN_USER, Body, Engine, Request, Session, SessionStart, StatementContext};
use moulin_storage::ledger::{LoadStatus, PipeKey};
use moulin_types::{ObjectName, Value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::Ingest;

struct Rig {
    session: Arc<Session>,
    ingest: Arc<Ingest>,
    engine: Arc<Engine>,
    inbox: PathBuf,
    /// Those of the COPY that loads are prepared with.
    options: &'static str,
    runtime: tokio::runtime::Runtime,
    _dir: tempfile::TempDir,
}

fn pipe() -> Origin {
    Origin::Pipe(PipeRef { key: PipeKey(1), name: ObjectName::bare("P") })
}

impl Rig {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let inbox = dir.path().join("inbox");
        fs::create_dir(&inbox).unwrap();
        let (data_dir, allow_dirs) = (dir.path().join("data"), vec![inbox.clone()]);
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let engine =
            Engine::open(Arc::new(Settings { data_dir, allow_dirs, threads: 3, ..Settings::default() }))
                .unwrap();
        let ingest = runtime.block_on(async { Ingest::start(engine.clone()) }).unwrap();
        let session = engine.session(ADMIN_USER, SessionStart::default()).unwrap();
        let rig =
            Self { session, ingest, engine, inbox, options: "ON_ERROR = SKIP_FILE", runtime, _dir: dir };
        rig.sql("CREATE DATABASE d");
        rig.sql("CREATE TABLE t (id INT, pad VARCHAR)");
        let format = "FILE_FORMAT = (ERROR_ON_COLUMN_COUNT_MISMATCH = FALSE)";
        rig.sql(&format!("CREATE STAGE s URL = 'file://{}/' {format}", rig.inbox.display()));
        rig
    }

    /// The first column of the result.
    fn sql(&self, text: &str) -> Vec<Value> {
        self.runtime.block_on(async {
            let outcome =
                self.session.execute(&moulin_sql::parse(text).unwrap()[0], Request::default()).await;
            let Body::Rows { columns, stream } = outcome.unwrap().body else { panic!("{text} gave no rows") };
            let (sql_type, batches) = (columns[0].sql_type, stream.try_collect::<Vec<_>>().await.unwrap());
            let values = batches.iter().flat_map(|batch| {
                (0..batch.num_rows()).map(move |row| Value::at(sql_type, batch.column(0), row))
            });
            values.collect()
        })
    }

    fn ids(&self) -> Vec<i128> {
        let number = |value| if let Value::Number(id) = value { id } else { panic!("{value:?} is no id") };
        self.sql("SELECT id FROM t ORDER BY id").into_iter().map(number).collect()
    }

    fn append(&self, key: &str, text: &str) {
        let file = fs::File::options().create(true).append(true).open(self.inbox.join(key));
        file.unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn context(&self) -> StatementContext {
        self.engine.background_context("D", "PUBLIC", "ACCOUNTADMIN")
    }

    fn plan(&self, origin: Origin) -> LoadPlan {
        let copy = moulin_sql::parse_copy(&format!("COPY INTO t FROM @s {}", self.options)).unwrap();
        LoadPlan::compile(&self.context(), self.ingest.stages(), &copy, origin).unwrap()
    }

    fn try_prepare(&self, origin: Origin, keys: &[&str], cancel: &CancellationToken) -> Result<PreparedLoad> {
        let plan = self.plan(origin);
        let files = keys.iter().map(|&key| LoadFile {
            key: key.into(),
            version: None,
            named: false,
            received_at: None,
        });
        self.ingest.loader.load(&plan, files.collect(), cancel)
    }

    fn prepare(&self, origin: Origin, keys: &[&str]) -> PreparedLoad {
        self.try_prepare(origin, keys, &CancellationToken::new()).unwrap()
    }

    /// `None` if the load was stale.
    fn commit(&self, prepared: PreparedLoad) -> Option<Vec<FileOutcome>> {
        match self.engine.store().commit(|tx| prepared.apply(tx)).wait().unwrap() {
            Applied::Done(reports) => Some(reports.into_iter().map(|report| report.outcome).collect()),
            Applied::Stale => None,
        }
    }

    /// The file's new history entry, or `None` if it is unchanged.
    fn load(&self, origin: Origin, key: &str) -> Option<LoadRecord> {
        match self.commit(self.prepare(origin, &[key])).unwrap().remove(0) {
            FileOutcome::Recorded(record) => Some(*record),
            FileOutcome::Unchanged => None,
            other => panic!("{key} gave {other:?}"),
        }
    }

    /// Prepares a load of `big`, 20,000 records with id 1, and runs `meanwhile` when most of it has been read.
    fn interrupt_big_load(
        &self,
        origin: Origin,
        meanwhile: impl FnOnce(&CancellationToken),
    ) -> Result<PreparedLoad> {
        self.append("big", &format!("1,{}\n", "p".repeat(1197)).repeat(20_000));
        let (crew, cancel) = (&self.ingest.loader.crew, CancellationToken::new());
        let permits: Vec<_> = (0..crew::BULK_LOADS_MAX).map(|_| crew.bulk_permit(&cancel).unwrap()).collect();
        thread::scope(|scope| {
            let load = scope.spawn(|| self.try_prepare(origin, &["big"], &cancel));
            while !crew.has_waiting_load() && !load.is_finished() {
                thread::sleep(std::time::Duration::from_millis(5));
            }
            meanwhile(&cancel);
            drop(permits);
            load.join().unwrap()
        })
    }

    /// Gives the first and last records of `big` the id 2.
    fn rewrite_big(&self) {
        let file = fs::File::options().write(true).open(self.inbox.join("big")).unwrap();
        [0, 1200 * 19_999].into_iter().for_each(|offset| file.write_all_at(b"2", offset).unwrap());
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.runtime.block_on(self.ingest.shutdown());
    }
}

#[test]
fn of_two_loads_that_race_for_a_grown_file_one_commits() {
    let rig = Rig::new();
    rig.append("a", "1\n");
    rig.load(pipe(), "a");
    rig.append("a", "2\n");
    let (by_copy, by_pipe) = (rig.prepare(Origin::Copy, &["a"]), rig.prepare(pipe(), &["a"]));
    assert!(rig.commit(by_copy).is_some());
    assert!(rig.commit(by_pipe).is_none());
    assert_eq!(rig.load(pipe(), "a"), None);
    assert_eq!(rig.ids(), [1, 2]);
}

#[test]
fn a_file_renamed_between_two_racing_loads_commits_once() {
    let rig = Rig::new();
    rig.append("a", "1\n");
    let before = rig.prepare(Origin::Copy, &["a"]);
    fs::rename(rig.inbox.join("a"), rig.inbox.join("b")).unwrap();
    rig.load(pipe(), "b");
    assert!(rig.commit(before).is_none());
    assert_eq!(rig.ids(), [1]);
}

#[test]
fn a_truncate_makes_stale_only_the_loads_that_relied_on_the_ledger() {
    let rig = Rig::new();
    ["old", "new", "other"].into_iter().zip(1..).for_each(|(key, id)| rig.append(key, &format!("{id}\n")));
    rig.load(Origin::Copy, "old");
    let (skipping, fresh) =
        (rig.prepare(Origin::Copy, &["old", "other"]), rig.prepare(Origin::Copy, &["new"]));
    rig.sql("TRUNCATE TABLE t");
    assert!(rig.commit(skipping).is_none());
    assert!(rig.commit(fresh).is_some());
    assert_eq!(rig.ids(), [2]);
}

#[test]
fn a_pipe_loads_nothing_again_into_an_emptied_table_but_copy_does() {
    for emptying in ["TRUNCATE TABLE t", "CREATE OR REPLACE TABLE t (id INT, pad VARCHAR)"] {
        let rig = Rig::new();
        rig.append("a", "1\n");
        rig.load(pipe(), "a");
        rig.sql(emptying);
        fs::rename(rig.inbox.join("a"), rig.inbox.join("b")).unwrap();
        assert_eq!(rig.load(pipe(), "b"), None);
        rig.load(Origin::Copy, "b");
        assert_eq!(rig.ids(), [1]);
    }
}

#[test]
fn a_pipe_reports_a_changed_file_once_and_copy_loads_it() {
    let rig = Rig::new();
    rig.append("a", "1\n");
    rig.load(pipe(), "a");
    fs::write(rig.inbox.join("a"), "2\n3\n").unwrap();
    let refused = rig.load(pipe(), "a").unwrap();
    assert_eq!(refused.status, LoadStatus::LoadFailed);
    assert!(refused.first_error.unwrap().message.contains("has since changed"));
    assert_eq!(rig.load(pipe(), "a"), None);
    rig.load(Origin::Copy, "a");
    rig.append("a", "4\n");
    rig.load(pipe(), "a");
    assert_eq!(rig.ids(), [1, 2, 3, 4]);
}

#[test]
fn a_pipe_tries_a_failed_file_again_only_once_it_or_the_table_is_different() {
    let rig = Rig::new();
    rig.append("a", "x\n");
    assert_eq!(rig.load(pipe(), "a").unwrap().status, LoadStatus::LoadFailed);
    assert_eq!(rig.load(pipe(), "a"), None);
    fs::write(rig.inbox.join("a"), "y\n").unwrap();
    assert_eq!(rig.load(pipe(), "a").unwrap().status, LoadStatus::LoadFailed);
    rig.sql("CREATE OR REPLACE TABLE t (id VARCHAR)");
    assert_eq!(rig.load(pipe(), "a").unwrap().status, LoadStatus::Loaded);
}

#[test]
fn small_files_share_a_partition_in_which_each_owns_its_row_ids() {
    let rig = Rig::new();
    [("a", "1\n2\n"), ("b", "3\nx\n"), ("c", "4\n5\n6\n")]
        .into_iter()
        .for_each(|(key, text)| rig.append(key, text));
    let prepared = rig.prepare(Origin::Copy, &["a", "b", "c"]);
    let table = prepared.table;
    let row_ids = rig.commit(prepared).unwrap().into_iter().map(|outcome| match outcome {
        FileOutcome::Recorded(record) => record.row_ids,
        other => panic!("{other:?}"),
    });
    assert_eq!(row_ids.collect::<Vec<_>>(), [0..2, 0..0, 2..5]);
    assert_eq!(rig.engine.store().read(|reader| reader.snapshot(table)).unwrap().partitions.len(), 1);
}

#[test]
fn copy_reads_a_file_again_that_was_rewritten_under_it() {
    let rig = Rig::new();
    rig.commit(rig.interrupt_big_load(Origin::Copy, |_| rig.rewrite_big()).unwrap());
    assert_eq!(rig.sql("SELECT SUM(id) FROM t"), [Value::Number(20_002)]);
}

#[test]
fn a_pipe_puts_off_a_file_that_was_cut_short_under_it() {
    let rig = Rig::new();
    let prepared = rig.interrupt_big_load(pipe(), |_| fs::write(rig.inbox.join("big"), "7\n").unwrap());
    assert!(matches!(&rig.commit(prepared.unwrap()).unwrap()[..], [FileOutcome::Deferred(_)]));
    rig.load(pipe(), "big");
    assert_eq!(rig.ids(), [7]);
}

#[test]
fn lines_appended_during_a_load_are_left_to_the_next() {
    let rig = Rig::new();
    rig.commit(rig.interrupt_big_load(pipe(), |_| rig.append("big", "5\n")).unwrap());
    assert_eq!(rig.load(pipe(), "big").unwrap().row_ids, 20_000..20_001);
}

#[test]
fn a_small_load_passes_a_big_one_which_stops_when_cancelled() {
    let rig = Rig::new();
    rig.append("small", "9\n");
    let big = rig.interrupt_big_load(Origin::Copy, |cancel| {
        rig.load(pipe(), "small");
        cancel.cancel();
    });
    assert_eq!(big.err(), Some(Error::cancelled()));
    assert_eq!(rig.ids(), [9]);
}

#[derive(Clone, Debug)]
enum Step {
    Append(usize),
    Rename(usize),
    Prepare { by_pipe: bool },
    Commit(prop::sample::Index),
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 10,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_record_loads_once_however_loads_and_writers_interleave(steps in prop::collection::vec(prop_oneof![
        (0..2usize).prop_map(Step::Append),
        (0..2usize).prop_map(Step::Rename),
        any::<bool>().prop_map(|by_pipe| Step::Prepare { by_pipe }),
        any::<prop::sample::Index>().prop_map(Step::Commit),
    ], 60)) {
        let rig = Rig::new();
        let mut keys = ["a".to_owned(), "b".to_owned()];
        keys.iter().for_each(|key| rig.append(key, ""));
        let (mut written, mut prepared) = (Vec::new(), Vec::new());
        for (id, step) in (0..).zip(steps) {
            match step {
                Step::Append(file) => {
                    rig.append(&keys[file], &format!("{id}\n"));
                    written.push(id);
                }
                Step::Rename(file) => {
                    let old = std::mem::replace(&mut keys[file], format!("renamed{id}"));
                    fs::rename(rig.inbox.join(old), rig.inbox.join(&keys[file])).unwrap();
                }
                Step::Prepare { by_pipe } => {
                    prepared.push(rig.prepare(if by_pipe { pipe() } else { Origin::Copy }, &[&keys[0], &keys[1]]));
                }
                Step::Commit(which) if !prepared.is_empty() => drop(rig.commit(prepared.remove(which.index(prepared.len())))),
                Step::Commit(_) => {}
            }
        }
        rig.commit(rig.prepare(pipe(), &[&keys[0], &keys[1]]));
        prepared.into_iter().for_each(|late| drop(rig.commit(late)));
        prop_assert_eq!(rig.ids(), written);
    }
}
