//! Parquet's row groups and ORC's stripes, cut into blocks of a few thousand rows.
//!
//! A column of a group can only be decoded from front to back, so each has one cursor, which all the
//! group's blocks share. A worker moves a cursor up to its own block, leaving what it passes with the
//! blocks that it belongs to, and takes first the columns that no other worker is in. So one huge group
//! keeps every core busy, and only the current page of each column is in memory.
//!
//! The largest column would still hold the others up. So blocks end where its pages do, and its cursor leaves each
//! page undecoded, for the block's own worker.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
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

    /// The pages of the column that blocks should follow, if there is one.
    fn page_ends(&self) -> Option<Box<dyn Iterator<Item = PageEnd> + Send>> {
        None
    }

    fn open(&self, column: usize) -> Result<Box<dyn ColumnReader>>;
}

#[derive(Clone, Copy)]
pub(super) struct PageEnd {
    pub row: usize,
    /// Whether the page is worth a block of its own.
    pub stands_alone: bool,
}

/// A column's values in one block, which can be decoded without its cursor.
pub(super) trait Undecoded: Send + Sync {
    fn decode(&self, budget: &Budget) -> Result<Values>;
}

pub(super) trait ColumnReader: Send {
    /// Passes the next rows if they can be decoded by themselves.
    fn take_undecoded(&mut self, _rows: usize) -> Result<Option<Box<dyn Undecoded>>> {
        Ok(None)
    }

    fn read(&mut self, rows: usize, budget: &Budget) -> Result<Values>;
}

pub(super) struct Groups {
    file: Box<dyn GroupedFile>,
    size: u64,
    limits: Limits,
    current: Option<(Arc<Shared>, Cutter)>,
}

/// Decides where the blocks of a group end.
struct Cutter {
    rows: usize,
    usual_rows: usize,
    /// The longest page that becomes one block.
    page_rows_max: usize,
    page_ends: Option<Box<dyn Iterator<Item = PageEnd> + Send>>,
    /// Where the next block starts.
    start: usize,
    /// The rows of the pages that have been looked at.
    paged_rows: usize,
    /// The last of those, if it is to be a block and has not been one yet.
    lone_page: Option<Range<usize>>,
}

struct Shared {
    group: Box<dyn Group>,
    layout: Layout,
    usual_rows: usize,
    block_budget: usize,
    cursors: Vec<Mutex<Cursor>>,
    /// The blocks that have been handed out and not yet dropped, by their first row.
    living: Mutex<BTreeMap<usize, Weak<Slots>>>,
}

#[derive(Default)]
struct Cursor {
    /// It is opened when its column is first wanted, and a failure stays.
    reader: Option<Result<Box<dyn ColumnReader>>>,
    next_row: usize,
}

struct Slots {
    rows: Range<usize>,
    columns: Vec<OnceLock<Slot>>,
    budget: Budget,
}

enum Slot {
    Decoded(Values),
    Undecoded(Box<dyn Undecoded>, OnceLock<Result<Values>>),
}

struct Slice {
    shared: Arc<Shared>,
    slots: Arc<Slots>,
}

impl Groups {
    pub fn new(file: impl GroupedFile + 'static, size: u64, limits: Limits) -> Self {
        Self { file: Box::new(file), size, limits, current: None }
    }

    fn share(&self, group: Box<dyn Group>) -> Result<(Arc<Shared>, Cutter)> {
        let layout = self.file.layout().clone();
        let cutter = Cutter {
            rows: u32::try_from(group.rows()).or(Err(Damage::Bad("it claims too many rows")))? as usize,
            usual_rows: self.limits.block_rows(group.bytes_per_row()),
            page_rows_max: self.limits.page_rows_max(group.bytes_per_row()),
            page_ends: group.page_ends(),
            start: 0,
            paged_rows: 0,
            lone_page: None,
        };
        let shared = Shared {
            block_budget: self.limits.expanded_bytes_max(),
            cursors: layout.columns.iter().map(|_| Mutex::default()).collect(),
            living: Mutex::default(),
            usual_rows: cutter.usual_rows,
            group,
            layout,
        };
        Ok((Arc::new(shared), cutter))
    }
}

impl Cutter {
    fn next_block(&mut self) -> Option<Range<usize>> {
        let start = Some(self.start).filter(|start| *start < self.rows)?;
        let usual_end = start + self.usual_rows;
        while self.lone_page.is_none()
            && self.paged_rows < usual_end
            && let Some(PageEnd { row, stands_alone }) = self.page_ends.as_mut().and_then(Iterator::next)
        {
            let page = std::mem::replace(&mut self.paged_rows, row)..row;
            self.lone_page = Some(page).filter(|page| stands_alone && page.len() <= self.page_rows_max);
        }
        let end = match self.lone_page.take_if(|page| page.start == start) {
            Some(page) => page.end,
            None => self.lone_page.as_ref().map_or(usual_end, |page| page.start),
        };
        self.start = end.min(self.rows);
        Some(start..self.start)
    }
}

impl RecordSource for Groups {
    fn columns(&self) -> &[Target] {
        let layout = self.file.layout();
        if layout.has_objects { &layout.columns } else { &[] }
    }

    fn next_records(&mut self) -> Result<Option<Arc<dyn Records>>> {
        loop {
            if let Some((shared, cutter)) = &mut self.current
                && let Some(rows) = cutter.next_block()
            {
                let columns = shared.cursors.iter().map(|_| OnceLock::new()).collect();
                let slots = Arc::new(Slots { rows, columns, budget: Budget::new(shared.block_budget) });
                shared.living.lock().insert(slots.rows.start, Arc::downgrade(&slots));
                return Ok(Some(Arc::new(Slice { shared: Arc::clone(shared), slots })));
            }
            self.current = None;
            let Some(group) = self.file.next_group()? else { return Ok(None) };
            self.current = Some(self.share(group)?);
        }
    }

    fn position(&self) -> u64 {
        self.size
    }
}

impl Shared {
    /// Decodes a column up to `end`, where a living block ends.
    fn advance(&self, column: usize, cursor: &mut Cursor, end: usize) -> Result<()> {
        while cursor.next_row < end {
            let (row, reader) =
                (cursor.next_row, cursor.reader.get_or_insert_with(|| self.group.open(column)));
            let next = self.living.lock().range(row..).find_map(|(_, slots)| slots.upgrade());
            // The rows of blocks that are gone are passed over.
            let (rows, slots) = match next {
                Some(slots) if slots.rows.start == row => (slots.rows.len(), Some(slots)),
                later => (self.usual_rows.min(later.map_or(end, |slots| slots.rows.start) - row), None),
            };
            let spare = Budget::new(self.block_budget);
            let budget = slots.as_ref().map_or(&spare, |slots| &slots.budget);
            let open = reader.as_mut().map_err(|error| error.clone())?;
            let read = open.take_undecoded(rows).and_then(|undecoded| match undecoded {
                Some(undecoded) => Ok(Slot::Undecoded(undecoded, OnceLock::new())),
                None => open.read(rows, budget).map(Slot::Decoded),
            });
            let slot = read.inspect_err(|error| *reader = Err(error.clone()))?;
            if let Some(slots) = slots {
                slots.columns[column].get_or_init(|| slot);
            }
            cursor.next_row += rows;
        }
        Ok(())
    }
}

impl Records for Slice {
    fn count(&self) -> usize {
        self.slots.rows.len()
    }

    fn size(&self) -> usize {
        self.count().saturating_mul(self.shared.group.bytes_per_row()).min(self.shared.block_budget)
    }

    fn columns(&self) -> Option<&[Target]> {
        self.shared.layout.has_objects.then_some(&self.shared.layout.columns)
    }

    fn read(&self, columns: &[usize]) -> Result<Vec<Values>> {
        let Self { shared, slots } = self;
        for &column in columns {
            if let Some(mut cursor) = shared.cursors[column].try_lock() {
                // The failure is reported below, where the order of the columns does not depend on timing.
                let _ = shared.advance(column, &mut cursor, slots.rows.end);
            }
        }
        let read = |&column: &usize| loop {
            match slots.columns[column].get() {
                Some(Slot::Decoded(values)) => return Ok(values.clone()),
                Some(Slot::Undecoded(page, values)) => {
                    return values.get_or_init(|| page.decode(&slots.budget)).clone();
                }
                None => shared.advance(column, &mut shared.cursors[column].lock(), slots.rows.end)?,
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
        self.shared.living.lock().remove(&self.slots.rows.start);
    }
}

impl fmt::Debug for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rows {:?} of a group", self.slots.rows)
    }
}
