//! The table function PIPELINE_STATUS.

use moulin_query::Arguments;
use moulin_types::{ObjectName, Result, Rows, SqlType, Value, json};

use super::{LAG_SECONDS_MAX, Node, Status, Survey};
use crate::{Call, Extension, StatementContext, listing};

const NAME: &str = "PIPELINE_STATUS";
const LAG_PARAMETER: &str = "MAX_LAG_SECONDS";

type Column = listing::Column<Status>;

const COLUMNS: [Column; 17] = [
    ("KIND", SqlType::TEXT, |row| row.subject.name().into()),
    ("DATABASE_NAME", SqlType::TEXT, |row| row.name.database.as_deref().into()),
    ("SCHEMA_NAME", SqlType::TEXT, |row| row.name.schema.as_deref().into()),
    ("NAME", SqlType::TEXT, |row| row.name.name.as_str().into()),
    ("HEALTH", SqlType::TEXT, |row| row.health.name().into()),
    ("STATE", SqlType::TEXT, |row| row.state.as_str().into()),
    ("LAG_SECONDS", SqlType::Float, |row| row.lag_seconds.map_or(Value::Null, Value::Float)),
    ("BACKLOG", SqlType::INTEGER, |row| row.backlog.into()),
    ("LAST_SUCCESS", SqlType::TIMESTAMP_LTZ, |row| row.last_success.into()),
    ("LAST_FAILURE", SqlType::TIMESTAMP_LTZ, |row| row.last_failure.into()),
    ("ROWS_LAST_MINUTE", SqlType::INTEGER, |row| row.rows_last_minute.into()),
    ("ERRORS_LAST_HOUR", SqlType::INTEGER, |row| row.errors_last_hour.into()),
    ("CAUSE", SqlType::TEXT, |row| row.cause.as_deref().into()),
    ("NEXT_STEP", SqlType::TEXT, |row| row.next_step.as_deref().into()),
    ("FIX", SqlType::TEXT, |row| row.fix.as_deref().into()),
    ("SOURCES", SqlType::Array, |row| array(&row.sources)),
    ("TARGETS", SqlType::Array, |row| array(&row.targets)),
];

fn array(nodes: &[Node]) -> Value {
    json::parse(&serde_json::json!(nodes).to_string()).ok().flatten().map_or(Value::Null, Value::Variant)
}

pub(crate) struct Function;

impl Extension for Function {
    fn table_function(
        &self,
        context: &StatementContext,
        name: &ObjectName,
        arguments: &Arguments,
    ) -> Result<Option<Rows>> {
        let Some(call) = Call::of_information_schema(context, name).filter(|_| name.name == NAME) else {
            return Ok(None);
        };
        let [lag] = arguments.assign(NAME, [LAG_PARAMETER])?;
        let lag = call.count(LAG_PARAMETER, lag, 0..=u32::MAX.into())?.unwrap_or(LAG_SECONDS_MAX);
        let statuses = Survey::new(context, lag, true)?.take()?;
        listing::rows(&COLUMNS, &statuses).map(Some)
    }
}
