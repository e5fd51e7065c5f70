use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::*;
use crate::{NewObject, ObjectKind, Store};

const PIPE: PipeKey = PipeKey(1);

fn open() -> (TempDir, Arc<Store>) {
    let dir = TempDir::new().unwrap();
    let store = Store::open(dir.path()).unwrap();
    (dir, store)
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn notice(key: &str, cause: Cause, second: i64) -> Notice {
    Notice { key: key.to_owned(), cause, lane: Lane::Live, finished: false, received_at: at(second) }
}

#[derive(Clone, Debug)]
enum Step {
    Notify(u8, Cause),
    Read,
    Finish,
    Defer(i64),
}

struct Modelled {
    cause: Cause,
    not_before: i64,
    notified_since_read: bool,
}

fn step() -> impl Strategy<Value = Step> {
    let cause = prop::sample::select(vec![Cause::Noticed, Cause::Refreshed, Cause::Named]);
    prop_oneof![
        3 => (0..4u8, cause).prop_map(|(file, cause)| Step::Notify(file, cause)),
        1 => Just(Step::Read),
        2 => Just(Step::Finish),
        2 => (1..6i64).prop_map(Step::Defer),
    ]
}

fn follow_the_model(tx: &Transaction, steps: Vec<Step>) -> Result<()> {
    let mut model = BTreeMap::<String, Modelled>::new();
    let mut in_hand = Vec::new();
    for (now, step) in (0..).zip(steps) {
        match step {
            Step::Notify(file, cause) => {
                tx.enqueue(PIPE, &[notice(&file.to_string(), cause, now)])?;
                let cause = model.get(&file.to_string()).map_or(cause, |queued| queued.cause.max(cause));
                model.insert(file.to_string(), Modelled { cause, not_before: 0, notified_since_read: true });
            }
            Step::Read => {
                in_hand = tx.due_entries(PIPE, Lane::Live, at(now), 9)?;
                model.values_mut().for_each(|queued| queued.notified_since_read = false);
            }
            Step::Finish | Step::Defer(_) => {
                let Some(entry) = in_hand.pop() else { continue };
                let key = &entry.notice.key;
                let unchanged = !model[key].notified_since_read;
                if let Step::Defer(delay) = step {
                    tx.defer(PIPE, &entry, at(now + delay), None)?;
                    if unchanged {
                        model.get_mut(key).unwrap().not_before = now + delay;
                    }
                } else {
                    tx.dequeue(PIPE, &entry)?;
                    if unchanged {
                        model.remove(key);
                    }
                }
            }
        }
        let due = tx.due_entries(PIPE, Lane::Live, at(now), 9)?;
        let due: BTreeMap<_, _> = due.iter().map(|entry| (&entry.notice.key, entry.notice.cause)).collect();
        let expected = model.iter().filter(|(_, queued)| queued.not_before <= now);
        assert_eq!(due, expected.map(|(key, queued)| (key, queued.cause)).collect());
        assert_eq!(tx.queue_length(PIPE, Lane::Live)?, model.len() as u64);
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_notice_is_lost_to_a_commit_that_did_not_read_it(steps in prop::collection::vec(step(), 1..120)) {
        let (_dir, store) = open();
        store.commit(move |tx| follow_the_model(tx, steps)).wait().unwrap();
    }
}

#[test]
fn an_entry_that_skipped_the_queue_leaves_a_queued_one_alone() {
    let (_dir, store) = open();
    let commit = store.commit(|tx| {
        tx.enqueue(PIPE, &[notice("a", Cause::Named, 1)])?;
        let unqueued = Entry::from(notice("a", Cause::Noticed, 2));
        tx.defer(PIPE, &unqueued, at(50), None)?;
        tx.dequeue(PIPE, &unqueued)?;
        tx.defer(PIPE, &notice("b", Cause::Noticed, 3).into(), at(60), Some("stamp"))?;
        Ok((tx.due_entries(PIPE, Lane::Live, at(4), 9)?, tx.due_entries(PIPE, Lane::Live, at(60), 9)?))
    });
    let (early, late) = commit.wait().unwrap();
    assert_eq!(
        early.into_iter().map(|entry| entry.notice).collect::<Vec<_>>(),
        [notice("a", Cause::Named, 1)]
    );
    assert_eq!((late[1].attempts, late[1].observed.as_deref()), (1, Some("stamp")));
}

#[test]
fn replacing_a_pipe_keeps_its_memory_and_dropping_it_does_not() {
    let (_dir, store) = open();
    let new = || NewObject::new(ObjectKind::Pipe, ObjectId::ACCOUNT, "P", "R", &());
    let memory = |tx: &Transaction, key| -> Result<_> {
        Ok((
            tx.queue_length(key, Lane::Live)?,
            tx.seen_stamps(key, &["url".into()])? == [Some("v1".into())],
            tx.in_baseline(key, &["old".into()])?[0],
        ))
    };
    let commit = store.commit(move |tx| {
        let first = tx.create_object(new()?)?;
        let key = tx.assign_pipe_key(first.id, None)?;
        tx.enqueue(key, &[notice("a", Cause::Named, 1)])?;
        tx.mark_seen(key, &[("url", "v1".into())])?;
        tx.add_to_baseline(key, &["old".into()])?;

        tx.drop_object(&first)?;
        let second = tx.create_object(new()?)?;
        assert_eq!(tx.assign_pipe_key(second.id, Some(first.id))?, key);
        assert_eq!((tx.pipe_key(first.id)?, memory(tx, key)?), (None, (1, true, true)));
        assert_eq!(tx.dropped_pipes()?, []);

        tx.drop_object(&second)?;
        assert_eq!(tx.dropped_pipes()?, [key]);
        tx.forget_pipe(key)?;
        assert_eq!(memory(tx, key)?, (0, false, false));
        assert_ne!(tx.assign_pipe_key(tx.create_object(new()?)?.id, None)?, key);
        Ok(())
    });
    commit.wait().unwrap();
}

#[test]
fn a_live_notice_takes_a_file_out_of_the_backfill_and_survives_that_lanes_commit() {
    let (_dir, store) = open();
    let backfill = || Notice { lane: Lane::Backfill, ..notice("a", Cause::Refreshed, 1) };
    let due = |tx: &Transaction, lane| tx.due_entries(PIPE, lane, at(9), 9);
    let read_by_backfill = store.commit(move |tx| {
        tx.enqueue(PIPE, &[backfill()])?;
        let read = due(tx, Lane::Backfill)?.remove(0);
        tx.enqueue(PIPE, &[notice("a", Cause::Noticed, 2)])?;
        tx.enqueue(PIPE, &[backfill()])?;
        assert_eq!(due(tx, Lane::Backfill)?, []);
        tx.dequeue(PIPE, &due(tx, Lane::Live)?[0])?;
        Ok(read)
    });
    let read_by_backfill = read_by_backfill.wait().unwrap();
    let left = store.commit(move |tx| {
        tx.enqueue(PIPE, &[notice("a", Cause::Noticed, 3)])?;
        tx.dequeue(PIPE, &read_by_backfill)?;
        tx.queue_length(PIPE, Lane::Live)
    });
    assert_eq!(left.wait(), Ok(1));
}
