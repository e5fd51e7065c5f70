//! Parameters. A session starts with the account's values, then its user's. Every value is checked when it
//! is set, and a parameter whose other values are not implemented accepts only its default.

mod statements;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use moulin_storage::{ObjectId, ObjectKind, Reader};
use moulin_types::{BinaryFormat, Error, ErrorCode, FormatModel, OptionValue, Result, TextFormats};
use serde::Serialize;

pub(crate) use statements::{alter, alter_account, is_of_session, prepare_for_user, refresh, show};

const TIMEOUT: &str = "STATEMENT_TIMEOUT_IN_SECONDS";
/// Seven days, which is also what a timeout of 0 means.
const TIMEOUT_SECONDS_MAX: u64 = 604_800;
const TEXT_CHARACTERS_MAX: usize = 2000;

/// The values that a parameter takes.
#[derive(Clone, Copy)]
enum Domain {
    Flag,
    Number(u64, u64),
    Text,
    OneOf(&'static [&'static str]),
}

struct Parameter {
    name: &'static str,
    default: &'static str,
    domain: Domain,
    only_default: bool,
    in_session: bool,
}

const fn free(name: &'static str, default: &'static str, domain: Domain) -> Parameter {
    Parameter { name, default, domain, only_default: false, in_session: true }
}

const fn fixed(name: &'static str, default: &'static str, domain: Domain) -> Parameter {
    Parameter { only_default: true, ..free(name, default, domain) }
}

/// One that neither a session nor a user can set.
const fn account(name: &'static str, default: &'static str, domain: Domain) -> Parameter {
    Parameter { in_session: false, ..free(name, default, domain) }
}

const RESULT_FORMATS: Domain = Domain::OneOf(&["ARROW", "JSON"]);
const TIMESTAMP_TYPES: &[&str] = &["TIMESTAMP_NTZ", "TIMESTAMP_LTZ", "TIMESTAMP_TZ"];

/// In the order of SHOW PARAMETERS.
const PARAMETERS: &[Parameter] = &[
    fixed("ABORT_DETACHED_QUERY", "false", Domain::Flag),
    free("AUTOCOMMIT", "true", Domain::Flag),
    free("BINARY_INPUT_FORMAT", "HEX", Domain::OneOf(&["HEX", "BASE64", "UTF8", "UTF-8"])),
    free("BINARY_OUTPUT_FORMAT", "HEX", Domain::OneOf(&["HEX", "BASE64"])),
    free("CLIENT_MEMORY_LIMIT", "1536", Domain::Number(1, u32::MAX as u64)),
    free("CLIENT_METADATA_REQUEST_USE_CONNECTION_CTX", "false", Domain::Flag),
    free("CLIENT_METADATA_USE_SESSION_DATABASE", "false", Domain::Flag),
    free("CLIENT_PREFETCH_THREADS", "4", Domain::Number(1, 10)),
    // In megabytes. Every chunk is under the least of these.
    free("CLIENT_RESULT_CHUNK_SIZE", "160", Domain::Number(16, 160)),
    free("CLIENT_RESULT_COLUMN_CASE_INSENSITIVE", "false", Domain::Flag),
    free("CLIENT_SESSION_KEEP_ALIVE", "false", Domain::Flag),
    free("CLIENT_SESSION_KEEP_ALIVE_HEARTBEAT_FREQUENCY", "3600", Domain::Number(900, 3600)),
    free("CLIENT_STAGE_ARRAY_BINDING_THRESHOLD", "65280", Domain::Number(0, u32::MAX as u64)),
    free("CLIENT_TELEMETRY_ENABLED", "false", Domain::Flag),
    free(
        "CLIENT_TIMESTAMP_TYPE_MAPPING",
        "TIMESTAMP_LTZ",
        Domain::OneOf(&["TIMESTAMP_LTZ", "TIMESTAMP_NTZ"]),
    ),
    account("DATA_RETENTION_TIME_IN_DAYS", "1", Domain::Number(0, 90)),
    free("DATE_INPUT_FORMAT", "AUTO", Domain::Text),
    free("DATE_OUTPUT_FORMAT", TextFormats::DATE_OUTPUT_DEFAULT, Domain::Text),
    free("DEFAULT_NULL_ORDERING", "LAST", Domain::OneOf(&["FIRST", "LAST"])),
    free("ERROR_ON_NONDETERMINISTIC_MERGE", "true", Domain::Flag),
    free("ERROR_ON_NONDETERMINISTIC_UPDATE", "false", Domain::Flag),
    account("EXTERNAL_OAUTH_ADD_PRIVILEGED_ROLES_TO_BLOCKED_LIST", "true", Domain::Flag),
    account("FAIL_SAFE_TIME_IN_DAYS", "7", Domain::Number(0, 7)),
    free("GO_QUERY_RESULT_FORMAT", "ARROW", RESULT_FORMATS),
    free("JDBC_QUERY_RESULT_FORMAT", "ARROW", RESULT_FORMATS),
    free("JDBC_TREAT_DECIMAL_AS_INT", "true", Domain::Flag),
    free("JDBC_TREAT_TIMESTAMP_NTZ_AS_UTC", "false", Domain::Flag),
    free("JDBC_USE_SESSION_TIMEZONE", "true", Domain::Flag),
    fixed("JSON_INDENT", "2", Domain::Number(0, 16)),
    free("JS_TREAT_INTEGER_AS_BIGINT", "false", Domain::Flag),
    free("LOCK_TIMEOUT", "43200", Domain::Number(0, TIMEOUT_SECONDS_MAX)),
    account("MAX_DATA_EXTENSION_TIME_IN_DAYS", "", Domain::Number(0, 90)),
    // A user can have one too. Statements of its own set it.
    account(moulin_sql::NETWORK_POLICY, "", Domain::Text),
    free("MULTI_STATEMENT_COUNT", "1", Domain::Number(0, u32::MAX as u64)),
    account("PREVENT_UNLOAD_TO_INLINE_URL", "false", Domain::Flag),
    free("PYTHON_CONNECTOR_QUERY_RESULT_FORMAT", "ARROW", RESULT_FORMATS),
    free("QUERY_TAG", "", Domain::Text),
    fixed("QUOTED_IDENTIFIERS_IGNORE_CASE", "false", Domain::Flag),
    account("REQUIRE_STORAGE_INTEGRATION_FOR_STAGE_CREATION", "false", Domain::Flag),
    free("ROWS_PER_RESULTSET", "0", Domain::Number(0, u32::MAX as u64)),
    free(TIMEOUT, "172800", Domain::Number(0, TIMEOUT_SECONDS_MAX)),
    fixed("STRICT_JSON_OUTPUT", "false", Domain::Flag),
    fixed("TIMESTAMP_DAY_IS_ALWAYS_24H", "false", Domain::Flag),
    free("TIMESTAMP_INPUT_FORMAT", "AUTO", Domain::Text),
    free("TIMESTAMP_LTZ_OUTPUT_FORMAT", "", Domain::Text),
    free("TIMESTAMP_NTZ_OUTPUT_FORMAT", TextFormats::TIMESTAMP_NTZ_OUTPUT_DEFAULT, Domain::Text),
    free("TIMESTAMP_OUTPUT_FORMAT", TextFormats::TIMESTAMP_OUTPUT_DEFAULT, Domain::Text),
    fixed("TIMESTAMP_TYPE_MAPPING", "TIMESTAMP_NTZ", Domain::OneOf(TIMESTAMP_TYPES)),
    free("TIMESTAMP_TZ_OUTPUT_FORMAT", "", Domain::Text),
    free("TIMEZONE", "UTC", Domain::Text),
    free("TIME_INPUT_FORMAT", "AUTO", Domain::Text),
    free("TIME_OUTPUT_FORMAT", TextFormats::TIME_OUTPUT_DEFAULT, Domain::Text),
    free("TRANSACTION_ABORT_ON_ERROR", "false", Domain::Flag),
    fixed("TRANSACTION_DEFAULT_ISOLATION_LEVEL", "READ COMMITTED", Domain::OneOf(&["READ COMMITTED"])),
    free("TWO_DIGIT_CENTURY_START", "1970", Domain::Number(1900, 2100)),
    free("USE_CACHED_RESULT", "true", Domain::Flag),
    free("WEEK_OF_YEAR_POLICY", "0", Domain::Number(0, 1)),
    free("WEEK_START", "0", Domain::Number(0, 7)),
];

impl Parameter {
    fn named(name: &str) -> Option<&'static Self> {
        PARAMETERS.iter().find(|parameter| parameter.name.eq_ignore_ascii_case(name))
    }

    fn required(name: &str) -> Result<&'static Self> {
        Self::named(name).ok_or_else(|| {
            Error::compilation(ErrorCode::InvalidOption, format!("invalid or unsupported parameter '{name}'"))
        })
    }

    fn default_value(&self) -> ParameterValue {
        // A limit may be unset.
        if self.default.is_empty() {
            return ParameterValue::Text(String::new());
        }
        self.domain.read(self.default).expect("every default is in its domain")
    }

    fn read(&self, text: &str) -> Result<ParameterValue> {
        let value = self.domain.read(text).ok_or_else(|| invalid_value(self.name, text))?;
        if self.only_default && value != self.default_value() {
            return Err(Error::unsupported(format!("{} = {value}", self.name)));
        }
        Ok(value)
    }
}

impl Domain {
    fn read(self, text: &str) -> Option<ParameterValue> {
        match self {
            Self::Flag => text.to_ascii_lowercase().parse().ok().map(ParameterValue::Flag),
            Self::Number(min, max) => {
                text.parse().ok().filter(|number| (min..=max).contains(number)).map(ParameterValue::Number)
            }
            Self::Text => {
                (text.chars().count() <= TEXT_CHARACTERS_MAX).then(|| ParameterValue::Text(text.to_owned()))
            }
            Self::OneOf(words) => {
                let word = words.iter().find(|word| word.eq_ignore_ascii_case(text))?;
                Some(ParameterValue::Text((*word).to_owned()))
            }
        }
    }

    fn type_name(self) -> &'static str {
        match self {
            Self::Flag => "BOOLEAN",
            Self::Number(..) => "NUMBER",
            Self::Text | Self::OneOf(_) => "STRING",
        }
    }
}

fn invalid_value(name: &str, text: &str) -> Error {
    OptionValue::Word(moulin_types::excerpt(text.as_bytes()).into_owned()).invalid_for(name)
}

/// Serialises as the JSON value that clients expect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum ParameterValue {
    Flag(bool),
    Number(u64),
    Text(String),
}

impl fmt::Display for ParameterValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(flag) => flag.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// Where a value was set. The later levels are the stronger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Account,
    User,
    Session,
}

type Chosen = BTreeMap<(&'static str, Level), ParameterValue>;

#[derive(Debug)]
pub struct Parameters {
    chosen: Chosen,
    formats: Arc<TextFormats>,
}

impl Default for Parameters {
    fn default() -> Self {
        Self { chosen: Chosen::new(), formats: TextFormats::standard().clone() }
    }
}

impl Parameters {
    /// Every session parameter, with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, ParameterValue)> {
        let of_session = PARAMETERS.iter().filter(|parameter| parameter.in_session);
        of_session.map(|parameter| (parameter.name, self.value(parameter)))
    }

    pub fn flag(&self, name: &str) -> bool {
        self.get(name) == Some(ParameterValue::Flag(true))
    }

    /// Zero unless the parameter is a number.
    pub fn number(&self, name: &str) -> u64 {
        if let Some(ParameterValue::Number(number)) = self.get(name) { number } else { 0 }
    }

    pub fn text(&self, name: &str) -> String {
        self.get(name).map(|value| value.to_string()).unwrap_or_default()
    }

    pub fn get(&self, name: &str) -> Option<ParameterValue> {
        Parameter::named(name).map(|parameter| self.value(parameter))
    }

    pub fn formats(&self) -> &Arc<TextFormats> {
        &self.formats
    }

    /// Those that were set, as [`with_known`](Self::with_known) takes them.
    pub(crate) fn choices(&self) -> Vec<(String, String)> {
        self.chosen.iter().map(|((name, _), value)| ((*name).to_owned(), value.to_string())).collect()
    }

    pub(crate) fn nulls_are_least(&self) -> bool {
        self.text("DEFAULT_NULL_ORDERING") == "FIRST"
    }

    pub(crate) fn timeout(&self) -> Duration {
        match self.get(TIMEOUT) {
            Some(ParameterValue::Number(seconds @ 1..)) => Duration::from_secs(seconds),
            _ => Duration::from_secs(TIMEOUT_SECONDS_MAX),
        }
    }

    /// These parameters with a client's own choices, less those whose names are unknown.
    pub(crate) fn with_known(self: &Arc<Self>, choices: &[(String, String)]) -> Result<Arc<Self>> {
        let mut chosen = self.chosen.clone();
        for (name, text) in choices {
            if let Some(parameter) = Parameter::named(name).filter(|parameter| parameter.in_session) {
                chosen.insert((parameter.name, Level::Session), parameter.read(text)?);
            }
        }
        if chosen == self.chosen { Ok(self.clone()) } else { Self::new(chosen) }
    }

    /// The session's own values, over those that the account and the user have now.
    pub(crate) fn inheriting(self: &Arc<Self>, reader: &Reader, user: Option<&str>) -> Result<Arc<Self>> {
        let mut chosen = self.chosen.clone();
        chosen.retain(|(_, level), _| *level == Level::Session);
        let user = user.map(|user| reader.lookup(ObjectKind::User, ObjectId::ACCOUNT, user)).transpose()?;
        let user = user.flatten().map(|user| (user.id, Level::User));
        for (holder, level) in std::iter::once((ObjectId::ACCOUNT, Level::Account)).chain(user) {
            for (name, text) in reader.parameters(holder)? {
                if let Some(parameter) = Parameter::named(&name) {
                    chosen.insert((parameter.name, level), parameter.read(&text)?);
                }
            }
        }
        if chosen == self.chosen { Ok(self.clone()) } else { Self::new(chosen) }
    }

    fn new(chosen: Chosen) -> Result<Arc<Self>> {
        let mut parameters = Self { chosen, ..Self::default() };
        parameters.formats = Arc::new(parameters.read_formats()?);
        Ok(Arc::new(parameters))
    }

    /// The strongest setting.
    fn setting(&self, parameter: &Parameter) -> Option<(Level, &ParameterValue)> {
        let mut settings =
            self.chosen.range((parameter.name, Level::Account)..=(parameter.name, Level::Session));
        settings.next_back().map(|((_, level), value)| (*level, value))
    }

    fn value(&self, parameter: &Parameter) -> ParameterValue {
        self.setting(parameter).map_or_else(|| parameter.default_value(), |(_, value)| value.clone())
    }

    fn read_formats(&self) -> Result<TextFormats> {
        let text = |name| self.get(name).expect("the parameter is listed").to_string();
        let model = |name| FormatModel::parse(&text(name)).map_err(|_| invalid_value(name, &text(name)));
        let input = |name| (!text(name).eq_ignore_ascii_case("AUTO")).then(|| model(name)).transpose();
        let timestamp = |name| model(if text(name).is_empty() { "TIMESTAMP_OUTPUT_FORMAT" } else { name });
        let binary =
            |name| BinaryFormat::from_name(&text(name)).ok_or_else(|| invalid_value(name, &text(name)));
        let zone = text("TIMEZONE");
        Ok(TextFormats {
            time_zone: TextFormats::time_zone_named(&zone).map_err(|_| invalid_value("TIMEZONE", &zone))?,
            date_input: input("DATE_INPUT_FORMAT")?,
            time_input: input("TIME_INPUT_FORMAT")?,
            timestamp_input: input("TIMESTAMP_INPUT_FORMAT")?,
            binary_input: binary("BINARY_INPUT_FORMAT")?,
            date_output: model("DATE_OUTPUT_FORMAT")?,
            time_output: model("TIME_OUTPUT_FORMAT")?,
            timestamp_ntz_output: timestamp("TIMESTAMP_NTZ_OUTPUT_FORMAT")?,
            timestamp_ltz_output: timestamp("TIMESTAMP_LTZ_OUTPUT_FORMAT")?,
            timestamp_tz_output: timestamp("TIMESTAMP_TZ_OUTPUT_FORMAT")?,
            binary_output: binary("BINARY_OUTPUT_FORMAT")?,
            truncate_text: false,
            refuse_day_numbers: false,
            century_start: self.number("TWO_DIGIT_CENTURY_START") as u16,
            week_start: self.number("WEEK_START") as u8,
            week_starts_year: self.number("WEEK_OF_YEAR_POLICY") == 1,
        })
    }
}
