//! The metering views of ACCOUNT_USAGE.

use jiff::SignedDuration;
use moulin_query::Table;
use moulin_storage::metering::HourlyUsage;
use moulin_storage::{ObjectKind, Reader};
use moulin_types::{Result, SqlType, Value};

use super::monitor;
use crate::{Engine, SystemSchema, ViewScope, listing};

pub(super) const CREDITS: SqlType = SqlType::Number { precision: 38, scale: 9 };
const SECONDS: SqlType = SqlType::Number { precision: 38, scale: 6 };

type Column = listing::Column<HourlyUsage>;

const AMOUNTS: [Column; 6] = [
    ("START_TIME", SqlType::TIMESTAMP_LTZ, |hour| hour.start.into()),
    ("END_TIME", SqlType::TIMESTAMP_LTZ, |hour| (hour.start + SignedDuration::from_hours(1)).into()),
    ("CREDITS_USED", CREDITS, |hour| credits(hour.amount.nanocredits)),
    ("CREDITS_USED_COMPUTE", CREDITS, |hour| credits(hour.amount.nanocredits)),
    ("CREDITS_USED_CLOUD_SERVICES", CREDITS, |_| credits(0)),
    ("COMPUTE_SECONDS", SECONDS, |hour| Value::Number(hour.amount.micros.into())),
];

const OF_WAREHOUSE: [Column; 2] = [
    ("WAREHOUSE_ID", SqlType::INTEGER, |hour| hour.object.0.into()),
    ("WAREHOUSE_NAME", SqlType::TEXT, |hour| hour.name.name.as_str().into()),
];

const OF_ANY: [Column; 5] = [
    ("SERVICE_TYPE", SqlType::TEXT, |hour| match hour.kind {
        ObjectKind::Warehouse => "WAREHOUSE_METERING".into(),
        kind => kind.label().to_uppercase().into(),
    }),
    ("ENTITY_ID", SqlType::INTEGER, |hour| hour.object.0.into()),
    ("NAME", SqlType::TEXT, |hour| hour.name.name.as_str().into()),
    ("DATABASE_NAME", SqlType::TEXT, |hour| hour.name.database.as_deref().into()),
    ("SCHEMA_NAME", SqlType::TEXT, |hour| hour.name.schema.as_deref().into()),
];

/// A value of the type [`CREDITS`].
pub(super) fn credits(nanocredits: u64) -> Value {
    Value::Number(nanocredits.into())
}

pub(crate) fn register(engine: &Engine) {
    engine.register_ddl(monitor::KIND, monitor::definition_text);
    engine
        .register_view(SystemSchema::AccountUsage, "METERING_HISTORY", |scope| history(scope, &OF_ANY, None));
    engine.register_view(SystemSchema::AccountUsage, "WAREHOUSE_METERING_HISTORY", |scope| {
        history(scope, &OF_WAREHOUSE, Some(ObjectKind::Warehouse))
    });
}

/// Up to now, which is later than the statement's version of the catalog.
fn history(scope: &ViewScope, names: &[Column], kind: Option<ObjectKind>) -> Result<Table> {
    let engine = scope.context.engine();
    if scope.context.acts()
        && let Err(error) = engine.record_usage()
    {
        tracing::warn!(%error, "the latest use is missing from the metering history");
    }
    let (columns, hours) = ([names, &AMOUNTS].concat(), engine.store().read(Reader::compute_usage)?);
    let wanted = hours.iter().filter(|hour| kind.is_none_or(|kind| kind == hour.kind));
    listing::rows(&columns, wanted).map(Table::Rows)
}
