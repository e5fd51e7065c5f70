//! USING TEMPLATE: column definitions from a query's result, as INFER_SCHEMA describes them.

use futures::TryStreamExt;
use moulin_sql::{ColumnDefinition, ast, exact_name, parse_type};
use moulin_types::variant::{Variant, VariantValue};
use moulin_types::{Error, Result, TypedValue, Value};
use tokio::runtime::Handle;

use crate::StatementContext;
use crate::deadline::unless_cancelled;

impl StatementContext {
    /// Runs the query of a USING TEMPLATE clause, and gives each column with any EXPRESSION. It blocks.
    pub fn template_columns(&self, query: &ast::Query) -> Result<Vec<(ColumnDefinition, Option<String>)>> {
        let plan = self.bind(|bind| self.queries()?.plan(query, bind))?;
        let [result] = plan.columns() else { return Err(malformed()) };
        let sql_type = result.sql_type;
        let only_value = async {
            let mut batches = plan.execute().await?;
            match (batches.try_next().await?, batches.try_next().await?) {
                (Some(batch), None) if batch.num_rows() == 1 => Ok(Value::at(sql_type, batch.column(0), 0)),
                _ => Err(malformed()),
            }
        };
        let Value::Variant(template) =
            Handle::current().block_on(unless_cancelled(self.cancel(), only_value))?
        else {
            return Err(malformed());
        };
        let descriptions = template.as_variant().as_array().ok_or_else(malformed)?;
        if descriptions.is_empty() {
            return Err(Error::invalid(
                "The template describes no columns. Does its LOCATION hold any files?",
            ));
        }
        descriptions.iter().map(column).collect()
    }
}

fn column(description: Variant) -> Result<(ColumnDefinition, Option<String>)> {
    let description = description.as_object().ok_or_else(malformed)?;
    let member = |key: &str| {
        description.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value.get())
    };
    let (
        Some(VariantValue::Text(name)),
        Some(VariantValue::Text(sql_type)),
        Some(VariantValue::Scalar(TypedValue { value: Value::Boolean(nullable), .. })),
    ) = (member("COLUMN_NAME"), member("TYPE"), member("NULLABLE"))
    else {
        return Err(malformed());
    };
    let column = ColumnDefinition {
        nullable,
        ..ColumnDefinition::new(exact_name(name)?, Some(parse_type(sql_type)?))
    };
    let expression =
        if let Some(VariantValue::Text(text)) = member("EXPRESSION") { Some(text.to_owned()) } else { None };
    Ok((column, expression))
}

fn malformed() -> Error {
    Error::invalid("A template must be one array of objects, each with COLUMN_NAME, TYPE and NULLABLE.")
}
