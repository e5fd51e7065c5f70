//! A table's columns, and changing them without touching its data.
//!
//! Partitions hold columns by field id, and an id is never used twice in a table. Every partition meets
//! its table's constraints: a change of columns is checked against the partitions, and new partitions
//! against the columns, both within their commit. So rows that were prepared before a change may commit
//! after it, with the result that the other order would have had.

use std::collections::{BTreeMap, HashSet};

use moulin_types::form::pack_tz;
use moulin_types::{
    ColumnBuilder, Error, ErrorCode, Form, Result, SqlType, TextFormats, TimestampKind, Value, decimal,
    quote_identifier,
};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::commit::Transaction;
use super::object::ObjectId;
use super::reader::Reader;
use super::sequence::NEXT_VALUE_FUNCTION;
use crate::partition::{Bounds, ColumnStats, NewPartition, PartitionStats};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// Names the column in partitions, whatever it is called later.
    pub field_id: u32,
    pub name: String,
    pub sql_type: SqlType,
    pub nullable: bool,
    /// The DEFAULT expression, as SQL text.
    pub default: Option<String>,
    /// The value of rows that are older than the column. `None` if there can be no such rows.
    pub initial: Option<Value>,
    pub comment: Option<String>,
    /// A load chose the type, so later loads may give a NUMBER more decimals.
    pub is_inferred: bool,
    /// The specification of a VARCHAR's collation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    /// The CHECK constraints that read this column before any other. Whoever writes rows enforces them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    /// As SQL text.
    pub condition: String,
}

/// A table's columns. Its object's definition is this, and may carry further fields beside `columns`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableSchema {
    pub columns: Vec<Column>,
}

/// The change that a load makes to its table's columns.
#[derive(Clone, Debug)]
pub struct Evolution {
    table_id: ObjectId,
    base: TableSchema,
    next_field_id: u32,
    /// The columns to write the load's partitions with.
    pub schema: TableSchema,
}

impl Column {
    /// A nullable column without a default.
    pub fn new(field_id: u32, name: impl Into<String>, sql_type: SqlType) -> Self {
        let (name, initial) = (name.into(), Some(Value::Null));
        Self {
            field_id,
            name,
            sql_type,
            nullable: true,
            default: None,
            initial,
            comment: None,
            is_inferred: false,
            collation: None,
            checks: Vec::new(),
        }
    }

    /// Of a NUMBER, and otherwise 0.
    pub fn scale(&self) -> u8 {
        self.sql_type.number_scale()
    }

    /// Whether the default draws from a sequence, as that of an identity column does.
    pub fn has_sequence(&self) -> bool {
        self.default.as_ref().is_some_and(|default| default.contains(NEXT_VALUE_FUNCTION))
    }

    /// The statistics of a partition that is older than the column, unless the column is NULL there.
    fn initial_stats(&self) -> Option<ColumnStats> {
        let value = self.initial.as_ref()?;
        let only = |integer| Some(Bounds::Integer(integer, integer));
        let bounds = match (value, self.sql_type) {
            (Value::Null, _) => return None,
            (Value::Boolean(flag), _) => only((*flag).into()),
            (Value::Number(unscaled), _) => only(*unscaled),
            (Value::Date(days), _) => only((*days).into()),
            (Value::Time(nanos), _) => only((*nanos).into()),
            (Value::Timestamp(time), SqlType::Timestamp { kind: TimestampKind::Tz, .. }) => {
                only(pack_tz(*time))
            }
            (Value::Timestamp(time), _) => only(time.nanos),
            (Value::Text(text), _) => Some(Bounds::Text(text.clone(), text.clone())),
            (Value::Float(_) | Value::Binary(_) | Value::Variant(_), _) => None,
        };
        let mut one = ColumnBuilder::new(self.sql_type, TextFormats::standard(), 1);
        one.append_value(value);
        let wide = Form::of(one.finish().data_type()) == Form::Wide;
        Some(ColumnStats { field_id: self.field_id, nulls: 0, scale: self.scale(), wide, bounds })
    }

    /// What a partition holds that the column does not allow.
    pub(crate) fn misfit(&self, partition: &PartitionStats) -> Option<&'static str> {
        let initial;
        let stats = match partition.column(self.field_id) {
            None if self.initial.is_none() => return Some("rows without a value"),
            None => {
                initial = self.initial_stats();
                initial.as_ref()
            }
            stored => stored,
        };
        if !self.nullable && stats.is_none_or(|stats| stats.nulls > 0) {
            return Some("NULL values");
        }
        match (self.sql_type, stats?.bounds.as_ref()?) {
            (SqlType::Number { precision, scale }, &Bounds::Integer(min, max)) => {
                let precision = precision - scale + stats?.scale.min(scale);
                let fits = [min, max].iter().all(|&bound| decimal::fits_precision(bound, precision));
                (!fits).then_some("values with too many digits")
            }
            _ => None,
        }
    }
}

impl TableSchema {
    /// Completes the statistics of partitions with the columns, and the decimals, that were added after them.
    pub(crate) fn complete<'a>(&self, partitions: impl Iterator<Item = &'a mut PartitionStats>) {
        let initial: Vec<_> = self.columns.iter().filter_map(Column::initial_stats).collect();
        let rescalable: Vec<_> =
            self.columns.iter().filter(|column| column.is_inferred && column.scale() > 0).collect();
        for PartitionStats { columns } in partitions {
            for column in &rescalable {
                if let Ok(place) = columns.binary_search_by_key(&column.field_id, |stored| stored.field_id) {
                    columns[place] = columns[place].at_scale(column.scale());
                }
            }
            for stats in &initial {
                if let Err(place) = columns.binary_search_by_key(&stats.field_id, |stored| stored.field_id) {
                    columns.insert(place, stats.clone());
                }
            }
        }
    }

    /// Fails if the columns have changed, since the partition was written, in a way that its rows break.
    pub(super) fn admit(&self, partition: &NewPartition) -> Result<()> {
        let misfit = self.columns.iter().find_map(|column| Some((column, column.misfit(&partition.stats)?)));
        let Some((column, misfit)) = misfit else { return Ok(()) };
        let name = quote_identifier(&column.name);
        let message =
            format!("Column {name} was altered while this statement ran, and no longer takes {misfit}.");
        Err(Error::new(ErrorCode::Conflict, message))
    }

    fn last_field_id(&self) -> u32 {
        self.columns.iter().map(|column| column.field_id).max().unwrap_or(0)
    }
}

impl Reader {
    /// The lowest field id above every one that the table has ever had.
    pub fn next_field_id(&self, table_id: ObjectId) -> Result<u32> {
        let schema: TableSchema = self.table(table_id)?.definition()?;
        let sql = "SELECT last_field_id FROM table_heads WHERE table_id = ?1";
        let retired: u32 = self.query_one(sql, &[&table_id], |row| row.get(0))?;
        Ok(retired.max(schema.last_field_id()) + 1)
    }

    /// Plans to append those of the `added` columns that the table lacks, and to drop NOT NULL from the
    /// `relaxed` field ids.
    pub fn plan_evolution(
        &self,
        table_id: ObjectId,
        added: &[(String, SqlType)],
        relaxed: &[u32],
    ) -> Result<Evolution> {
        let base: TableSchema = self.table(table_id)?.definition()?;
        let next_field_id = self.next_field_id(table_id)?;
        let mut columns = base.columns.clone();
        columns.iter_mut().for_each(|column| column.nullable |= relaxed.contains(&column.field_id));
        let mut names: HashSet<_> = base.columns.iter().map(|column| &column.name).collect();
        let new = added.iter().filter(|(name, _)| names.insert(name)).zip(next_field_id..);
        columns.extend(new.map(|((name, sql_type), field_id)| Column {
            is_inferred: true,
            ..Column::new(field_id, name, *sql_type)
        }));
        Ok(Evolution { table_id, base, next_field_id, schema: TableSchema { columns } })
    }
}

impl Transaction<'_> {
    /// Replaces a table's columns, unless its rows do not fit them. A new column's field id must come from
    /// [`Reader::next_field_id`], and a type may change only in length or precision, or gain
    /// decimals if it [is inferred](Column::is_inferred).
    pub fn set_columns(&self, table_id: ObjectId, columns: &[Column]) -> Result<()> {
        let mut table = self.table(table_id)?;
        let old: TableSchema = table.definition()?;
        let may_refuse =
            |column: &&Column| match old.columns.iter().find(|old| old.field_id == column.field_id) {
                Some(old) => old.sql_type != column.sql_type || (old.nullable && !column.nullable),
                None => column.misfit(&PartitionStats::default()).is_some(),
            };
        let changed: Vec<_> = columns.iter().filter(may_refuse).collect();
        if !changed.is_empty() {
            let partitions = self.partitions(table_id)?;
            for column in changed {
                if let Some(misfit) = partitions.iter().find_map(|partition| column.misfit(&partition.stats))
                {
                    let name = quote_identifier(&column.name);
                    return Err(Error::invalid(format!(
                        "Column {name} cannot be defined so: the table has {misfit} in it."
                    )));
                }
            }
        }
        let sql = "UPDATE table_heads SET last_field_id = ?2 WHERE table_id = ?1 AND last_field_id < ?2";
        // The new columns count too: a clone of an earlier version shares what is known of them, such as their filters.
        let last = columns.iter().map(|column| column.field_id).fold(old.last_field_id(), u32::max);
        self.execute(sql, &[&table_id, &last])?;
        let mut definition: BTreeMap<String, Box<RawValue>> = table.definition()?;
        definition.insert("columns".to_owned(), to_raw_value(columns).map_err(Error::internal)?);
        table.set_definition(&definition)?;
        self.update_object(&table)
    }

    /// Gives the table the columns of `evolution`. Returns false, having written nothing, if they have
    /// changed in some other way since it was planned: its field ids may then stand for other columns.
    pub fn evolve(&self, evolution: &Evolution) -> Result<bool> {
        let Evolution { table_id, base, next_field_id, schema } = evolution;
        let current: TableSchema = self.table(*table_id)?.definition()?;
        if current == *schema {
            return Ok(true);
        }
        if current != *base || self.next_field_id(*table_id)? != *next_field_id {
            return Ok(false);
        }
        self.set_columns(*table_id, &schema.columns).map(|()| true)
    }
}
