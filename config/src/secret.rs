//! Text that never reaches a log or an error by accident.

use std::fmt;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

/// A password. It has no `Display`, and its `Debug` hides the text.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(****)")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // The usual type error quotes the value that it found.
        String::deserialize(deserializer).map(Self).map_err(|_| D::Error::custom("expected a quoted string"))
    }
}
