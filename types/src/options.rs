//! Option lists such as `TYPE = CSV SKIP_HEADER = 1`, as written.
//!
//! Whoever runs a statement takes the options it knows and calls [`Options::finish`], so that none is
//! ever accepted and ignored.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorCode, ObjectName, Result};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum OptionValue {
    /// A bare word, number or dotted name, as typed.
    Word(String),
    /// The content of `'..'` or `$$..$$`.
    Text(String),
    /// The content of `".."`.
    Quoted(String),
    /// `('a', 'b')`. An empty pair of brackets also serves as an empty `Nested`.
    List(Vec<OptionValue>),
    Nested(Options),
}

impl OptionValue {
    /// The value's text, however it was quoted. Lists have none.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Word(text) | Self::Text(text) | Self::Quoted(text) => Some(text),
            Self::List(_) | Self::Nested(_) => None,
        }
    }

    /// The error for this being no valid value of option `key`.
    pub fn invalid_for(&self, key: &str) -> Error {
        Error::compilation(
            ErrorCode::InvalidOptionValue,
            format_args!("invalid value [{self}] for parameter '{key}'"),
        )
    }
}

impl fmt::Display for OptionValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Word(word) => f.write_str(word),
            Self::Text(text) => f.write_str(&crate::quote_text(text)),
            Self::Quoted(text) => write!(f, "\"{}\"", text.replace('"', "\"\"")),
            Self::List(items) => {
                write!(f, "({})", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Nested(options) => {
                let pairs: Vec<_> = options.iter().map(|(key, value)| format!("{key} = {value}")).collect();
                write!(f, "({})", pairs.join(" "))
            }
        }
    }
}

/// Options by upper-case key, in the order written.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options(Vec<(String, OptionValue)>);

impl Options {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &OptionValue)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    pub fn get(&self, key: &str) -> Option<&OptionValue> {
        self.iter().find_map(|(candidate, value)| (candidate == key).then_some(value))
    }

    /// Adds an option, refusing one that is already there.
    pub fn insert(&mut self, key: impl AsRef<str>, value: OptionValue) -> Result<()> {
        let key = key.as_ref().to_uppercase();
        if self.get(&key).is_some() {
            return Err(Error::compilation(
                ErrorCode::InvalidOption,
                format_args!("duplicate property '{key}'"),
            ));
        }
        self.0.push((key, value));
        Ok(())
    }

    /// These options, with each of `stronger` added or taking the place of ours.
    #[must_use]
    pub fn overridden_by(mut self, stronger: Self) -> Self {
        self.0.retain(|(key, _)| stronger.get(key).is_none());
        self.0.extend(stronger.0);
        self
    }

    pub fn take(&mut self, key: &str) -> Option<OptionValue> {
        let position = self.0.iter().position(|(candidate, _)| candidate == key)?;
        Some(self.0.remove(position).1)
    }

    /// Takes a single value and reads it with `read`, which gives `None` for text that is not valid.
    pub fn take_with<T>(&mut self, key: &str, read: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        self.take(key)
            .map(|value| value.as_text().and_then(read).ok_or_else(|| value.invalid_for(key)))
            .transpose()
    }

    pub fn take_text(&mut self, key: &str) -> Result<Option<String>> {
        self.take_with(key, |text| Some(text.to_owned()))
    }

    /// A keyword, quoted or not, in upper case.
    pub fn take_word(&mut self, key: &str) -> Result<Option<String>> {
        self.take_with(key, |text| Some(text.to_uppercase()))
    }

    /// One of `choices`, in any case, as it is spelled there.
    pub fn take_choice(&mut self, key: &str, choices: &[&'static str]) -> Result<Option<&'static str>> {
        self.take_with(key, |text| choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(text)))
    }

    pub fn take_bool(&mut self, key: &str) -> Result<Option<bool>> {
        self.take_with(key, |text| text.to_ascii_lowercase().parse().ok())
    }

    pub fn take_u64(&mut self, key: &str) -> Result<Option<u64>> {
        self.take_with(key, |text| text.parse().ok())
    }

    /// A list of texts. A single value counts as a list of one.
    pub fn take_list(&mut self, key: &str) -> Result<Option<Vec<String>>> {
        let Some(value) = self.take(key) else { return Ok(None) };
        let items = match &value {
            OptionValue::List(items) => items.as_slice(),
            OptionValue::Nested(options) if options.is_empty() => &[],
            single => std::slice::from_ref(single),
        };
        let texts: Option<_> = items.iter().map(|item| item.as_text().map(str::to_owned)).collect();
        texts.map(Some).ok_or_else(|| value.invalid_for(key))
    }

    pub fn take_name(&mut self, key: &str) -> Result<Option<ObjectName>> {
        match self.take(key) {
            None => Ok(None),
            Some(OptionValue::Quoted(name)) => Ok(Some(ObjectName::bare(name))),
            Some(OptionValue::Word(text) | OptionValue::Text(text)) => ObjectName::parse(&text).map(Some),
            Some(other) => Err(other.invalid_for(key)),
        }
    }

    pub fn take_nested(&mut self, key: &str) -> Result<Option<Self>> {
        match self.take(key) {
            None => Ok(None),
            Some(OptionValue::Nested(options)) => Ok(Some(options)),
            Some(OptionValue::List(items)) if items.is_empty() => Ok(Some(Self::default())),
            Some(other) => Err(other.invalid_for(key)),
        }
    }

    /// Fails, naming it, if an option was not taken. `what` is the statement or object it was given to.
    pub fn finish(self, what: impl fmt::Display) -> Result<()> {
        match self.0.first() {
            None => Ok(()),
            Some((key, _)) => Err(Error::compilation(
                ErrorCode::InvalidOption,
                format_args!("invalid or unsupported property '{key}' for {what}"),
            )),
        }
    }
}

impl IntoIterator for Options {
    type Item = (String, OptionValue);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
