//! A hash of what a bound query computes. Names and the numbers of columns are no part of it.

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::Hash;
use std::mem::discriminant;

use moulin_types::{SqlType, TextFormats, Value};
use xxhash_rust::xxh3::Xxh3Default;

use crate::tree::{Aggregate, ColumnId, Flatten, JoinKind, Op, Relation, Scalar, WindowFunction};

/// Raise this when a query is cut into other steps, or they store other columns.
const LAYOUT: u32 = 1;

pub(super) fn of(relation: &Relation, values: &[Scalar], formats: &TextFormats) -> String {
    let mut shape =
        Shape { hasher: Xxh3Default::new(), numbers: HashMap::new(), formats, reads_formats: false };
    shape.add(LAYOUT);
    relation.visit(&mut |operator| shape.operator(operator));
    values.iter().for_each(|value| shape.scalar(value));
    shape.add(shape.reads_formats.then_some(formats));
    format!("{:032x}", shape.hasher.digest128())
}

struct Shape<'a> {
    hasher: Xxh3Default,
    /// Each column's place in the order of first mention.
    numbers: HashMap<ColumnId, usize>,
    formats: &'a TextFormats,
    /// Whether the session's formats and time zone may have a bearing on the result.
    reads_formats: bool,
}

impl Shape<'_> {
    fn add(&mut self, fact: impl Debug) {
        format!("{fact:?}").hash(&mut self.hasher);
    }

    fn columns(&mut self, ids: impl IntoIterator<Item = ColumnId>) {
        let number = |id| {
            let next = self.numbers.len();
            *self.numbers.entry(id).or_insert(next)
        };
        ids.into_iter().map(number).collect::<Vec<_>>().hash(&mut self.hasher);
    }

    fn operator(&mut self, operator: &Relation) {
        (discriminant(operator), operator.inputs().len()).hash(&mut self.hasher);
        match operator {
            Relation::Table { snapshot, columns } => {
                self.add(snapshot.table_id);
                snapshot
                    .schema
                    .columns
                    .iter()
                    .for_each(|column| self.add((column.field_id, column.sql_type)));
                self.columns(columns.iter().copied());
            }
            Relation::Rows { batch, columns } => {
                for ((_, sql_type), array) in columns.iter().zip(batch.columns()) {
                    (0..array.len()).for_each(|row| self.add(Value::at(*sql_type, array, row)));
                }
                self.columns(columns.iter().map(|(id, _)| *id));
            }
            Relation::Sequence { rows, column, .. } => {
                self.add(rows);
                self.columns([*column]);
            }
            Relation::Flatten { options, columns, .. } => {
                let Flatten { path: _, path_text, outer, recursive, objects, arrays } = options;
                self.add((path_text, outer, recursive, objects, arrays));
                self.columns(columns.iter().copied());
            }
            Relation::Project { columns, .. }
            | Relation::Extend { columns, .. }
            | Relation::Window { columns, .. } => self.columns(columns.iter().map(|(id, _)| *id)),
            Relation::Aggregate { keys, aggregates, .. } => {
                self.columns(keys.iter().map(|(id, _)| *id));
                self.columns(aggregates.iter().map(|(id, _)| *id));
            }
            Relation::UnionAll { columns, .. } | Relation::Recursive { columns, .. } => {
                self.columns(columns.iter().copied());
            }
            Relation::PreviousRound { columns } => self.columns(columns.iter().map(|(id, _)| *id)),
            Relation::Number { column, .. } => self.columns([*column]),
            Relation::Join { kind, .. } => {
                discriminant(kind).hash(&mut self.hasher);
                self.columns(if let JoinKind::Mark(mark) = kind { Some(*mark) } else { None });
            }
            Relation::Sort { keys, .. } => {
                keys.iter().for_each(|key| self.add((key.ascending, key.nulls_first)))
            }
            Relation::Limit { skip, fetch, .. } => self.add((skip, fetch)),
            Relation::Unit
            | Relation::Source { .. }
            | Relation::Shared(_)
            | Relation::Barrier { .. }
            | Relation::Keep { .. }
            | Relation::Filter { .. } => {}
        }
        operator.scalars().into_iter().for_each(|value| self.scalar(value));
    }

    fn scalar(&mut self, value: &Scalar) {
        value.visit(&mut |node| {
            (node.sql_type, node.specification(), node.args.len()).hash(&mut self.hasher);
            let is_numeric =
                |value: &Scalar| matches!(value.sql_type, SqlType::Number { .. } | SqlType::Float);
            match &node.op {
                Op::Cast(mode, _) if is_numeric(node) && is_numeric(&node.args[0]) => self.add(mode),
                op => self.op(op),
            }
        });
    }

    fn op(&mut self, op: &Op) {
        discriminant(op).hash(&mut self.hasher);
        self.reads_formats |=
            matches!(op, Op::Cast(..) | Op::Kernel(_) | Op::Aggregate { function: Aggregate::Fold(_), .. });
        match op {
            Op::Column(id) => self.columns([*id]),
            Op::Literal(value) => self.add(value),
            Op::Cast(mode, formats) => self.add((mode, (**formats != *self.formats).then_some(formats))),
            Op::Arithmetic(operation) => self.add(operation),
            Op::Compare(operator) => self.add(operator),
            Op::Like { ignore_case } => self.add(ignore_case),
            Op::Kernel(kernel) => self.add(&kernel.label),
            Op::Aggregate { function, distinct } => self.add((function, distinct)),
            Op::Window(window) => {
                self.add((window.partition_keys, &window.order, window.frame));
                match &window.function {
                    WindowFunction::Positional(function) => self.add(function),
                    WindowFunction::Aggregate(function) => self.op(function),
                    WindowFunction::Kernel(kernel) => self.add(&kernel.label),
                }
            }
            Op::Member(_)
            | Op::InList
            | Op::And
            | Op::Or
            | Op::Not
            | Op::IsNull
            | Op::Case
            | Op::Concealed
            | Op::NextValue(_)
            | Op::Grouping
            | Op::Subquery(_) => {}
        }
    }
}
