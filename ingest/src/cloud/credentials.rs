//! `CREDENTIALS = (..)`, read so that no error quotes a value.

use moulin_config::Secret;
use moulin_types::{Error, ErrorCode, Options, Result};

/// What DESCRIBE shows in place of a secret.
pub const HIDDEN: &str = "********";

pub(super) struct Credentials(Options);

impl Credentials {
    /// Empty if the option is absent.
    pub fn take(options: &mut Options) -> Result<Self> {
        let given = options.take_nested("CREDENTIALS");
        given
            .map(|given| Self(given.unwrap_or_default()))
            .map_err(|_| invalid("CREDENTIALS = (NAME = '..' ..)"))
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.get(key).is_some()
    }

    pub fn secret(&mut self, key: &str) -> Result<Option<Secret>> {
        // Pasting brings spaces and line ends with it, and no credential starts or ends with one.
        let read = |text: &str| Some(text.trim()).filter(|text| !text.is_empty()).map(Secret::new);
        self.0.take_with(key, read).map_err(|_| invalid(&format!("{key} = '..', not empty")))
    }

    /// A public name and its secret, which come together or not at all.
    pub fn pair(&mut self, name: &str, secret: &str) -> Result<Option<(String, Secret)>> {
        match (self.secret(name)?, self.secret(secret)?) {
            (Some(name), Some(secret)) => Ok(Some((name.expose().to_owned(), secret))),
            (None, None) => Ok(None),
            _ => Err(invalid(&format!("both {name} and {secret}"))),
        }
    }

    pub fn finish(self, cloud: &str) -> Result<()> {
        self.0.finish(format_args!("these {cloud} CREDENTIALS"))
    }
}

pub(super) fn invalid(expected: &str) -> Error {
    Error::compilation(
        ErrorCode::InvalidOptionValue,
        format_args!("invalid credentials: expected {expected}"),
    )
}
