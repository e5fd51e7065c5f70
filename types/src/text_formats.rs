//! The session's or file format's choices about how values are written as text.

use std::sync::{Arc, LazyLock};

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorCode, FormatModel, Result, TimestampKind};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum BinaryFormat {
    #[default]
    Hex,
    Base64,
    Utf8,
}

impl BinaryFormat {
    pub fn from_name(name: &str) -> Option<Self> {
        match name.to_ascii_uppercase().as_str() {
            "HEX" => Some(Self::Hex),
            "BASE64" => Some(Self::Base64),
            "UTF8" | "UTF-8" => Some(Self::Utf8),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Hex => "HEX",
            Self::Base64 => "BASE64",
            Self::Utf8 => "UTF8",
        }
    }
}

/// Cheap to clone. An input format of `None` is AUTO.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TextFormats {
    #[serde(with = "jiff::fmt::serde::tz::required")]
    pub time_zone: TimeZone,
    pub date_input: Option<FormatModel>,
    pub time_input: Option<FormatModel>,
    pub timestamp_input: Option<FormatModel>,
    pub binary_input: BinaryFormat,
    pub date_output: FormatModel,
    pub time_output: FormatModel,
    pub timestamp_ntz_output: FormatModel,
    pub timestamp_ltz_output: FormatModel,
    pub timestamp_tz_output: FormatModel,
    pub binary_output: BinaryFormat,
    /// TRUNCATECOLUMNS: text that is too long for its type is cut, where it would be an error.
    pub truncate_text: bool,
    /// AUTO refuses an integer that is far likelier `YYYYMMDD[HH24MISS]` or a spreadsheet's day than a count from 1970.
    pub refuse_day_numbers: bool,
    /// TWO_DIGIT_CENTURY_START: `YY` is read as this year or one of the 99 after it.
    pub century_start: u16,
    /// WEEK_START: 1 for Monday to 7 for Sunday. 0 is Monday, with weekdays numbered from Sunday.
    pub week_start: u8,
    /// WEEK_OF_YEAR_POLICY: week 1 starts on January 1, and is not the first to have four days in the year.
    pub week_starts_year: bool,
}

impl TextFormats {
    pub const DATE_OUTPUT_DEFAULT: &str = "YYYY-MM-DD";
    pub const TIME_OUTPUT_DEFAULT: &str = "HH24:MI:SS";
    pub const TIMESTAMP_NTZ_OUTPUT_DEFAULT: &str = "YYYY-MM-DD HH24:MI:SS.FF3";
    pub const TIMESTAMP_OUTPUT_DEFAULT: &str = "YYYY-MM-DD HH24:MI:SS.FF3 TZHTZM";

    /// One shared copy of the defaults.
    pub fn standard() -> &'static Arc<Self> {
        static STANDARD: LazyLock<Arc<TextFormats>> = LazyLock::new(|| {
            let model = |text| FormatModel::parse(text).expect("the default formats are valid");
            Arc::new(TextFormats {
                time_zone: TimeZone::UTC,
                date_input: None,
                time_input: None,
                timestamp_input: None,
                binary_input: BinaryFormat::Hex,
                date_output: model(TextFormats::DATE_OUTPUT_DEFAULT),
                time_output: model(TextFormats::TIME_OUTPUT_DEFAULT),
                timestamp_ntz_output: model(TextFormats::TIMESTAMP_NTZ_OUTPUT_DEFAULT),
                timestamp_ltz_output: model(TextFormats::TIMESTAMP_OUTPUT_DEFAULT),
                timestamp_tz_output: model(TextFormats::TIMESTAMP_OUTPUT_DEFAULT),
                binary_output: BinaryFormat::Hex,
                truncate_text: false,
                refuse_day_numbers: false,
                century_start: 1970,
                week_start: 0,
                week_starts_year: false,
            })
        });
        &STANDARD
    }

    /// Looks up an IANA name such as `Europe/Paris`.
    pub fn time_zone_named(name: &str) -> Result<TimeZone> {
        TimeZone::get(name)
            .map_err(|_| Error::new(ErrorCode::BadValue, format!("Unknown timezone: '{name}'")))
    }

    pub fn timestamp_output(&self, kind: TimestampKind) -> &FormatModel {
        match kind {
            TimestampKind::Ntz => &self.timestamp_ntz_output,
            TimestampKind::Ltz => &self.timestamp_ltz_output,
            TimestampKind::Tz => &self.timestamp_tz_output,
        }
    }
}

impl Default for TextFormats {
    fn default() -> Self {
        Self::clone(Self::standard())
    }
}
