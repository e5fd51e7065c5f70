//! FLATTEN: a row for each member of a semi-structured value.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewBuilder, UInt32Array};
use arrow::compute::{take, take_record_batch};
use datafusion::error::Result;
use moulin_types::variant::{Variant, VariantColumn};
use moulin_types::{ColumnBuilder, SqlType, TextFormats};

use super::{Algorithm, Batches, Layout, Portable, Task};
use crate::tree::{Flatten, FlattenColumn};

pub(crate) struct Flattener {
    options: Flatten,
    columns: Vec<FlattenColumn>,
    /// The input rows that have been numbered for SEQ.
    seen: AtomicI64,
}

impl Flattener {
    pub fn new(options: Flatten, columns: Vec<FlattenColumn>) -> Self {
        Self { options, columns, seen: AtomicI64::new(0) }
    }

    /// Expands rows from `next_row` on, until a batch is full.
    fn expand(
        &self,
        task: &Task,
        batch: &RecordBatch,
        next_row: &mut usize,
        first_seq: i64,
    ) -> Result<RecordBatch> {
        let _timer = task.busy.timer();
        let inputs = VariantColumn::new(batch.column(task.args[0]));
        let mut members = Members {
            options: &self.options,
            paths: self.columns.contains(&FlattenColumn::Path).then(StringViewBuilder::new),
            path: self.options.path_text.clone(),
            found: Vec::new(),
            containers: Vec::new(),
        };
        let mut parents = Vec::new();
        while *next_row < batch.num_rows() && parents.len() < task.batch_rows() {
            let root = inputs.get(*next_row).and_then(|input| input.at_path(&self.options.path));
            let is_container = root.is_some_and(|root| members.walk(root));
            if self.options.outer && members.found.len() == parents.len() {
                members.add_placeholder(is_container);
            }
            parents.resize(members.found.len(), *next_row as u32);
            *next_row += 1;
        }
        let parents = UInt32Array::from(parents);
        let Members { found, containers, mut paths, .. } = members;
        let column = |column: &FlattenColumn| -> Result<ArrayRef> {
            Ok(match column {
                FlattenColumn::Seq => Arc::new(Int64Array::from_iter_values(
                    parents.values().iter().map(|row| first_seq + i64::from(*row)),
                )),
                FlattenColumn::Key => {
                    Arc::new(found.iter().map(|member| member.key).collect::<arrow::array::StringViewArray>())
                }
                FlattenColumn::Path => Arc::new(paths.take().unwrap_or_default().finish()),
                FlattenColumn::Index => {
                    Arc::new(found.iter().map(|member| member.index).collect::<Int64Array>())
                }
                FlattenColumn::Value => variants(found.iter().map(|member| member.value)),
                FlattenColumn::This => {
                    let positions: UInt32Array = found.iter().map(|member| member.container).collect();
                    take(&variants(containers.iter().copied().map(Some)), &positions, None)?
                }
            })
        };
        let added = self.columns.iter().map(column).collect::<Result<Vec<_>>>()?;
        task.extend(&take_record_batch(batch, &parents)?, added)
    }
}

impl Algorithm for Flattener {
    fn name(&self) -> &'static str {
        "Flatten"
    }

    fn layout(&self) -> Layout {
        Layout::Rowwise
    }

    fn portable(&self) -> Option<Portable> {
        let numbers_rows = self.columns.contains(&FlattenColumn::Seq);
        (!numbers_rows).then(|| Portable::Flatten(self.options.clone(), self.columns.clone()))
    }

    fn run(self: Arc<Self>, task: Task) -> Result<Batches> {
        task.feed(move |task, batch| {
            let rows = batch.as_ref().map_or(0, RecordBatch::num_rows);
            let first_seq = 1 + self.seen.fetch_add(rows as i64, Ordering::Relaxed);
            let (this, task, mut next_row) = (Arc::clone(&self), Arc::clone(task), 0);
            Ok(std::iter::from_fn(move || {
                let batch = batch.as_ref().filter(|_| next_row < rows)?;
                Some(this.expand(&task, batch, &mut next_row, first_seq))
            }))
        })
    }
}

pub(crate) fn variants<'a>(values: impl Iterator<Item = Option<Variant<'a>>>) -> ArrayRef {
    let mut column = ColumnBuilder::new(SqlType::Variant, TextFormats::standard(), values.size_hint().0);
    for value in values {
        match value {
            Some(value) => column.variants().append(value),
            None => column.append_null(),
        }
    }
    column.finish()
}

struct Member<'a> {
    key: Option<&'a str>,
    index: Option<i64>,
    value: Option<Variant<'a>>,
    /// A position in [`Members::containers`].
    container: Option<u32>,
}

struct Members<'a> {
    options: &'a Flatten,
    found: Vec<Member<'a>>,
    containers: Vec<Variant<'a>>,
    /// `None` if nothing reads PATH, which then is not kept either.
    paths: Option<StringViewBuilder>,
    path: String,
}

impl<'a> Members<'a> {
    /// Returns whether the value is of a kind that has members.
    fn walk(&mut self, value: Variant<'a>) -> bool {
        let container = Some(self.containers.len() as u32);
        if let Some(object) = value.as_object().filter(|_| self.options.objects) {
            self.containers.push(value);
            for (key, value) in object.iter() {
                self.add(Member { key: Some(key), index: None, value: Some(value), container });
            }
        } else if let Some(array) = value.as_array().filter(|_| self.options.arrays) {
            self.containers.push(value);
            for (index, value) in (0..array.len()).filter_map(|index| Some((index, array.get(index)?))) {
                self.add(Member { key: None, index: Some(index as i64), value: Some(value), container });
            }
        } else {
            return false;
        }
        true
    }

    fn add(&mut self, member: Member<'a>) {
        let (parent_path, value) = (self.path.len(), member.value);
        if let Some(paths) = &mut self.paths {
            let dot = if parent_path == 0 { "" } else { "." };
            // Writing to a string cannot fail.
            let _ = match member.key {
                Some(key) if is_plain(key) => write!(self.path, "{dot}{key}"),
                Some(key) => write!(self.path, "['{}']", key.replace('\'', "''")),
                None => write!(self.path, "[{}]", member.index.unwrap_or(0)),
            };
            paths.append_value(&self.path);
        }
        self.found.push(member);
        if let Some(value) = value.filter(|_| self.options.recursive) {
            self.walk(value);
        }
        self.path.truncate(parent_path);
    }

    /// The row that OUTER gives for an empty container, or for none.
    fn add_placeholder(&mut self, has_container: bool) {
        let container = has_container.then(|| self.containers.len() as u32 - 1);
        self.found.push(Member { key: None, index: None, value: None, container });
        if let Some(paths) = &mut self.paths {
            paths.append_option(has_container.then_some(&self.path));
        }
    }
}

fn is_plain(key: &str) -> bool {
    key.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$')
}
