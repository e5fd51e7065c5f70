//! JSON files: a row for each top-level value, or for each element of a top-level array under
//! STRIP_OUTER_ARRAY.
//!
//! Where a record ends is decided by [`records`] from brackets and quotes alone, so a malformed record
//! takes no good one with it and the outcome does not depend on where blocks are cut. The decoder asks
//! only when a record does not parse.

mod by_name;
mod column;
mod decoder;
mod explain;
mod key_order;
mod members;
mod records;
#[cfg(test)]
mod tests;

use moulin_types::json::JsonRules;
use moulin_types::{Options, Result};

pub(crate) use decoder::JsonDecoder;
pub(crate) use records::JsonBoundaries;

use crate::PropertyValue;

#[derive(Clone, Debug)]
pub(crate) struct JsonOptions {
    rules: JsonRules,
    strip_outer_array: bool,
    multi_line: bool,
    replace_invalid_characters: bool,
    ignore_utf8_errors: bool,
    /// This and `null_if` act only on the strings that MATCH_BY_COLUMN_NAME gives to columns.
    trim_space: bool,
    null_if: Vec<String>,
}

impl JsonOptions {
    pub fn take(options: &mut Options) -> Result<Self> {
        let null_if = options.take_list("NULL_IF")?.unwrap_or_default();
        let multi_line = options.take_bool("MULTI_LINE")?.unwrap_or(true);
        let mut flag = |key| options.take_bool(key).map(Option::unwrap_or_default);
        Ok(Self {
            rules: JsonRules {
                allow_duplicate: flag("ALLOW_DUPLICATE")?,
                strip_null_values: flag("STRIP_NULL_VALUES")?,
                enable_octal: flag("ENABLE_OCTAL")?,
            },
            strip_outer_array: flag("STRIP_OUTER_ARRAY")?,
            multi_line,
            replace_invalid_characters: flag("REPLACE_INVALID_CHARACTERS")?,
            ignore_utf8_errors: flag("IGNORE_UTF8_ERRORS")?,
            trim_space: flag("TRIM_SPACE")?,
            null_if,
        })
    }

    pub fn properties(&self) -> Vec<(&'static str, PropertyValue)> {
        vec![
            ("TRIM_SPACE", self.trim_space.into()),
            ("MULTI_LINE", self.multi_line.into()),
            ("NULL_IF", PropertyValue::List(self.null_if.clone())),
            ("ENABLE_OCTAL", self.rules.enable_octal.into()),
            ("ALLOW_DUPLICATE", self.rules.allow_duplicate.into()),
            ("STRIP_OUTER_ARRAY", self.strip_outer_array.into()),
            ("STRIP_NULL_VALUES", self.rules.strip_null_values.into()),
            ("IGNORE_UTF8_ERRORS", self.ignore_utf8_errors.into()),
            ("REPLACE_INVALID_CHARACTERS", self.replace_invalid_characters.into()),
        ]
    }
}

impl Default for JsonOptions {
    fn default() -> Self {
        Self::take(&mut Options::default()).expect("no options are valid options")
    }
}
