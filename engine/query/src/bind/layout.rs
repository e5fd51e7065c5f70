//! Binds a table's clustering key and searched columns, so that its scan can recognise them in its filters.

use std::collections::HashMap;

use moulin_sql::ast;
use moulin_storage::layout::KeyDefinition;
use moulin_storage::{Column, TableSnapshot};
use moulin_types::Result;

use super::{Binder, Scope};
use crate::BindContext;
use crate::formula::NoNames;
use crate::layout::{Shortcuts, key_expressions, key_inputs};
use crate::tree::{ColumnId, Scalar};

/// By the first column of the table that they are over.
pub(crate) type TableShortcuts = HashMap<ColumnId, Shortcuts<Scalar>>;

impl Binder<'_> {
    pub fn key_parts<'c>(
        &mut self,
        exprs: &[ast::Expr],
        inputs: impl Iterator<Item = (&'c Column, Scalar)>,
    ) -> Result<Vec<Scalar>> {
        let scope = Scope::of_inputs(None, inputs.map(|(column, value)| (column.name.clone(), value)));
        exprs.iter().map(|expr| self.column_expr(expr, &scope, "CLUSTER BY")).collect()
    }

    /// `values` are those of the snapshot's columns.
    pub(super) fn note_shortcuts(&mut self, snapshot: &TableSnapshot, values: &[Scalar]) -> Result<()> {
        let first = values.first().and_then(Scalar::as_column).filter(|_| !snapshot.partitions.is_empty());
        let Some(first) = first else { return Ok(()) };
        let Some((cluster_by, layout)) = self.context.names.layout(snapshot.table_id)? else { return Ok(()) };
        let columns = &snapshot.schema.columns;
        let by_field: HashMap<_, _> = columns.iter().map(|column| column.field_id).zip(values).collect();
        let searched = layout.search.targets(columns).into_iter();
        let searched =
            searched.map(|(_, column)| (column.clone(), by_field[&column.field_id].clone())).collect();
        // A key need not fit the columns that the table had in the past.
        let key = cluster_by.and_then(|text| self.known_parts(layout.key(&text), columns, &by_field).ok());
        let (signature, key_parts) = key.unwrap_or_default();
        self.shortcuts.insert(first, Shortcuts { signature, key_parts, searched });
        Ok(())
    }

    /// The key's signature, and those of its expressions that mean here what they meant to storage.
    fn known_parts(
        &mut self,
        key: KeyDefinition,
        columns: &[Column],
        by_field: &HashMap<u32, &Scalar>,
    ) -> Result<(u64, Vec<(usize, Scalar)>)> {
        let (inputs, exprs) = (key_inputs(key.text, columns)?, key_expressions(key.text)?);
        // None of this statement's functions, variables or parameters may stand in for what the text names.
        let context = BindContext { names: &NoNames, binds: &[], ..self.context.clone() };
        let mut binder = Binder { column_count: self.column_count, ..Binder::new(&context) };
        binder.typer.statement_formats = self.typer.statement_formats.clone();
        std::mem::swap(&mut binder.typer.paths, &mut self.typer.paths);
        let parts =
            binder.key_parts(&exprs, inputs.iter().map(|input| (input, by_field[&input.field_id].clone())));
        std::mem::swap(&mut binder.typer.paths, &mut self.typer.paths);
        let has_same_formats = *key.formats == *context.formats;
        let parts =
            parts?.into_iter().enumerate().filter(|(_, part)| has_same_formats || part.as_column().is_some());
        Ok((key.signature(&inputs)?, parts.collect()))
    }
}
