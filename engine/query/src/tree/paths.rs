//! The paths that a statement follows into stored columns. A scan reads each as a column of its own, which spares
//! the rest of the value.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};

use moulin_types::variant::PathStep;

use super::ColumnId;

/// Their columns are numbered from here, above those of the binder and below those of draws.
const FIRST_ID: u32 = 1 << 30;

#[derive(Default)]
pub(crate) struct StoredPaths {
    by_column: RefCell<HashMap<ColumnId, BTreeMap<Vec<PathStep>, ColumnId>>>,
    count: Cell<u32>,
}

impl StoredPaths {
    /// `column` is a table's, and semi-structured.
    pub fn offer(&self, column: ColumnId) {
        self.by_column.borrow_mut().insert(column, BTreeMap::new());
    }

    /// `None` unless the column was offered.
    pub fn column_for(&self, column: ColumnId, path: &[PathStep]) -> Option<ColumnId> {
        let unused = || ColumnId(FIRST_ID + self.count.replace(self.count.get() + 1));
        Some(*self.by_column.borrow_mut().get_mut(&column)?.entry(path.to_vec()).or_insert_with(unused))
    }

    pub fn of(&self, column: ColumnId) -> BTreeMap<Vec<PathStep>, ColumnId> {
        self.by_column.borrow().get(&column).cloned().unwrap_or_default()
    }
}
