//! Parquet's row groups and ORC's stripes, cut into blocks of a few thousand rows.
//!
//! A column of a group can only be decoded from front to back, so each has one cursor, which all the
//! group's blocks share. A worker moves a cursor up to its own block, leaving what it passes with the
//! blocks that it belongs to, and takes first the columns that no other worker is in. So one huge group
//! keeps every core busy, and only the current page of each column is in memory.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock, Weak};

use moulin_types::Result;
use parking_lot::Mutex;

use super::records::{RecordSource, Records, objects_of};
use super::values::Values;
use super::wire::{Budget, Damage};
use crate::{Limits, Target};

pub(super) trait GroupedFile: Send {
    fn layout(&self) -> &Layout;

    fn next_group(&mut self) -> Result<Option<Box<dyn Group>>>;
}

/// A file whose records are not objects has one column, which is the record.
#[derive(Clone)]
pub(super) struct Layout {
    pub columns: Arc<[Target]>,
    pub has_objects: bool,
}

pub(super) trait Group: Send + Sync {
    fn rows(&self) -> u64;

    /// An estimate, for all the columns once they are decoded.
    fn bytes_per_row(&self) -> usize;

    fn open(&self, column: usize) -> Result<Box<dyn ColumnReader>>;
}

pub(super) trait ColumnReader: Send {
    fn read(&mut self, rows: usize, budget: &Budget) -> Result<Values>;
}

pub(super) struct Groups {
    file: Box<dyn GroupedFile>,
    size: u64,
    limits: Limits,
    /// The group that is being cut, and its next block.
    current: Option<(Arc<Shared>, usize)>,
}

struct Shared {
    group: Box<dyn Group>,
    layout: Layout,
    rows: usize,
    block_rows: usize,
    block_budget: usize,
    cursors: Vec<Mutex<Cursor>>,
    /// The blocks that have been handed out and not yet dropped.
    living: Mutex<BTreeMap<usize, Weak<Slots>>>,
}

#[derive(Default)]
struct Cursor {
    /// It is opened when its column is first wanted, and a failure stays.
    reader: Option<Result<Box<dyn ColumnReader>>>,
    next_block: usize,
}

struct Slots {
    columns: Vec<OnceLock<Values>>,
    budget: Budget,
}

struct Slice {
    shared: Arc<Shared>,
    index: usize,
    slots: Arc<Slots>,
}

impl Groups {
    pub fn new(file: impl GroupedFile + 'static, size: u64, limits: Limits) -> Self {
        Self { file: Box::new(file), size, limits, current: None }
    }

    fn share(&self, group: Box<dyn Group>) -> Result<Arc<Shared>> {
        let layout = self.file.layout().clone();
        Ok(Arc::new(Shared {
            rows: u32::try_from(group.rows()).or(Err(Damage::Bad("it claims too many rows")))? as usize,
            block_rows: self.limits.block_rows(group.bytes_per_row()),
            block_budget: self.limits.expanded_bytes_max(),
            cursors: layout.columns.iter().map(|_| Mutex::default()).collect(),
            living: Mutex::default(),
            group,
            layout,
        }))
    }
}

impl RecordSource for Groups {
    fn columns(&self) -> &[Target] {
        let layout = self.file.layout();
        if layout.has_objects { &layout.columns } else { &[] }
    }

    fn next_records(&mut self) -> Result<Option<Arc<dyn Records>>> {
        loop {
            if let Some((shared, next)) = &mut self.current
                && *next * shared.block_rows < shared.rows
            {
                let columns = shared.cursors.iter().map(|_| OnceLock::new()).collect();
                let slots = Arc::new(Slots { columns, budget: Budget::new(shared.block_budget) });
                shared.living.lock().insert(*next, Arc::downgrade(&slots));
                *next += 1;
                return Ok(Some(Arc::new(Slice { shared: Arc::clone(shared), index: *next - 1, slots })));
            }
            self.current = None;
            let Some(group) = self.file.next_group()? else { return Ok(None) };
            self.current = Some((self.share(group)?, 0));
        }
    }

    fn position(&self) -> u64 {
        self.size
    }
}

impl Shared {
    fn rows_in(&self, block: usize) -> usize {
        self.block_rows.min(self.rows - block * self.block_rows)
    }

    /// Decodes a column up to and including a block.
    fn advance(&self, column: usize, cursor: &mut Cursor, block: usize) -> Result<()> {
        while cursor.next_block <= block {
            let reader = cursor.reader.get_or_insert_with(|| self.group.open(column));
            let slots = self.living.lock().get(&cursor.next_block).and_then(Weak::upgrade);
            let spare = Budget::new(self.block_budget);
            let budget = slots.as_ref().map_or(&spare, |slots| &slots.budget);
            let read =
                reader.as_mut().map_err(|error| error.clone())?.read(self.rows_in(cursor.next_block), budget);
            let values = read.inspect_err(|error| *reader = Err(error.clone()))?;
            if let Some(slots) = slots {
                slots.columns[column].get_or_init(|| values);
            }
            cursor.next_block += 1;
        }
        Ok(())
    }
}

impl Records for Slice {
    fn count(&self) -> usize {
        self.shared.rows_in(self.index)
    }

    fn size(&self) -> usize {
        self.count().saturating_mul(self.shared.group.bytes_per_row()).min(self.shared.block_budget)
    }

    fn columns(&self) -> Option<&[Target]> {
        self.shared.layout.has_objects.then_some(&self.shared.layout.columns)
    }

    fn read(&self, columns: &[usize]) -> Result<Vec<Values>> {
        let Self { shared, index, slots } = self;
        for &column in columns {
            if let Some(mut cursor) = shared.cursors[column].try_lock() {
                // The failure is reported below, where the order of the columns does not depend on timing.
                let _ = shared.advance(column, &mut cursor, *index);
            }
        }
        let read = |&column: &usize| loop {
            match slots.columns[column].get() {
                Some(values) => return Ok(values.clone()),
                None => shared.advance(column, &mut shared.cursors[column].lock(), *index)?,
            }
        };
        columns.iter().map(read).collect()
    }

    fn whole(&self) -> Result<Values> {
        match self.columns() {
            Some(columns) => objects_of(self, &Vec::from_iter(0..columns.len())),
            None => Ok(self.read(&[0])?.remove(0)),
        }
    }
}

impl Drop for Slice {
    fn drop(&mut self) {
        self.shared.living.lock().remove(&self.index);
    }
}

impl fmt::Debug for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "block {} of a group of {} rows", self.index, self.shared.rows)
    }
}
