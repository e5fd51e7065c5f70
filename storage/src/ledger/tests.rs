//! The ledger through real commits, against a model.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use moulin_types::ObjectName;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{NewObject, ObjectKind, Store, TableSchema};

const PIPE: PipeKey = PipeKey(1);

fn create_table(store: &Store) -> ObjectId {
    let schema = TableSchema { columns: Vec::new() };
    let new = NewObject::new(ObjectKind::Table, ObjectId::ACCOUNT, "T", "ADMIN", &schema).unwrap();
    store.commit(|tx| tx.replace_object(new)).wait().unwrap().id
}

fn open() -> (tempfile::TempDir, Arc<Store>, ObjectId) {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    let table = create_table(&store);
    (dir, store, table)
}

fn state(hash: u128) -> FileState {
    let loaded = Consumed { content: Content { bytes: 9, hash }, text_bytes: 9, lines: 3, records: 2 };
    FileState { loaded: Some(loaded), ..FileState::default() }
}

fn record_load(store: &Store, table: ObjectId, file_name: &str, pipe: Option<PipeKey>) -> LoadRecord {
    let mut record = LoadRecord {
        pipe: pipe.map(|key| PipeRef { key, name: ObjectName::bare("P") }),
        stage_location: "file:///in/".into(),
        file_name: file_name.into(),
        file_bytes: 9,
        status: LoadStatus::Loaded,
        rows_parsed: 2,
        rows_loaded: 2,
        error_limit: 1,
        row_ids: 4..6,
        ..LoadRecord::default()
    };
    store.commit(move |tx| tx.record_loads(table, [&mut record]).map(|()| record)).wait().unwrap()
}

fn everything(of: HistoryOf) -> HistoryFilter {
    HistoryFilter { of, loaded_at: Timestamp::MIN..Timestamp::MAX, after_mark: 0, limit: u64::MAX }
}

fn names(store: &Store, filter: &HistoryFilter) -> Vec<String> {
    let records = store.read(|reader| reader.load_history(filter)).unwrap();
    records.into_iter().map(|record| record.file_name).collect()
}

#[test]
fn history_is_found_by_mark_and_by_half_open_time_range() {
    let (_dir, store, table) = open();
    let [_, b, c] = ["a", "b", "c"].map(|name| record_load(&store, table, name, Some(PIPE)));
    record_load(&store, table, "copied", None);
    record_load(&store, table, "other", Some(PipeKey(2)));

    let of_pipe = || everything(HistoryOf::Pipe(PIPE));
    assert_eq!(names(&store, &everything(HistoryOf::Table(table))), ["a", "b", "c", "copied", "other"]);
    assert_eq!(names(&store, &HistoryFilter { limit: 2, ..of_pipe() }), ["a", "b"]);
    assert_eq!(names(&store, &HistoryFilter { loaded_at: b.loaded_at..c.loaded_at, ..of_pipe() }), ["b"]);
    assert_eq!(store.read(|reader| reader.last_pipe_load(PIPE)).unwrap().as_ref(), Some(&c));
    let after_b = HistoryFilter { after_mark: b.mark, ..of_pipe() };
    assert_eq!(store.read(|reader| reader.load_history(&after_b)).unwrap(), [c]);
}

#[test]
fn a_pipes_history_outlives_its_tables_rows() {
    let (_dir, store, table) = open();
    record_load(&store, table, "before", Some(PIPE));
    store.commit(move |tx| tx.truncate(table)).wait().unwrap();
    let after = record_load(&store, table, "after", Some(PIPE));
    record_load(&store, table, "copied", None);
    assert_eq!(names(&store, &everything(HistoryOf::Table(table))), ["after", "copied"]);

    let replacement = create_table(&store);
    assert!(record_load(&store, replacement, "new", Some(PIPE)).mark > after.mark);
    assert_eq!(names(&store, &everything(HistoryOf::Table(replacement))), ["new"]);
    assert_eq!(names(&store, &everything(HistoryOf::Pipe(PIPE))), ["before", "after", "new"]);
}

#[derive(Clone, Debug)]
enum Step {
    Set { of_pipe: bool, key: usize, hash: u128 },
    Truncate,
    ReplaceTable,
    DropPipe,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => (any::<bool>(), 0..3usize, any::<u128>()).prop_map(|(of_pipe, key, hash)| Step::Set { of_pipe, key, hash }),
        1 => Just(Step::Truncate),
        1 => Just(Step::ReplaceTable),
        1 => Just(Step::DropPipe),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 8,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn heads_follow_a_model(steps in prop::collection::vec(step(), 30)) {
        let (_dir, store, mut table) = open();
        let keys = [FileKey::Url("a".into()), FileKey::Identity("a".into()), FileKey::Url("b".into())];
        let (mut model, mut epoch) = (HashMap::<(Scope, FileKey), Head>::new(), 0);
        let mut scopes = vec![Scope::Pipe(PIPE), Scope::Table(table)];
        for step in steps {
            match step {
                Step::Set { of_pipe, key, hash } => {
                    let scope = if of_pipe { Scope::Pipe(PIPE) } else { Scope::Table(table) };
                    let key = keys[key].clone();
                    let generation = model.get(&(scope, key.clone())).map_or(1, |head| head.generation + 1);
                    model.insert((scope, key.clone()), Head { generation, state: state(hash) });
                    let set = store.commit(move |tx| {
                        tx.set_heads(&[HeadMove { heads: vec![(scope, &key)], state: Cow::Owned(state(hash)) }])
                    });
                    set.wait().unwrap();
                }
                Step::Truncate => {
                    store.commit(move |tx| tx.truncate(table)).wait().unwrap();
                    model.retain(|(scope, _), _| *scope == Scope::Pipe(PIPE));
                    epoch += 1;
                }
                Step::ReplaceTable => {
                    let replaced = table;
                    (table, epoch) = (create_table(&store), 0);
                    store.commit(move |tx| tx.forget_object(replaced)).wait().unwrap();
                    scopes.push(Scope::Table(table));
                    model.retain(|(scope, _), _| *scope == Scope::Pipe(PIPE));
                }
                Step::DropPipe => {
                    store.commit(|tx| tx.forget_pipe_loads(PIPE)).wait().unwrap();
                    model.retain(|(scope, _), _| *scope != Scope::Pipe(PIPE));
                }
            }
            let reader = store.begin_read().unwrap();
            prop_assert_eq!(reader.ledger_epoch(table).unwrap(), epoch);
            for &scope in &scopes {
                let expected = Vec::from_iter(keys.iter().map(|key| model.get(&(scope, key.clone())).cloned()));
                prop_assert_eq!(reader.heads(scope, &Vec::from_iter(&keys)).unwrap(), expected);
            }
        }
    }
}
