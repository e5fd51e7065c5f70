use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::Store;

const PIPE: PipeKey = PipeKey(1);

fn partition() -> TopicPartition {
    TopicPartition { topic: "orders".into(), partition: 0 }
}

fn open() -> (tempfile::TempDir, Arc<Store>) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    store.commit(|tx| tx.set_offset(PIPE, &partition(), Some("id"), 0)).wait().unwrap();
    (folder, store)
}

fn stored(store: &Store) -> PartitionOffset {
    store.read(|reader| reader.offsets(PIPE)).unwrap().remove(&partition()).unwrap()
}

fn claim(store: &Store) -> Fence {
    store.commit(|tx| tx.claim_offsets(PIPE)).wait().unwrap()
}

fn advance(store: &Store, fence: Fence, next: u64) -> bool {
    store.commit(move |tx| tx.advance_offset(PIPE, &partition(), fence, next)).wait().unwrap()
}

#[test]
fn a_fault_stays_through_claims_until_the_offset_is_set() {
    let (_folder, store) = open();
    let (old, new) = (claim(&store), claim(&store));
    let condemn = |fence| store.commit(move |tx| tx.condemn_offset(PIPE, &partition(), fence, "gone")).wait();
    condemn(old).unwrap();
    assert_eq!(stored(&store).fault, None);
    condemn(new).unwrap();
    claim(&store);
    assert_eq!(stored(&store).fault.as_deref(), Some("gone"));
    store.commit(|tx| tx.set_offset(PIPE, &partition(), None, 7)).wait().unwrap();
    assert_eq!((stored(&store).next, stored(&store).fault), (7, None));
}

#[test]
fn forgetting_a_pipe_leaves_the_others() {
    let (_folder, store) = open();
    let change = |tx: &Transaction| {
        tx.set_channel(PIPE, "C", &Channel::default())?;
        tx.set_channel(PipeKey(2), "C", &Channel::default())?;
        tx.forget_positions(PIPE)?;
        Ok((tx.offsets(PIPE)?.len(), tx.channels(PIPE)?.len(), tx.channels(PipeKey(2))?.len()))
    };
    assert_eq!(store.commit(change).wait().unwrap(), (0, 0, 1));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8, rng_seed: RngSeed::Fixed(14), ..Default::default() })]

    /// Each of three readers claims the partition, or commits the record after its own last one.
    #[test]
    fn rival_readers_commit_each_offset_once(steps in prop::collection::vec((0..3_usize, 0..4_u8), 1..30)) {
        let (_folder, store) = open();
        let (mut readers, mut committed) = ([None; 3], Vec::new());
        for (reader, action) in steps {
            match &mut readers[reader] {
                Some((fence, next)) if action > 0 => {
                    if advance(&store, *fence, *next + 1) {
                        committed.push(*next);
                    }
                    *next += 1;
                }
                place => *place = Some((claim(&store), stored(&store).next)),
            }
        }
        prop_assert_eq!(committed, (0..stored(&store).next).collect::<Vec<_>>());
    }
}
