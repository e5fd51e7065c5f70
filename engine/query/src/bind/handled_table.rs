//! Table functions whose body is a handler. It gives each input row an ARRAY of output rows, which FLATTEN
//! spreads. With OVER it runs as a window function, on whole partitions in order; without, on each batch.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use moulin_sql::ast;
use moulin_types::{Error, Result, SqlType};

use super::scope::Entry;
use super::{Binder, BoundQuery, Output, Scope};
use crate::StoredRoutine;
use crate::tree::{Flatten, FlattenColumn, Forms, Frame, Kernel, Op, Over, Relation, Scalar, WindowFunction};

/// The rows that a table function writes at the end of a partition, which come from no one input row.
pub(crate) struct ClosingRows {
    is_closing: Scalar,
    partition: Vec<Scalar>,
}

impl ClosingRows {
    /// In those rows, the columns to the function's left are NULL unless the partition decides them.
    pub(super) fn blank(&self, left: &mut [Entry]) {
        for entry in left.iter_mut().filter(|entry| !self.partition.contains(&entry.value)) {
            let null = Scalar::null(entry.value.sql_type);
            entry.value = Scalar::choose(self.is_closing.clone(), null, entry.value.clone());
        }
    }
}

impl Binder<'_> {
    pub(super) fn handled_table(
        &mut self,
        function: &StoredRoutine,
        columns: &[(String, SqlType)],
        args: Vec<Scalar>,
        over: Option<Over>,
    ) -> Result<BoundQuery> {
        let partition = over.as_ref().map(|over| over.partition.clone()).unwrap_or_default();
        let BoundQuery { relation, outputs } = match over {
            None => {
                let rows = self.handled(function, args, SqlType::Array)?;
                self.flatten(rows, Flatten::default())?
            }
            Some(over) => {
                let mut rows = over.call(self.over_partitions(function)?, args, SqlType::Array);
                let window = self.compute_windows(Relation::Unit, std::iter::once(&mut rows))?;
                let mut query = self.flatten(rows, Flatten::default())?;
                if let Relation::Flatten { input, .. } = &mut query.relation {
                    **input = window;
                }
                query
            }
        };
        // Each output row is an array: whether it closes its partition, and then its columns.
        let row = &outputs[FlattenColumn::Value as usize].value;
        let mut outputs = Vec::new();
        for ((name, sql_type), index) in [(String::new(), SqlType::Boolean)].iter().chain(columns).zip(0..) {
            let cell = self.call("GET", vec![row.clone(), Scalar::integer(index)])?;
            outputs.push(Output { name: name.clone(), value: self.typer.cast(cell, *sql_type)? });
        }
        let (stored, mut outputs) = self.store(outputs);
        let is_closing = outputs.remove(0).value;
        // Blanking keeps filters from reaching the left side's scan, so a body that cannot need it is spared.
        self.closing_rows =
            function.routine.body.contains("finalize").then_some(ClosingRows { is_closing, partition });
        Ok(BoundQuery { relation: relation.project(stored), outputs })
    }

    fn over_partitions(&mut self, function: &StoredRoutine) -> Result<WindowFunction> {
        let handler = self.context.names.handler(function)?;
        let compute = move |args: &[ArrayRef]| {
            let (numbers, args) = args.split_last().ok_or_else(|| Error::internal("rows have no numbers"))?;
            let numbers = numbers.as_primitive::<Int64Type>().values();
            let ends: Vec<_> =
                (1..=numbers.len()).filter(|&end| numbers.get(end).is_none_or(|next| *next == 1)).collect();
            handler(args, &ends)
        };
        let label = format!("function {} {}", function.id, self.new_column().0);
        Ok(WindowFunction::Kernel(Kernel::new(label, Forms::Volatile, compute)))
    }

    /// The OVER clause of a table function.
    pub(super) fn partitioning(&mut self, over: &ast::WindowType, scope: &Scope) -> Result<Over> {
        match over {
            ast::WindowType::WindowSpec(
                spec @ ast::WindowSpec { window_name: None, window_frame: None, .. },
            ) => Ok(Over { frame: Frame::WHOLE, ..self.over(spec, scope)? }),
            _ => Err(Error::unsupported("a frame or a named window after a table function")),
        }
    }
}

/// Whether these are the calls of a table function, whose partitions are of the rows to its left.
pub(super) fn are_handled<T>(calls: &[(T, Scalar)]) -> bool {
    calls.iter().any(|(_, call)| matches!(&call.op, Op::Window(window) if matches!(window.function, WindowFunction::Kernel(_))))
}
