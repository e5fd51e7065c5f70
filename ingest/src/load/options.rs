//! The copy options that a COPY, a stage or a table may set.

use moulin_formats::{Property, PropertyValue};
use moulin_types::{Error, Options, Result};

/// Options that are accepted only at their default, which asks for nothing.
const DEFAULT_ONLY: [(&str, bool); 4] = [
    ("PURGE", false),
    ("ENFORCE_LENGTH", true),
    ("TRUNCATECOLUMNS", false),
    ("USE_VECTORIZED_SCANNER", false),
];
const UNSUPPORTED: [&str; 6] = [
    "VALIDATION_MODE",
    "SIZE_LIMIT",
    "INCLUDE_METADATA",
    "FILE_PROCESSOR",
    "LOAD_MODE",
    "CLUSTER_AT_INGEST_TIME",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnError {
    AbortStatement,
    Continue,
    /// Skips a file with this many bad records or more.
    SkipFile(u64),
    /// Skips a file in which more than this percentage of the records is bad.
    SkipFilePercent(u64),
}

impl OnError {
    fn parse(text: &str) -> Option<Self> {
        let number = |digits: &str| digits.parse().ok().filter(|_| !digits.starts_with('+'));
        match text.to_ascii_uppercase().as_str() {
            "ABORT_STATEMENT" => Some(Self::AbortStatement),
            "CONTINUE" => Some(Self::Continue),
            "SKIP_FILE" => Some(Self::SkipFile(1)),
            other => {
                let limit = other.strip_prefix("SKIP_FILE_")?;
                match limit.strip_suffix('%') {
                    Some(share) => number(share).filter(|&share| share <= 100).map(Self::SkipFilePercent),
                    None => number(limit).map(|count: u64| Self::SkipFile(count.max(1))),
                }
            }
        }
    }

    /// How many bad records fail a file of this many.
    pub(super) fn error_limit(self, records: u64) -> u64 {
        match self {
            Self::AbortStatement => 1,
            Self::Continue => records,
            Self::SkipFile(count) => count,
            Self::SkipFilePercent(share) => records * share / 100 + 1,
        }
    }

    /// Whether this many bad records fail a file, however many more it has.
    pub(super) fn dooms(self, errors: u64) -> bool {
        matches!(self, Self::AbortStatement | Self::SkipFile(_)) && errors >= self.error_limit(0)
    }

    fn text(self) -> String {
        match self {
            Self::AbortStatement => "ABORT_STATEMENT".into(),
            Self::Continue => "CONTINUE".into(),
            Self::SkipFile(1) => "SKIP_FILE".into(),
            Self::SkipFile(count) => format!("SKIP_FILE_{count}"),
            Self::SkipFilePercent(share) => format!("SKIP_FILE_{share}%"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MatchByName {
    #[default]
    None,
    CaseSensitive,
    CaseInsensitive,
}

impl MatchByName {
    fn parse(text: &str) -> Option<Self> {
        let all = [Self::None, Self::CaseSensitive, Self::CaseInsensitive];
        all.into_iter().find(|mode| mode.text().eq_ignore_ascii_case(text))
    }

    fn text(self) -> &'static str {
        match self {
            Self::None => "NONE",
            Self::CaseSensitive => "CASE_SENSITIVE",
            Self::CaseInsensitive => "CASE_INSENSITIVE",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CopyOptions {
    /// The default differs between COPY and pipes.
    pub on_error: Option<OnError>,
    pub match_by_name: MatchByName,
    pub force: bool,
    pub return_failed_only: bool,
}

impl CopyOptions {
    /// Refuses, by name, any option that is unknown or not implemented.
    pub fn parse(mut options: Options) -> Result<Self> {
        for (key, default) in DEFAULT_ONLY {
            if options.take_bool(key)?.is_some_and(|value| value != default) {
                return Err(Error::unsupported(format!("{key} = {}", !default).to_uppercase()));
            }
        }
        if let Some(key) = UNSUPPORTED.into_iter().find(|key| options.get(key).is_some()) {
            return Err(Error::unsupported(key));
        }
        // The ledger never expires, so no file's status is uncertain and both values mean the same.
        options.take_bool("LOAD_UNCERTAIN_FILES")?;
        let parsed = Self {
            on_error: options.take_with("ON_ERROR", OnError::parse)?,
            match_by_name: options.take_with("MATCH_BY_COLUMN_NAME", MatchByName::parse)?.unwrap_or_default(),
            force: options.take_bool("FORCE")?.unwrap_or(false),
            return_failed_only: options.take_bool("RETURN_FAILED_ONLY")?.unwrap_or(false),
        };
        options.finish("COPY")?;
        Ok(parsed)
    }

    /// The options as DESCRIBE STAGE lists them.
    pub fn properties(&self) -> Vec<Property> {
        let values = |options: &Self| {
            let on_error = options.on_error.unwrap_or(OnError::AbortStatement);
            [
                ("ON_ERROR", PropertyValue::Text(on_error.text())),
                ("RETURN_FAILED_ONLY", options.return_failed_only.into()),
                ("MATCH_BY_COLUMN_NAME", options.match_by_name.text().into()),
                ("FORCE", options.force.into()),
            ]
        };
        let set = values(self).into_iter().zip(values(&Self::default()));
        set.map(|((name, value), (_, default))| Property { name, value, default }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_on_error_form_and_nothing_else() {
        assert_eq!(OnError::parse("continue"), Some(OnError::Continue));
        assert_eq!(OnError::parse("Skip_File"), Some(OnError::SkipFile(1)));
        assert_eq!(OnError::parse("SKIP_FILE_12"), Some(OnError::SkipFile(12)));
        assert_eq!(OnError::parse("skip_file_5%"), Some(OnError::SkipFilePercent(5)));
        for text in
            ["", "SKIP", "SKIP_FILE_", "SKIP_FILE_-1", "SKIP_FILE_+1", "SKIP_FILE_101%", "SKIP_FILE_%"]
        {
            assert_eq!(OnError::parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_percentage_must_be_exceeded() {
        for records in 1..60 {
            for share in [0, 1, 10, 33, 50, 100] {
                let limit = OnError::SkipFilePercent(share).error_limit(records);
                for errors in 0..=records {
                    assert_eq!(errors >= limit, errors * 100 > records * share);
                }
            }
        }
    }
}
