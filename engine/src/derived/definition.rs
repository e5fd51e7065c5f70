//! What a derived table's definition has beside a table's, and the options that set it.

use jiff::SignedDuration;
use moulin_storage::{ObjectKind, Privilege, Reader};
use moulin_types::{Error, ObjectName, Options, Result};
use serde::{Deserialize, Serialize};

use super::Recipe;
use super::columns::QueryColumn;
use crate::{SessionSettings, StatementContext};

pub(super) const TARGET_LAG: &str = "TARGET_LAG";
pub(super) const SCHEDULER: &str = "SCHEDULER";
pub(super) const WAREHOUSE: &str = "WAREHOUSE";
pub(super) const INITIALIZATION_WAREHOUSE: &str = "INITIALIZATION_WAREHOUSE";
/// A read of a materialized view takes in what is pending, so this only bounds that work.
const VIEW_LAG_SECONDS: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DerivedProperties {
    /// As typed.
    pub(super) query: String,
    pub(super) query_columns: Vec<QueryColumn>,
    /// The CREATE statement as typed.
    pub(super) text: String,
    /// Those of the session that created it, so that no later change of a time zone mixes two meanings.
    pub(super) settings: SessionSettings,
    pub(super) schedule: Schedule,
    /// REFRESH_MODE as given.
    pub(super) mode: String,
    /// `None` if refreshes are incremental.
    pub(super) full_reason: Option<String>,
    pub(super) starts_empty: bool,
    pub(super) secure: bool,
    pub(super) is_clone: bool,
}

/// When and where refreshes run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Schedule {
    /// `None` with SCHEDULER = DISABLE.
    pub lag: Option<Lag>,
    pub warehouse: Option<String>,
    pub initialization_warehouse: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Lag {
    /// As SHOW has it.
    pub text: String,
    /// `None` for DOWNSTREAM.
    pub seconds: Option<u32>,
}

impl Lag {
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("DOWNSTREAM") {
            return Some(Self { text: text.to_uppercase(), seconds: None });
        }
        let (count, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let unit_seconds = match unit.trim_start().to_ascii_uppercase().as_str() {
            "SECOND" | "SECONDS" => 1,
            "MINUTE" | "MINUTES" => 60,
            "HOUR" | "HOURS" => 3600,
            "DAY" | "DAYS" => 24 * 3600,
            _ => return None,
        };
        let seconds = count.parse::<u32>().ok()?.checked_mul(unit_seconds).filter(|seconds| *seconds > 0)?;
        Some(Self { text: text.to_owned(), seconds: Some(seconds) })
    }
}

impl Schedule {
    pub const KEYS: [&str; 4] = [TARGET_LAG, SCHEDULER, WAREHOUSE, INITIALIZATION_WAREHOUSE];

    pub fn of_view() -> Self {
        Self { lag: Some(Lag { text: String::new(), seconds: Some(VIEW_LAG_SECONDS) }), ..Self::default() }
    }

    /// Takes a dynamic table's options. Whoever chooses a warehouse must be able to use it.
    pub fn set(&mut self, context: &StatementContext, reader: &Reader, options: &mut Options) -> Result<()> {
        let lag = options.take_with(TARGET_LAG, Lag::parse)?;
        let is_enabled = options.take_with(SCHEDULER, |text| match text.to_uppercase().as_str() {
            "ENABLE" => Some(true),
            "DISABLE" => Some(false),
            _ => None,
        })?;
        let is_new = self.warehouse.is_none();
        self.lag = match (is_enabled, lag) {
            (Some(false), Some(_)) => return Err(Error::invalid("SCHEDULER = DISABLE takes no TARGET_LAG.")),
            (Some(false), None) => None,
            (_, None) if self.lag.is_none() && (is_new || is_enabled.is_some()) => {
                return Err(missing(TARGET_LAG));
            }
            (_, lag) => lag.or(self.lag.take()),
        };
        for (key, place) in
            [(WAREHOUSE, &mut self.warehouse), (INITIALIZATION_WAREHOUSE, &mut self.initialization_warehouse)]
        {
            if let Some(name) = options.take_name(key)? {
                *place = Some(require_warehouse(context, reader, &name.name)?);
            }
        }
        if self.warehouse.is_none() { Err(missing(WAREHOUSE)) } else { Ok(()) }
    }

    pub fn seconds(&self) -> Option<u64> {
        self.lag.as_ref()?.seconds.map(u64::from)
    }

    pub fn warehouse_for(&self, starts_afresh: bool) -> Option<String> {
        self.initialization_warehouse.as_ref().filter(|_| starts_afresh).or(self.warehouse.as_ref()).cloned()
    }
}

fn missing(key: &str) -> Error {
    Error::invalid(format!("Missing option(s): [{key}]"))
}

pub(super) fn require_warehouse(context: &StatementContext, reader: &Reader, name: &str) -> Result<String> {
    Ok(context.resolve_in_for(reader, Privilege::Usage, ObjectKind::Warehouse, &ObjectName::bare(name))?.name)
}

impl Recipe {
    /// `None` if it is refreshed only by hand, or for another's sake.
    pub fn target_lag(&self) -> Option<SignedDuration> {
        self.properties.schedule.seconds().map(|seconds| SignedDuration::from_secs(seconds.cast_signed()))
    }

    /// Whether its stored rows stop being read at the first change of a source.
    pub fn is_full_view(&self) -> bool {
        self.kind == ObjectKind::MaterializedView && self.properties.full_reason.is_some()
    }

    /// Whether a refresh of this one first refreshes that source.
    pub(super) fn pulls(&self, source: &Self) -> bool {
        [self, source]
            .iter()
            .all(|one| one.kind == ObjectKind::DynamicTable && one.properties.schedule.lag.is_some())
    }
}
