//! Gathers the changes to one table.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array};
use moulin_storage::{Addresses, RowChanges, TableSnapshot};
use moulin_types::{Result, Rows};

use crate::StatementContext;
use crate::dml::RowWriter;

/// What becomes of a computed row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Skipped,
    Inserted,
    /// It is the new image of the row with this id.
    Updates(i64),
}

pub(super) struct Edit<'a> {
    before: &'a TableSnapshot,
    /// With the old images of updated rows.
    pub deleted: Addresses,
    inserted: RowWriter,
    updated: RowWriter,
}

impl<'a> Edit<'a> {
    pub fn new(context: &StatementContext, before: &'a TableSnapshot) -> Result<Self> {
        Ok(Self {
            before,
            deleted: Addresses::default(),
            inserted: RowWriter::new(context, &before.schema)?,
            updated: RowWriter::new(context, &before.schema.with_row_ids())?,
        })
    }

    /// `columns` start with the table's.
    pub fn write(&mut self, columns: &[ArrayRef], fates: &[Fate]) -> Result<()> {
        let ids = fates.iter().map(|fate| if let Fate::Updates(id) = fate { *id } else { 0 });
        let mut columns = columns[..self.before.schema.columns.len()].to_vec();
        columns.push(Arc::new(Int64Array::from_iter_values(ids)));
        let places = Vec::from_iter(0..columns.len());
        let batch = Rows::batch_of(std::iter::repeat(""), columns, fates.len())?;
        let chosen = |test: fn(&Fate) -> bool| BooleanArray::from(fates.iter().map(test).collect::<Vec<_>>());
        self.inserted.write(&batch, &places, &chosen(|fate| *fate == Fate::Inserted))?;
        self.updated.write(&batch, &places, &chosen(|fate| matches!(fate, Fate::Updates(_))))
    }

    pub fn finish(self) -> Result<RowChanges> {
        Ok(RowChanges {
            deleted: self.deleted.into_deletions(self.before.partitions.clone()),
            updated: self.updated.finish()?,
            inserted: self.inserted.finish()?,
            ..unchanged(self.before)
        })
    }
}

pub(super) fn unchanged(table: &TableSnapshot) -> RowChanges {
    RowChanges {
        table: table.table_id,
        read_version: table.version,
        deleted: Vec::new(),
        updated: Vec::new(),
        inserted: Vec::new(),
    }
}
