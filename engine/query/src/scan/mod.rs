//! Reads one version of a table for DataFusion.
//!
//! The scan is fixed by its snapshot: later commits, TRUNCATE and DROP do not change what it reads. Filters
//! skip partitions by the catalog's statistics, and pages and rows where that pays; they are still applied to the rows
//! that remain.

mod batches;
mod exec;
mod fingerprint;
mod join_keys;
mod key_bounds;
mod limits;
mod mesh;
mod pages;
mod prune;
mod search;
mod shipped;
mod sieve;
mod source;
mod spec;
mod summary;

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use moulin_storage::partition::{Bounds, WantedColumn};
use moulin_storage::{Column, Partition, Store, TableSnapshot};
use moulin_types::variant::PathStep;
use moulin_types::{Form, SqlType, TimestampKind, Value};

use batches::Shelf;
use exec::ScanExec;
pub(crate) use fingerprint::fingerprint;
pub(crate) use join_keys::share_join_keys;
pub(crate) use limits::stop_filters_at_limits;
pub(crate) use shipped::{ShippedScan, bytes_read};
pub(crate) use source::{SourceScan, conform};
use spec::ScanSpec;
pub(crate) use summary::AnswerFromStatistics;

/// What a snapshot's statistics prove about a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ColumnFacts {
    /// The form in which the scan yields the column: narrow if every value fits it.
    pub form: Form,
    /// The least and greatest value as `form` holds them, for a type that Arrow holds as integers.
    pub range: Option<(i128, i128)>,
}

impl ColumnFacts {
    fn of(column: &Column, partitions: &[Partition]) -> Self {
        let stats = partitions.iter().filter_map(|partition| partition.stats.column(column.field_id));
        let zoned = matches!(column.sql_type, SqlType::Timestamp { kind: TimestampKind::Tz, .. });
        let form = if zoned || stats.clone().any(|stats| stats.wide) { Form::Wide } else { Form::Narrow };
        let ranges = stats.filter_map(|stats| integer_range(stats.bounds.as_ref()?, column.sql_type, form));
        Self { form, range: ranges.reduce(|left, right| (left.0.min(right.0), left.1.max(right.1))) }
    }
}

/// The catalog keeps timestamps' bounds in nanoseconds, where the narrow form counts microseconds.
fn integer_range(bounds: &Bounds, sql_type: SqlType, form: Form) -> Option<(i128, i128)> {
    match (bounds, sql_type, form) {
        (&Bounds::Integer(min, max), SqlType::Timestamp { .. }, Form::Narrow) => {
            Some((min / 1000, max / 1000))
        }
        (&Bounds::Integer(min, max), ..) => Some((min, max)),
        _ => None,
    }
}

/// A table's snapshot, with one nullable field for each of its columns, under the column's name.
pub struct TableScan {
    store: Arc<Store>,
    snapshot: TableSnapshot,
    facts: Vec<ColumnFacts>,
    /// For each column, the path within the stored value that it holds.
    paths: Vec<Vec<PathStep>>,
    schema: SchemaRef,
    /// Over the fields of `schema`.
    pub shortcuts: Option<crate::layout::Shortcuts<Expr>>,
}

impl TableScan {
    /// After the snapshot's columns come `parts`: each what a column, by its place, has at a path.
    pub fn new(store: Arc<Store>, mut snapshot: TableSnapshot, parts: Vec<(usize, Vec<PathStep>)>) -> Self {
        let columns = &mut snapshot.schema.columns;
        let mut paths = vec![Vec::new(); columns.len()];
        for (number, (place, path)) in parts.into_iter().enumerate() {
            let mut name = format!("{}:{number}", columns[place].name);
            while columns.iter().any(|column| column.name == name) {
                name.push('_');
            }
            columns.push(Column { name, sql_type: SqlType::Variant, ..columns[place].clone() });
            paths.push(path);
        }
        let columns = &snapshot.schema.columns;
        let facts: Vec<_> =
            columns.iter().map(|column| ColumnFacts::of(column, &snapshot.partitions)).collect();
        let fields = columns.iter().zip(&facts);
        let fields = fields
            .map(|(column, facts)| Field::new(&column.name, column.sql_type.arrow_type(facts.form), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Self { store, snapshot, facts, paths, schema, shortcuts: None }
    }

    pub fn column_facts(&self, index: usize) -> ColumnFacts {
        self.facts[index]
    }

    pub fn row_count(&self) -> u64 {
        self.snapshot.live_rows()
    }

    pub fn reads_changes(&self) -> bool {
        self.snapshot.version == crate::past::CHANGES_VERSION
    }

    fn wanted(&self, index: usize) -> WantedColumn {
        let Column { field_id, sql_type, .. } = self.snapshot.schema.columns[index];
        WantedColumn { field_id, sql_type, form: self.facts[index].form }
    }
}

impl fmt::Debug for TableScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TableScan(table {} at version {})", self.snapshot.table_id, self.snapshot.version)
    }
}

#[async_trait]
impl TableProvider for TableScan {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (filters, limit) =
            if crate::optimize::uses_statistics(state.config()) { (filters, limit) } else { (&[][..], None) };
        let mut partitions = prune::partitions_to_read(self, state, filters)?;
        if let (Some(limit), []) = (limit, filters) {
            let mut rows = 0;
            partitions.retain(|partition| {
                let needed = rows < limit as u64;
                rows += partition.live_rows();
                needed
            });
        }
        let indices = projection.cloned().unwrap_or_else(|| (0..self.facts.len()).collect());
        let columns =
            indices.iter().map(|&index| (self.schema.field(index).name().clone(), self.wanted(index)));
        let mut spec = ScanSpec::new(columns.collect(), &partitions, state.config().target_partitions());
        let initial =
            |&index: &usize| self.snapshot.schema.columns[index].initial.clone().unwrap_or(Value::Null);
        spec.initial_values = indices.iter().map(initial).collect();
        spec.paths = indices.iter().map(|&index| self.paths[index].clone()).collect();
        Ok(Arc::new(ScanExec::new(Shelf::Store(self.store.clone()), spec).of_table(&self.snapshot)))
    }
}

#[cfg(test)]
mod tests;
