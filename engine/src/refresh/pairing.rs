//! Replaces some stored rows by computed ones, and writes only what differs.
//!
//! A computed row that equals a stored one leaves it alone. One that shares its identity, such as a group's keys, with
//! one stored row and no other row updates that, so a stream sees an update.

use std::collections::HashMap;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use moulin_storage::RowChanges;
use moulin_types::Result;

use super::digest::Digest;
use super::edit::{Edit, Fate};

/// At most what one stored row takes here.
pub(super) const ROW_BYTES: usize = 128;
/// Rows that wait beyond this are settled at once, at the risk of a write that a later row would have spared.
const WAITING_BYTES_MAX: usize = 64 << 20;

struct Stored {
    address: i64,
    row_id: i64,
    /// An earlier row with the same values.
    twin: Option<u32>,
    outcome: Outcome,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Deleted,
    Updated,
    Kept,
}

/// The rows that have one identity.
struct Namesakes {
    first_stored: u32,
    stored: u32,
    computed: u32,
}

pub(super) struct Pairing<'a> {
    edit: Edit<'a>,
    stored: Vec<Stored>,
    /// The last of the stored rows with these values that no computed row has been tried against.
    by_values: HashMap<Digest, Option<u32>>,
    by_identity: HashMap<Digest, Namesakes>,
    /// Computed rows that may turn out to be updates, with their identities.
    waiting: Vec<(RecordBatch, Vec<Digest>)>,
    waiting_bytes: usize,
}

impl<'a> Pairing<'a> {
    pub fn new(edit: Edit<'a>) -> Self {
        let (by_values, by_identity) = (HashMap::new(), HashMap::new());
        Self { edit, stored: Vec::new(), by_values, by_identity, waiting: Vec::new(), waiting_bytes: 0 }
    }

    pub fn stored_count(&self) -> usize {
        self.stored.len()
    }

    /// All stored rows come before the first computed one.
    pub fn add_stored(&mut self, values: Digest, identity: Option<Digest>, address: i64, row_id: i64) {
        let place = self.stored.len() as u32;
        let twin = self.by_values.insert(values, Some(place)).flatten();
        self.stored.push(Stored { address, row_id, twin, outcome: Outcome::Deleted });
        if let Some(identity) = identity {
            let none = Namesakes { first_stored: place, stored: 0, computed: 0 };
            self.by_identity.entry(identity).or_insert(none).stored += 1;
        }
    }

    /// The batch starts with the table's columns. `identities` may be empty.
    pub fn add_computed(
        &mut self,
        batch: &RecordBatch,
        values: &[Digest],
        identities: &[Digest],
    ) -> Result<()> {
        let mut fates = vec![Fate::Skipped; batch.num_rows()];
        let (mut waits, mut waiting) = (vec![false; batch.num_rows()], Vec::new());
        for (row, values) in values.iter().enumerate() {
            let namesakes = identities.get(row).and_then(|identity| self.by_identity.get_mut(identity));
            let may_update = namesakes.is_some_and(|namesakes| {
                namesakes.computed += 1;
                (namesakes.stored, namesakes.computed) == (1, 1)
            });
            match (self.keep(*values), may_update) {
                (true, _) => {}
                (false, true) => {
                    waits[row] = true;
                    waiting.push(identities[row]);
                }
                (false, false) => fates[row] = Fate::Inserted,
            }
        }
        self.edit.write(batch.columns(), &fates)?;
        if !waiting.is_empty() {
            let rows = filter_record_batch(batch, &BooleanArray::from(waits))?;
            self.waiting_bytes += rows.get_array_memory_size();
            self.waiting.push((rows, waiting));
        }
        if self.waiting_bytes > WAITING_BYTES_MAX { self.settle() } else { Ok(()) }
    }

    /// Keeps a stored row with these values, if one is left.
    fn keep(&mut self, values: Digest) -> bool {
        let Some(next) = self.by_values.get_mut(&values) else { return false };
        while let Some(place) = *next {
            let row = &mut self.stored[place as usize];
            *next = row.twin;
            if row.outcome == Outcome::Deleted {
                row.outcome = Outcome::Kept;
                return true;
            }
        }
        false
    }

    fn settle(&mut self) -> Result<()> {
        self.waiting_bytes = 0;
        for (batch, identities) in std::mem::take(&mut self.waiting) {
            let fate = |identity| {
                let namesakes = &self.by_identity[identity];
                let old = &mut self.stored[namesakes.first_stored as usize];
                if namesakes.computed > 1 || old.outcome != Outcome::Deleted {
                    return Fate::Inserted;
                }
                old.outcome = Outcome::Updated;
                Fate::Updates(old.row_id)
            };
            let fates: Vec<_> = identities.iter().map(fate).collect();
            self.edit.write(batch.columns(), &fates)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<RowChanges> {
        self.settle()?;
        for row in self.stored.iter().filter(|row| row.outcome != Outcome::Kept) {
            self.edit.deleted.insert(row.address);
        }
        self.edit.finish()
    }
}
