//! The options that several kinds of notification integration take.

use moulin_types::{Error, Options, Result};
use url::Url;

/// The name of an integration, bare or in a string.
pub(crate) fn take_name(options: &mut Options, key: &str) -> Result<Option<String>> {
    match options.take_name(key)? {
        Some(name) if name.schema.is_some() => {
            Err(Error::invalid(format_args!("{key} takes the name of an integration, which has one part.")))
        }
        name => Ok(name.map(|name| name.name)),
    }
}

pub(super) fn required<T>(
    options: &mut Options,
    key: &str,
    read: impl FnOnce(&str) -> Option<T>,
) -> Result<T> {
    options.take_with(key, read)?.ok_or_else(|| missing(key))
}

pub(super) fn missing(key: &str) -> Error {
    Error::invalid(format_args!("This notification integration needs {key}."))
}

/// An HTTP URL. The error does not quote the text, which may hold a secret.
pub(super) fn take_url(options: &mut Options, key: &str) -> Result<Option<Url>> {
    let parse =
        |text: Option<&str>| Url::parse(text?).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let invalid =
        || Error::invalid(format_args!("{key} must be a URL that starts with https:// or http://."));
    options.take(key).map(|value| parse(value.as_text()).ok_or_else(invalid)).transpose()
}

/// A URL that may be shown.
pub(super) fn take_public_url(options: &mut Options, key: &str) -> Result<Option<Url>> {
    match take_url(options, key)? {
        Some(url) if url.query().is_some() || url.fragment().is_some() || url.authority().contains('@') => {
            Err(Error::invalid(format_args!(
                "{key} must have no query and no user. Secrets go in CREDENTIALS."
            )))
        }
        url => Ok(url),
    }
}
