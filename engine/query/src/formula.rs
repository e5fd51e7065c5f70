//! An expression over a few values, compiled once and evaluated many times: what a script's loop runs on.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::logical_expr::ident;
use datafusion::physical_expr::PhysicalExpr;
use jiff::SignedDuration;
use moulin_sql::{StageLocation, ast};
use moulin_storage::Sequence;
use moulin_types::form::to_form;
use moulin_types::{ColumnBuilder, Error, ObjectName, Result, SqlType, TypedValue, Value};

use crate::bind::{Binder, Scope};
use crate::error::from_datafusion;
use crate::lower::{self, Columns, Lowered};
use crate::tree::Scalar;
use crate::{
    Arguments, BindContext, Handler, Names, PathFunction, SequenceName, StoredRoutine, Table, TableRef,
};

/// Changes every part of a date and a time.
pub(crate) const MUCH_LATER: SignedDuration = SignedDuration::new(500 * 86_400 + 3_661, 111_111_111);

pub struct Formula {
    inputs: Vec<ColumnBuilder>,
    schema: SchemaRef,
    expr: Arc<dyn PhysicalExpr>,
    sql_type: SqlType,
}

impl Formula {
    /// `None` unless the value follows from the `inputs` and the session's formats alone. Then only a query
    /// can give the value, or tell what is wrong with the expression.
    pub fn compile(expr: &ast::Expr, inputs: &[(&str, SqlType)], context: &BindContext) -> Option<Self> {
        let bind = |now| {
            let context = BindContext { names: &NoNames, now, ..context.clone() };
            let mut binder = Binder::new(&context);
            let ids: Vec<_> = inputs.iter().map(|_| binder.new_column()).collect();
            let column = |(&(name, sql_type), id): (&(&str, _), &_)| {
                (name.to_owned(), Scalar::column(*id, sql_type, true))
            };
            binder.parameters = inputs.iter().zip(&ids).map(column).collect();
            let value = binder.row_expr(expr, &Scope::default(), "an expression").ok()?;
            (!value.has_subquery() && binder.wait.is_zero()).then_some((ids, value))
        };
        let (ids, value) = bind(context.now)?;
        // The clock is read while binding.
        if bind(context.now + MUCH_LATER)?.1 != value {
            return None;
        }
        let (mut fields, mut columns) = (Vec::new(), Columns::new());
        for (&(name, sql_type), id) in inputs.iter().zip(ids) {
            let form = sql_type.safe_form();
            fields.push(Field::new(name, sql_type.arrow_type(form), true));
            columns.insert(id, Lowered::new(ident(name), sql_type, form));
        }
        let schema = Arc::new(Schema::new(fields));
        let expr = lower::compile(&value, &columns, &DFSchema::try_from(Arc::clone(&schema)).ok()?).ok()?;
        let inputs = inputs.iter().map(|(_, sql_type)| ColumnBuilder::new(*sql_type, &context.formats, 1));
        Some(Self { inputs: inputs.collect(), schema, expr, sql_type: value.sql_type })
    }

    /// Takes one value for each input, of that input's type.
    pub fn evaluate<'v>(&mut self, values: impl Iterator<Item = &'v Value>) -> Result<TypedValue> {
        let array = |(builder, value): (&mut ColumnBuilder, &Value)| {
            builder.append_value(value);
            to_form(builder.sql_type(), &builder.finish(), builder.sql_type().safe_form())
        };
        let arrays = self.inputs.iter_mut().zip(values).map(array).collect::<Result<_>>()?;
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&self.schema), arrays, &one_row)?;
        let result =
            self.expr.evaluate(&batch).and_then(|value| value.into_array(1)).map_err(from_datafusion)?;
        Ok(TypedValue { sql_type: self.sql_type, value: Value::at(self.sql_type, &result, 0) })
    }
}

/// Knows nothing of the catalog or the session, so nothing that depends on them can be bound.
pub(crate) struct NoNames;

impl Names for NoNames {
    fn fetch(
        &self,
        _: &mut dyn FnMut(&crate::QueryRuntime) -> Result<crate::Plan>,
    ) -> Result<Vec<arrow::array::RecordBatch>> {
        Err(Error::unsupported("a dynamic PIVOT here"))
    }

    fn table(&self, _: &TableRef) -> Result<Table> {
        Err(Error::unsupported("a table in this expression"))
    }

    fn within(&self, _: &ObjectName, _: &str) -> Result<Box<dyn Names + '_>> {
        Ok(Box::new(Self))
    }

    fn protection(&self, _: moulin_storage::ObjectId) -> Result<Option<crate::Protection>> {
        Err(Error::unsupported("a table in this expression"))
    }

    fn within_policy(&self, _: &crate::Policy, _: &ObjectName) -> Result<Box<dyn Names + '_>> {
        Ok(Box::new(Self))
    }

    fn conceals(&self, _: &str) -> Result<bool> {
        Ok(true)
    }

    fn variable(&self, _: &str) -> Result<Option<TypedValue>> {
        Ok(None)
    }

    fn functions(&self, _: &ObjectName) -> Result<Vec<StoredRoutine>> {
        Ok(Vec::new())
    }

    fn handler(&self, _: &StoredRoutine) -> Result<Handler> {
        Err(Error::unsupported("a user-defined function in this expression"))
    }

    fn sequence(&self, _: &SequenceName) -> Result<Option<Arc<Sequence>>> {
        Ok(None)
    }

    fn table_function(&self, _: &ObjectName, _: &Arguments) -> Result<Option<Table>> {
        Ok(None)
    }

    fn session_function(&self, _: &str, _: &Arguments) -> Result<Option<TypedValue>> {
        Ok(None)
    }

    fn path_function(&self, _: &str, _: &StageLocation, _: &Arguments) -> Result<Option<PathFunction>> {
        Ok(None)
    }
}
