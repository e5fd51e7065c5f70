//! Reads a partition's columns by field id, in the forms that the caller wants.
//!
//! Only the footer and the pages with wanted rows are fetched, and each is checked against its hash first.

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Int64Array, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{
    Date32Type, Decimal128Type, Int32Type, Int64Type, Time64NanosecondType, TimestampMicrosecondType,
};
use foldhash::HashMap;
use moulin_types::form::{pack_tz, to_form, wide_array};
use moulin_types::variant::{PathStep, get_path};
use moulin_types::{ColumnBuilder, Form, Result, SqlType, TextFormats, Timestamp, TimestampKind, Value};
use serde::{Deserialize, Serialize};

use super::layout::Companion;
use super::leaf::{LeafReader, Picked};
use super::shredded::read_path;
use super::source::OpenPartition;
use super::{ListedPage, PartitionData, PartitionFiles, Picks};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WantedColumn {
    pub field_id: u32,
    pub sql_type: SqlType,
    /// Must be wide if the partition's statistics say that the column is.
    pub form: Form,
}

/// Reads any rows of each wanted column, front to back, and blocks as it does. A column that the partition lacks
/// is NULL, unless it is given an initial value. As an iterator, it yields a row count and every column.
pub struct PartitionReader {
    partition: Arc<OpenPartition>,
    wanted: Vec<WantedColumn>,
    initial_values: Vec<Value>,
    paths: Vec<Vec<PathStep>>,
    /// Each field's first leaf, by field id.
    places: HashMap<i32, usize>,
    /// Those that have been needed, by wanted column and leaf.
    leaves: HashMap<(usize, usize), LeafReader>,
    batch_rows: u32,
    /// Where the next window starts.
    position: u32,
    end: u32,
}

impl PartitionReader {
    pub fn open(
        files: &PartitionFiles,
        data: &PartitionData,
        checksum: u64,
        wanted: &[WantedColumn],
        batch_rows: usize,
    ) -> Result<Self> {
        let partition = OpenPartition::new(files, data, checksum)?;
        let schema = partition.metadata.file_metadata().schema_descr();
        let places = (0..schema.num_columns()).rev();
        let places = places.map(|leaf| (schema.get_column_root(leaf).get_basic_info().id(), leaf)).collect();
        Ok(Self {
            end: partition.rows(),
            partition: Arc::new(partition),
            wanted: wanted.to_vec(),
            initial_values: Vec::new(),
            paths: Vec::new(),
            places,
            leaves: HashMap::default(),
            batch_rows: batch_rows.try_into().unwrap_or(u32::MAX),
            position: 0,
        })
    }

    /// Sets, for each wanted column, the value that it has if the partition lacks it.
    #[must_use]
    pub fn with_initial_values(self, initial_values: Vec<Value>) -> Self {
        Self { initial_values, ..self }
    }

    /// Sets, for each wanted column that is semi-structured, the path in it at which it is read.
    pub fn follow(&mut self, paths: Vec<Vec<PathStep>>) {
        self.paths = paths;
    }

    /// Keeps the windows within these positions.
    pub fn confine(&mut self, rows: Range<u32>) {
        (self.position, self.end) = (rows.start, rows.end);
    }

    /// The next positions, at most a batch of them. It ends with a page where it can, which spares a copy.
    pub fn next_window(&mut self) -> Option<Range<u32>> {
        let (start, limit) = (self.position, self.end.min(self.position.saturating_add(self.batch_rows)));
        let pages = self.leaves.values().find_map(|leaf| leaf.directory.as_deref()).unwrap_or_default();
        let last = pages[..pages.partition_point(|page| page.rows.end <= limit)].last();
        self.position = last.map(|page| page.rows.end).filter(|&end| end > start).unwrap_or(limit);
        (start < limit).then_some(start..self.position)
    }

    /// The column's pages, if it has a directory whose bounds are the values of the column's narrow form.
    pub fn pages(&mut self, column: usize) -> Result<Option<Vec<ListedPage>>> {
        let wanted = self.wanted[column];
        let Some(&leaf) = self.places.get(&(wanted.field_id as i32)) else { return Ok(None) };
        let is_as_stored = match wanted.sql_type {
            SqlType::Number { scale, .. } => self.stored_scale(leaf) == scale,
            SqlType::Timestamp { kind, .. } => kind != TimestampKind::Tz,
            other => matches!(other, SqlType::Date | SqlType::Time { .. }),
        };
        if !is_as_stored || wanted.form == Form::Wide {
            return Ok(None);
        }
        Ok(self.leaf(column, leaf)?.directory.clone())
    }

    /// None of the rows may lie before one that has been read of this column. Only text comes as codes.
    pub fn read(&mut self, column: usize, picks: &Picks) -> Result<Picked> {
        let WantedColumn { field_id, sql_type, form } = self.wanted[column];
        let Some(&leaf) = self.places.get(&(field_id as i32)) else {
            return self.initial(column, picks.len()).map(Picked::Values);
        };
        if sql_type.is_semi_structured() {
            let (partition, path) = (Arc::clone(&self.partition), self.path(column).to_vec());
            let group = partition.metadata.file_metadata().schema_descr().get_column_root(leaf);
            let read = &mut |leaf| self.leaf(column, leaf)?.read(picks)?.values();
            return read_path(group, leaf, &path, read).map(Picked::Values);
        }
        let stored = match (self.leaf(column, leaf)?.read(picks)?, sql_type) {
            (Picked::Coded { codes, dictionary }, SqlType::Varchar { .. }) => {
                return Ok(Picked::Coded { codes, dictionary: text(&dictionary) });
            }
            (stored, _) => stored.values()?,
        };
        let array: ArrayRef = match sql_type {
            SqlType::Number { scale, .. } => numbers(stored, scale.saturating_sub(self.stored_scale(leaf))),
            SqlType::Varchar { .. } => text(&stored),
            SqlType::Date => Arc::new(stored.as_primitive::<Int32Type>().reinterpret_cast::<Date32Type>()),
            SqlType::Time { .. } => {
                Arc::new(stored.as_primitive::<Int64Type>().reinterpret_cast::<Time64NanosecondType>())
            }
            SqlType::Timestamp { kind, .. } => {
                let [nanos, offsets] = [Companion::Nanos, Companion::Offset].map(|companion| {
                    let leaf = self.places.get(&companion.field_id(field_id)).copied();
                    leaf.map(|leaf| self.leaf(column, leaf)?.read(picks)?.values()).transpose()
                });
                timestamps(stored.as_primitive(), nanos?, offsets?, kind)
            }
            _ => stored,
        };
        to_form(sql_type, &array, form).map(Picked::Values)
    }

    fn leaf(&mut self, column: usize, leaf: usize) -> Result<&mut LeafReader> {
        Ok(match self.leaves.entry((column, leaf)) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => place.insert(LeafReader::open(&self.partition, leaf)?),
        })
    }

    fn path(&self, column: usize) -> &[PathStep] {
        self.paths.get(column).map_or(&[], Vec::as_slice)
    }

    fn stored_scale(&self, leaf: usize) -> u8 {
        self.partition.metadata.file_metadata().schema_descr().column(leaf).type_scale().max(0) as u8
    }

    fn initial(&self, column: usize, rows: usize) -> Result<ArrayRef> {
        let WantedColumn { sql_type, form, .. } = self.wanted[column];
        let Some(value) = self.initial_values.get(column).filter(|value| !matches!(value, Value::Null))
        else {
            return Ok(new_null_array(&sql_type.arrow_type(form), rows));
        };
        let mut one = ColumnBuilder::new(sql_type, TextFormats::standard(), 1);
        one.append_value(value);
        let one = match self.path(column) {
            [] => to_form(sql_type, &one.finish(), form)?,
            path => get_path(&one.finish(), path),
        };
        Ok(take(&one, &UInt32Array::from_value(0, rows), None)?)
    }
}

impl Iterator for PartitionReader {
    type Item = Result<(usize, Vec<ArrayRef>)>;

    fn next(&mut self) -> Option<Self::Item> {
        let picks = Picks::all(self.next_window()?);
        let arrays = (0..self.wanted.len()).map(|column| self.read(column, &picks)?.values());
        Some(arrays.collect::<Result<_>>().map(|arrays| (picks.len(), arrays)))
    }
}

fn text(bytes: &ArrayRef) -> ArrayRef {
    // SAFETY: the bytes match their hash, so they are those that were written of a text column, which is UTF-8.
    Arc::new(unsafe { bytes.as_binary_view().clone().to_string_view_unchecked() })
}

/// `gained` is how many decimals the column has gained since. That change was checked against the numbers' bounds.
fn numbers(stored: ArrayRef, gained: u8) -> ArrayRef {
    let stored = match stored.as_primitive_opt::<Int32Type>() {
        Some(small) => Arc::new(small.unary::<_, Int64Type>(i64::from)),
        None => stored,
    };
    let factor = moulin_types::decimal::pow10(gained);
    match stored.as_primitive_opt::<Int64Type>() {
        Some(_) if gained == 0 => stored,
        Some(narrow) => wide_array(narrow.unary(|unscaled| i128::from(unscaled).wrapping_mul(factor))),
        None => wide_array(
            stored.as_primitive::<Decimal128Type>().unary(|unscaled| unscaled.wrapping_mul(factor)),
        ),
    }
}

fn timestamps(
    micros: &Int64Array,
    nanos: Option<ArrayRef>,
    offsets: Option<ArrayRef>,
    kind: TimestampKind,
) -> ArrayRef {
    if nanos.is_none() && kind != TimestampKind::Tz {
        return Arc::new(micros.reinterpret_cast::<TimestampMicrosecondType>());
    }
    let [nanos, offsets] = [&nanos, &offsets].map(|array| {
        let array = array.as_ref().map(|array| array.as_primitive::<Int32Type>());
        move |row| array.filter(|array| array.is_valid(row)).map_or(0, |array| array.value(row))
    });
    let values = micros.values().iter().enumerate().map(|(row, &micros)| {
        let nanos = i128::from(micros) * 1000 + i128::from(nanos(row));
        match kind {
            TimestampKind::Tz => pack_tz(Timestamp { nanos, offset_minutes: offsets(row) as i16 }),
            _ => nanos,
        }
    });
    wide_array(Decimal128Array::new(values.collect(), micros.nulls().cloned()))
}
