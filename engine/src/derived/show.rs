//! SHOW and GET_DDL for dynamic tables and materialized views.

use jiff::Timestamp;
use moulin_sql::{Show, mask_secrets, quote_name};
use moulin_storage::derived::Pause;
use moulin_storage::{Object, ObjectKind, Reader, TableSize};
use moulin_types::{ObjectName, OptionValue, Result, SqlType, Value};

use super::definition::{INITIALIZATION_WAREHOUSE, SCHEDULER, TARGET_LAG, WAREHOUSE};
use super::{Derived, DerivedProperties};
use crate::health::duration;
use crate::listing::{Column, heading, row};
use crate::policy::Attached;
use crate::system::{column_clauses, retention_options};
use crate::{Outcome, StatementContext, TableProperties, comment_clause, options_clause};

pub(super) const TEXT: SqlType = SqlType::TEXT;
pub(super) const TIME: SqlType = SqlType::TIMESTAMP_LTZ;
pub(super) const COUNT: SqlType = SqlType::INTEGER;

struct Entry {
    derived: Derived,
    table: TableProperties,
    size: Option<TableSize>,
    /// The definition may be seen.
    is_open: bool,
    is_stopped: bool,
    behind_seconds: f64,
    /// The first that may be seen.
    source: Option<ObjectName>,
}

impl Entry {
    fn of(context: &StatementContext, reader: &Reader, object: &Object) -> Result<Self> {
        let derived = Derived::of(reader, object.clone())?;
        let (is_open, mut source) = (derived.is_open_to(context, reader)?, None);
        for id in reader.source_versions(object.id)?.into_keys().rev().filter(|_| is_open) {
            if let Some(found) = reader.object(id)?
                && context.could_name(reader, &found)?
            {
                source = Some(reader.full_name(&found)?);
            }
        }
        let behind = derived.behind_since(reader)?.map(|since| context.now().duration_since(since));
        Ok(Self {
            table: object.definition()?,
            size: context.visible_size(reader, object.id)?,
            is_open,
            is_stopped: derived.stopped_by(reader)?.is_some(),
            behind_seconds: behind.unwrap_or_default().as_secs_f64().max(0.0),
            source,
            derived,
        })
    }

    fn properties(&self) -> &DerivedProperties {
        &self.derived.recipe.properties
    }

    fn data_time(&self) -> Option<Timestamp> {
        self.derived.state.contents.as_ref().map(|contents| contents.data_time)
    }
}

impl Derived {
    /// A dynamic table's text is for those who monitor it, and a secure view's for its owner.
    fn is_open_to(&self, context: &StatementContext, reader: &Reader) -> Result<bool> {
        match self.object.kind {
            ObjectKind::DynamicTable => context.monitors(reader, &self.object),
            _ => Ok(!self.recipe.properties.secure || context.has_role(reader, &self.object.owner)?),
        }
    }

    /// The CREATE statement as it may be seen, and whether it is of a secure view.
    pub(crate) fn shown_text(&self, context: &StatementContext, reader: &Reader) -> Result<(String, bool)> {
        let DerivedProperties { text, secure, .. } = &self.recipe.properties;
        Ok((if self.is_open_to(context, reader)? { mask_secrets(text) } else { String::new() }, *secure))
    }
}

/// Snowflake's code for why a table is suspended, and the same in words.
pub(crate) fn explain(pause: Pause) -> (&'static str, &'static str) {
    match pause {
        Pause::User => ("USER_SUSPENDED", "It is suspended."),
        Pause::Errors => {
            ("SUSPENDED_DUE_TO_ERRORS", "It is suspended, as five refreshes in a row have failed.")
        }
        Pause::Cloned => ("CLONED_AUTO_SUSPENDED", "It is suspended, as it is a new clone."),
        Pause::OwnerDropped => ("OWNER_DROPPED", "It is suspended, as the role that owned it was dropped."),
    }
}

const CREATED_ON: Column<Entry> = ("created_on", TIME, |e| e.derived.object.created_at.into());
const NAME: Column<Entry> = ("name", TEXT, |e| e.derived.object.name.as_str().into());
const DATABASE: Column<Entry> = ("database_name", TEXT, |e| e.derived.recipe.name.database.as_deref().into());
const SCHEMA: Column<Entry> = ("schema_name", TEXT, |e| e.derived.recipe.name.schema.as_deref().into());
const CLUSTER_BY: Column<Entry> =
    ("cluster_by", TEXT, |e| e.table.clustering_key().unwrap_or_default().into());
const ROWS: Column<Entry> = ("rows", COUNT, |e| e.size.map(|size| size.rows).into());
const BYTES: Column<Entry> = ("bytes", COUNT, |e| e.size.map(|size| size.bytes).into());
const OWNER: Column<Entry> = ("owner", TEXT, |e| e.derived.object.owner.as_str().into());
const COMMENT: Column<Entry> =
    ("comment", TEXT, |e| e.derived.object.comment.as_deref().unwrap_or_default().into());
const STATEMENT: Column<Entry> =
    ("text", TEXT, |e| if e.is_open { mask_secrets(&e.properties().text) } else { String::new() }.into());
const CLUSTERING: Column<Entry> =
    ("automatic_clustering", TEXT, |e| if e.table.reclusters() { "ON" } else { "OFF" }.into());
const OWNER_TYPE: Column<Entry> = ("owner_role_type", TEXT, |_| "ROLE".into());
const MODE: Column<Entry> = ("refresh_mode", TEXT, |e| match e.properties() {
    DerivedProperties { full_reason: Some(_), .. } => "FULL".into(),
    DerivedProperties { mode, .. } => if mode == "ADAPTIVE" { mode.as_str() } else { "INCREMENTAL" }.into(),
});
const MODE_REASON: Column<Entry> =
    ("refresh_mode_reason", TEXT, |e| e.properties().full_reason.as_deref().filter(|_| e.is_open).into());

const DYNAMIC_TABLES: &[Column<Entry>] = &[
    CREATED_ON,
    NAME,
    DATABASE,
    SCHEMA,
    CLUSTER_BY,
    ROWS,
    BYTES,
    OWNER,
    ("target_lag", TEXT, |e| e.properties().schedule.lag.as_ref().map(|lag| lag.text.as_str()).into()),
    ("scheduler", TEXT, |e| if e.properties().schedule.lag.is_some() { "ENABLE" } else { "DISABLE" }.into()),
    MODE,
    MODE_REASON,
    ("warehouse", TEXT, |e| e.properties().schedule.warehouse.as_deref().into()),
    COMMENT,
    STATEMENT,
    CLUSTERING,
    ("scheduling_state", TEXT, |e| if e.is_stopped { "SUSPENDED" } else { "RUNNING" }.into()),
    ("last_suspended_on", TIME, |e| e.derived.state.last_paused_at.into()),
    ("is_clone", TEXT, |e| e.properties().is_clone.to_string().into()),
    ("is_replica", TEXT, |_| "false".into()),
    ("is_iceberg", TEXT, |_| "false".into()),
    ("data_timestamp", TIME, |e| e.data_time().into()),
    OWNER_TYPE,
    ("immutable_where", TEXT, |_| Value::Null),
    ("execute_as_user", TEXT, |_| Value::Null),
    ("initialization_warehouse", TEXT, |e| {
        e.properties().schedule.initialization_warehouse.as_deref().into()
    }),
];

const MATERIALIZED_VIEWS: &[Column<Entry>] = &[
    CREATED_ON,
    NAME,
    ("reserved", TEXT, |_| "".into()),
    DATABASE,
    SCHEMA,
    CLUSTER_BY,
    ROWS,
    BYTES,
    ("source_database_name", TEXT, |e| e.source.as_ref().and_then(|name| name.database.as_deref()).into()),
    ("source_schema_name", TEXT, |e| e.source.as_ref().and_then(|name| name.schema.as_deref()).into()),
    ("source_table_name", TEXT, |e| e.source.as_ref().map(|name| name.name.as_str()).into()),
    ("refreshed_on", TIME, |e| e.data_time().into()),
    ("compacted_on", TIME, |_| Value::Null),
    OWNER,
    ("invalid", TEXT, |e| e.is_stopped.to_string().into()),
    ("invalid_reason", TEXT, |e| e.derived.state.pause.map(|pause| explain(pause).1).into()),
    ("behind_by", TEXT, |e| duration(e.behind_seconds).into()),
    COMMENT,
    STATEMENT,
    ("is_secure", TEXT, |e| e.properties().secure.to_string().into()),
    CLUSTERING,
    OWNER_TYPE,
    MODE,
    MODE_REASON,
];

pub(crate) fn show(context: &StatementContext, kind: ObjectKind, show: &Show) -> Result<Outcome> {
    let columns = if kind == ObjectKind::DynamicTable { DYNAMIC_TABLES } else { MATERIALIZED_VIEWS };
    context.show(kind, show, &heading(columns), |reader, listed| {
        Ok(row(columns, &Entry::of(context, reader, &listed.object)?))
    })
}

pub(super) fn ddl(
    context: &StatementContext,
    reader: &Reader,
    object: &Object,
    name: &str,
) -> Result<String> {
    let derived = Derived::of(reader, object.clone())?;
    if !derived.is_open_to(context, reader)? {
        return Ok(format!("-- The definition of {} is hidden from this role.", name.escape_debug()));
    }
    let DerivedProperties { query, schedule, mode, starts_empty, secure, .. } = derived.recipe.properties;
    let (is_table, mut options) =
        (object.kind == ObjectKind::DynamicTable, retention_options(reader, object)?);
    if is_table {
        let word = |word: &str| Some(OptionValue::Word(word.to_owned()));
        let warehouse = |name: Option<String>| name.map(|name| OptionValue::Word(quote_name(&name)));
        let own = [
            (SCHEDULER, word("DISABLE").filter(|_| schedule.lag.is_none())),
            (TARGET_LAG, schedule.lag.map(|lag| OptionValue::Text(lag.text))),
            (WAREHOUSE, warehouse(schedule.warehouse)),
            (INITIALIZATION_WAREHOUSE, warehouse(schedule.initialization_warehouse)),
            ("REFRESH_MODE", word(&mode)),
            ("INITIALIZE", word(if starts_empty { "ON_SCHEDULE" } else { "ON_CREATE" })),
        ];
        own.into_iter()
            .try_for_each(|(key, value)| value.map_or(Ok(()), |value| options.insert(key, value)))?;
    }
    let policies = Attached::for_ddl(reader, object, name)?;
    let cluster_by = object.definition::<TableProperties>()?.cluster_by;
    Ok(format!(
        "create or replace {}{}{} {name}(\n\t{}\n){}{}{}{}\nas {};",
        if secure { "secure " } else { "" },
        if is_table && object.transient { "transient " } else { "" },
        object.kind.label().to_lowercase(),
        column_clauses(reader, object, &policies, is_table)?.join(",\n\t"),
        cluster_by.map(|key| format!(" cluster by ({key})")).unwrap_or_default(),
        Attached::clause_on(&policies, None),
        options_clause(&options),
        comment_clause(object),
        mask_secrets(&query),
    ))
}
