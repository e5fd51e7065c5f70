//! The PATTERN option: a regular expression that must match a whole path.

use moulin_types::{Error, ErrorCode, Options, Result};
use regex::Regex;

#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    pub fn new(text: &str) -> Result<Self> {
        // Checked alone first, or `a)|(b` would escape the anchors.
        Regex::new(text).and_then(|_| Regex::new(&format!(r"\A(?s:{text})\z"))).map(Self).map_err(|error| {
            Error::compilation(
                ErrorCode::InvalidOptionValue,
                format_args!("invalid PATTERN '{text}': {error}"),
            )
        })
    }

    pub fn take(options: &mut Options) -> Result<Option<Self>> {
        options.take_text("PATTERN")?.as_deref().map(Self::new).transpose()
    }

    pub fn matches(&self, path: &str) -> bool {
        self.0.is_match(path)
    }
}
