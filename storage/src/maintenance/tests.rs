//! Maintenance on a real data folder, in the orders that a test from outside cannot choose.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use moulin_types::{ErrorCode, SqlType};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::compaction::{Candidate, Effort, plan};
use super::{Depth, Maintenance, Policy, Reclaimed};
use crate::layout::{Key, KeyDefinition};
use crate::partition::{NewPartition, PARTITION_ROWS_MAX, PartitionWriter};
use crate::{Column, NewObject, Object, ObjectId, ObjectKind, RowChanges, Store, TableSchema, TableSnapshot};

/// More than fit in an inline partition.
const FILE_ROWS: i64 = 20_000;

struct Rig {
    dir: TempDir,
    store: Arc<Store>,
    maintenance: Arc<Maintenance>,
    table: Object,
}

fn schema() -> TableSchema {
    TableSchema { columns: vec![Column::new(1, "N", SqlType::INTEGER)] }
}

fn no_key(_: KeyDefinition, _: &[Column]) -> moulin_types::Result<Key> {
    Err(moulin_types::Error::internal("these tables have no clustering key"))
}

impl Rig {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let new = NewObject::new(ObjectKind::Table, ObjectId::ACCOUNT, "T", "R", &schema()).unwrap();
        let table = store.commit(|tx| tx.create_object(new)).wait().unwrap();
        let day = Duration::from_secs(86_400);
        let policy = Policy { interval: day, load_history_retention: day, reject_retention: None };
        Self { dir, maintenance: Maintenance::new(store.clone(), policy, no_key, || {}), store, table }
    }

    fn write(&self, rows: i64) -> moulin_types::Result<Vec<NewPartition>> {
        let scattered = (0..rows).map(|row| row.wrapping_mul(0x1e37_79b9_7f4a_7c15) >> 8);
        let column: ArrayRef = Arc::new(Int64Array::from_iter_values(scattered));
        let mut writer = PartitionWriter::new(self.store.files().clone(), &schema());
        writer.write(&RecordBatch::try_from_iter([("N", column)]).unwrap())?;
        writer.finish()
    }

    fn append(&self, partitions: Vec<NewPartition>) -> moulin_types::Result<()> {
        let table = self.table.id;
        self.store.commit(move |tx| tx.append(table, partitions).map(drop)).wait()
    }

    fn snapshot(&self) -> TableSnapshot {
        self.store.read(|reader| reader.snapshot(self.table.id)).unwrap()
    }

    fn row_ids(&self, snapshot: &TableSnapshot) -> Vec<i64> {
        let batches =
            snapshot.partitions.iter().flat_map(|part| self.store.read_partition(part, &schema()).unwrap());
        batches
            .flat_map(|batch| batch.unwrap().column(1).as_primitive::<Int64Type>().values().to_vec())
            .collect()
    }

    fn delete(&self, snapshot: &TableSnapshot, ids: &[u64]) {
        let deleted = self.store.rows_with_ids(snapshot, &ids.iter().copied().collect()).unwrap();
        let (table, read_version, files) = (self.table.id, snapshot.version, self.store.files().clone());
        let changes = RowChanges { table, read_version, deleted, updated: Vec::new(), inserted: Vec::new() };
        self.store.commit(move |tx| tx.change_rows(&files, changes)).wait().unwrap();
    }

    fn purge(&self) -> Reclaimed {
        let table = self.table.clone();
        self.store.commit(move |tx| tx.give_up_all_history(&table)).wait().unwrap();
        self.clean()
    }

    fn clean(&self) -> Reclaimed {
        self.maintenance
            .clean(&mut self.maintenance.cleaning.lock(), Depth::Thorough, &mut || Ok(()))
            .unwrap()
    }

    fn file_count(&self) -> usize {
        self.dir.path().join("tables").read_dir().unwrap().count()
    }
}

#[test]
fn a_delete_that_read_before_a_compaction_and_its_expiry_commits_after_them() {
    let rig = Rig::new();
    (0..3).for_each(|_| rig.append(rig.write(3).unwrap()).unwrap());
    let (pin, before) = (rig.store.pin(), rig.snapshot());
    assert_eq!(rig.maintenance.compact(rig.table.id, &mut || Ok(())).unwrap().partitions_removed, 3);
    assert!(rig.purge().is_held_up);
    rig.delete(&before, &[1, 8]);
    assert_eq!(rig.row_ids(&before), [0, 1, 2, 3, 4, 5, 6, 7, 8]);
    drop(pin);
    assert!(!rig.clean().is_held_up);
    assert_eq!(rig.row_ids(&rig.snapshot()), [0, 2, 3, 4, 5, 6, 7]);
    assert!(rig.store.partition_data(&before.partitions[0]).is_err());
}

#[test]
fn a_delete_between_the_reading_and_the_commit_of_a_rewrite_stays_deleted() {
    let rig = Rig::new();
    (0..3).for_each(|_| rig.append(rig.write(3).unwrap()).unwrap());
    let before = rig.snapshot();
    let mut writer = PartitionWriter::with_row_ids(rig.store.files().clone(), &schema());
    for source in &before.partitions {
        rig.store
            .read_partition(source, &schema())
            .unwrap()
            .for_each(|batch| writer.write(&batch.unwrap()).unwrap());
    }
    rig.delete(&before, &[0, 4]);
    let (files, table, outputs) = (rig.store.files().clone(), rig.table.id, writer.finish().unwrap());
    let swap = rig.store.commit(move |tx| tx.rewrite(&files, table, &before.partitions, outputs));
    assert!(swap.wait().unwrap().is_some());
    rig.purge();
    assert_eq!(rig.row_ids(&rig.snapshot()), [1, 2, 3, 5, 6, 7, 8]);
}

#[test]
fn a_file_outlasts_retention_and_older_pins_but_not_younger_ones() {
    let rig = Rig::new();
    rig.append(rig.write(FILE_ROWS).unwrap()).unwrap();
    let (before, table) = (rig.snapshot(), rig.table.id);
    let older = rig.store.pin();
    rig.store.commit(move |tx| tx.truncate(table)).wait().unwrap();
    assert_eq!((rig.clean(), rig.file_count()), (Reclaimed::default(), 1));
    assert!(rig.purge().is_held_up);
    assert_eq!(rig.row_ids(&before).len() as i64, FILE_ROWS);
    let _younger = rig.store.pin();
    drop(older);
    assert_eq!((rig.clean().bytes, rig.file_count()), (before.partitions[0].bytes, 0));
}

#[test]
fn the_sweep_takes_abandoned_files_and_spares_those_that_are_being_written() {
    let rig = Rig::new();
    rig.write(FILE_ROWS).unwrap().into_iter().for_each(NewPartition::keep);
    rig.clean();
    let uncommitted = rig.write(FILE_ROWS).unwrap();
    (0..3).for_each(|_| _ = rig.clean());
    assert_eq!(rig.file_count(), 1);
    rig.append(uncommitted).unwrap();
    (0..3).for_each(|_| _ = rig.clean());
    assert_eq!(rig.row_ids(&rig.snapshot()).len() as i64, FILE_ROWS);
}

#[test]
fn a_file_whose_lease_is_revoked_cannot_be_committed() {
    let rig = Rig::new();
    let uncommitted = rig.write(FILE_ROWS).unwrap();
    rig.store.commit(|tx| tx.execute("DELETE FROM leases", &[])).wait().unwrap();
    assert_eq!(rig.append(uncommitted).unwrap_err().code(), ErrorCode::Conflict);
    assert_eq!((rig.snapshot().partitions.len(), rig.file_count()), (0, 0));
}

#[test]
fn a_low_disk_refuses_new_rows_only_while_it_is_low() {
    let rig = Rig::new();
    (0..2).for_each(|_| rig.append(rig.write(FILE_ROWS).unwrap()).unwrap());
    rig.store.files().set_reserve(Some(u64::MAX));
    assert!(rig.write(1).unwrap_err().is_transient());
    rig.maintenance.compact(rig.table.id, &mut || Ok(())).unwrap();
    rig.purge();
    assert_eq!(rig.file_count(), 1);
    rig.store.files().set_reserve(Some(0));
    rig.append(rig.write(1).unwrap()).unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

    /// Each burst is a number of commits of one size, after which compaction catches up.
    #[test]
    fn merging_leaves_few_partitions_and_rewrites_each_byte_a_few_times(
        bursts in prop::collection::vec((1..40_usize, 500..60_000_u64), 1..400),
    ) {
        let (mut live, mut ids, mut loaded, mut rewritten) = (Vec::new(), 0.., 0, 0);
        let mut new = |bytes| {
            let id = ids.next().unwrap();
            Candidate { id, first_row_id: id, rows: 1, deleted_rows: 0, bytes }
        };
        for (commits, bytes) in bursts {
            live.extend((0..commits).map(|_| new(bytes)));
            loaded += commits as u64 * bytes;
            while let Some(step) = plan(live.clone(), Effort::Worthwhile, PARTITION_ROWS_MAX).pop() {
                let bytes = step.iter().map(Candidate::live_bytes).sum();
                live.retain(|partition| step.iter().all(|merged| merged.id != partition.id));
                live.push(new(bytes));
                rewritten += bytes;
            }
            // Sizes of up to 2 MiB that each exceed a third of all the smaller ones together.
            prop_assert!(live.iter().filter(|partition| partition.bytes < 2 << 20).count() <= 32);
        }
        // Each rewrite at least quadruples a size, from 500 bytes to 2 MiB.
        prop_assert!(rewritten <= 7 * loaded);
    }
}
