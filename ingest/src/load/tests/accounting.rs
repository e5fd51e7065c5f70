//! Purges, replays, records and changes of columns, each racing with a load.

use moulin_storage::ledger::{HistoryFilter, HistoryOf};

use super::*;

const BY_NAME: &str = "FILE_FORMAT = (TYPE = JSON) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE";

fn numbers<const N: usize>(numbers: [i128; N]) -> [Value; N] {
    numbers.map(Value::Number)
}

impl Rig {
    /// Commits a load of `a`, and purges it after `meanwhile`. Says whether the file is still there.
    fn survives_purge(&self, meanwhile: impl FnOnce(&mut FileReport)) -> bool {
        let prepared = self.prepare(Origin::Copy, &["a"]);
        let applied = self.engine.store().commit(|tx| prepared.apply(tx)).wait().unwrap();
        let Applied::Done(mut reports) = applied else { panic!("nothing raced with the load") };
        meanwhile(&mut reports[0]);
        purge(&self.plan(Origin::Copy).location().stage, &reports);
        self.inbox.join("a").exists()
    }

    fn load_records(&self, copy: &str, values: &[&str]) -> records::PreparedRecords {
        let plan = TablePlan::for_records(&self.context(), &moulin_sql::parse_copy(copy).unwrap()).unwrap();
        let records = Records {
            source: "topic".to_owned(),
            values: Values::Text(values.iter().map(|value| value.as_bytes()).collect()),
            columns: None,
            positions: (100..).take(values.len()).collect(),
            metadata: None,
            blanks: Vec::new(),
            refused: vec![(99, b"\xff", Error::new(ErrorCode::BadFile, "no frame"))],
        };
        let Origin::Pipe(pipe) = pipe() else { unreachable!() };
        self.ingest.loader.load_records(&plan, &pipe, &[records], &CancellationToken::new()).unwrap()
    }
}

#[test]
fn purge_removes_only_the_version_that_was_loaded() {
    let rig = Rig::new();
    rig.append("a", "1\n");
    assert!(rig.survives_purge(|_| rig.append("a", "2\n")));
    assert!(rig.survives_purge(|_| {
        rig.append("new", "3\n4\n");
        fs::rename(rig.inbox.join("new"), rig.inbox.join("a")).unwrap();
    }));
    assert!(!rig.survives_purge(|_| {}));
    assert_eq!(rig.ids(), [1, 2, 3, 4]);
}

#[test]
fn purge_sees_a_write_that_fell_in_the_same_clock_tick_as_the_loaded_one() {
    let rig = Rig::new();
    rig.append("a", "1\n");
    assert!(rig.survives_purge(|report| {
        let stage = rig.plan(Origin::Copy).location().stage.clone();
        let file = stage.files().open("a").unwrap().unwrap().into();
        report.unsettled =
            content::HashingReader::new(&file, 2, &CancellationToken::new()).content_to(2).ok();
        fs::write(rig.inbox.join("a"), "2\n").unwrap();
        report.version = stage.files().stat("a").unwrap();
    }));
}

#[test]
fn a_load_is_stale_once_its_columns_have_changed() {
    for change in
        ["ADD COLUMN c INT", "DROP COLUMN pad", "RENAME COLUMN pad TO p", "ALTER COLUMN pad SET NOT NULL"]
    {
        let rig = Rig::new();
        rig.append("a", "1\n");
        let prepared = rig.prepare(Origin::Copy, &["a"]);
        rig.sql(&format!("ALTER TABLE t {change}"));
        assert!(rig.commit(prepared).is_none(), "{change}");
    }
}

#[test]
fn of_two_loads_that_give_one_field_id_to_different_columns_one_starts_again() {
    let mut rig = Rig::new();
    rig.options = BY_NAME;
    rig.sql("ALTER TABLE t SET ENABLE_SCHEMA_EVOLUTION = TRUE");
    rig.append("a", r#"{"id": 1, "x": 10}"#);
    rig.append("b", r#"{"id": 2, "y": 20}"#);
    let (first, second) = (rig.prepare(Origin::Copy, &["a"]), rig.prepare(Origin::Copy, &["b"]));
    assert!(rig.commit(first).is_some() && rig.commit(second).is_none());
    rig.load(Origin::Copy, "b");
    assert_eq!(rig.sql("SELECT NVL(x, 0) * 100 + NVL(y, 0) FROM t ORDER BY id"), numbers([1000, 20]));
}

#[test]
fn replayed_rows_join_the_row_ids_of_their_own_loads() {
    let mut rig = Rig::new();
    rig.options = "ON_ERROR = CONTINUE";
    rig.sql("CREATE OR REPLACE TABLE t (id NUMBER(1))");
    rig.append("a", "1\n10\n100\n11\n");
    rig.append("b", "2\n20\n");
    let prepared = rig.prepare(Origin::Copy, &["a", "b"]);
    let of = HistoryOf::Table(prepared.table);
    rig.commit(prepared);
    for digits in [2, 3] {
        rig.sql(&format!("ALTER TABLE t ALTER COLUMN id SET DATA TYPE NUMBER({digits})"));
        rig.sql("ALTER TABLE t REPLAY ERRORS");
    }
    let filter = HistoryFilter { of, loaded_at: Timestamp::MIN..Timestamp::MAX, after_mark: 0, limit: 9 };
    let history = rig.engine.store().read(|reader| reader.load_history(&filter)).unwrap();
    let owned: Vec<_> =
        history.into_iter().map(|load| [vec![load.row_ids], load.replayed_row_ids].concat()).collect();
    assert_eq!(owned, [vec![0..1, 2..4, 5..6], vec![1..2, 4..5]]);
    assert_eq!(rig.ids(), [1, 2, 10, 11, 20, 100]);
}

#[test]
fn records_evolve_their_table_and_the_rest_become_rejects() {
    let rig = Rig::new();
    rig.sql("CREATE OR REPLACE TABLE t (id NUMBER(1)) ENABLE_SCHEMA_EVOLUTION = TRUE");
    let flood = format!("{{{}}}", (0..101).map(|key| format!("\"k{key}\": 1")).collect::<Vec<_>>().join(","));
    let values = [r#"{"id": 1}"#, r#"{"id": 22}"#, &flood, r#"{"id": 3"#, r#"{"id": 4, "new": 40}"#];
    let prepared = rig.load_records(&format!("COPY INTO t FROM TABLE(DATA_SOURCE()) {BY_NAME}"), &values);
    let load = rig.engine.store().commit(|tx| prepared.apply(tx)).wait().unwrap().unwrap().remove(0);
    assert_eq!((load.rows_parsed, load.rows_loaded, load.first_error.unwrap().line), (6, 2, Some(99)));
    assert_eq!(rig.sql("SELECT id + NVL(new, 0) FROM t ORDER BY id"), numbers([1, 44]));
    assert_eq!(rig.sql("SELECT row_number FROM ERROR_TABLE(t) WHERE replayable"), numbers([101, 102, 103]));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 8,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_record_is_a_row_exactly_when_it_has_fitted(files in prop::collection::vec(
        (prop::collection::vec((0..4u32, 1..10i128), 1..40), any::<bool>()), 1..4,
    )) {
        let mut rig = Rig::new();
        rig.options = "ON_ERROR = CONTINUE";
        rig.sql("CREATE OR REPLACE TABLE t (id NUMBER(1))");
        let (mut sent, mut digits) = (Vec::new(), 1);
        for (key, (values, widens)) in files.into_iter().enumerate() {
            let values = values.into_iter().map(|(zeros, digit)| digit * 10_i128.pow(zeros));
            let values: Vec<_> = values.chain([0]).collect();
            rig.append(&key.to_string(), &values.iter().map(|value| format!("{value}\n")).collect::<String>());
            rig.load(pipe(), &key.to_string());
            sent.extend(values);
            sent.sort_unstable();
            digits += u32::from(widens);
            rig.sql(&format!("ALTER TABLE t ALTER COLUMN id SET DATA TYPE NUMBER({digits})"));
            rig.sql("ALTER TABLE t REPLAY ERRORS");
            let (rows, rejects) = sent.split_at(sent.partition_point(|&value| value < 10_i128.pow(digits)));
            prop_assert_eq!(rig.ids(), rows);
            let kept = rig.sql("SELECT RTRIM(rejected_record, '\\n')::INT FROM ERROR_TABLE(t) ORDER BY 1");
            prop_assert_eq!(kept, rejects.iter().copied().map(Value::Number).collect::<Vec<_>>());
        }
    }
}
