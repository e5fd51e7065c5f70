//! Text to values, by Snowflake's rules. Each parser ignores ASCII white space around the value.

mod datetime;
pub mod fast;
mod number;
pub(crate) mod scanner;
#[cfg(test)]
mod tests;

use base64::Engine;

pub(crate) use datetime::is_day_number;
pub use datetime::{date, epoch_nanos, time, timestamp};
pub(crate) use number::decimals;
pub use number::{float, number};

use crate::{BinaryFormat, ValueFault};

pub fn boolean(text: &[u8]) -> Result<bool, ValueFault> {
    let text = text.trim_ascii();
    let is_any = |words: [&str; 6]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    if is_any(["true", "t", "1", "yes", "y", "on"]) {
        Ok(true)
    } else if is_any(["false", "f", "0", "no", "n", "off"]) {
        Ok(false)
    } else {
        Err(ValueFault::NotRecognized)
    }
}

pub fn binary(text: &[u8], format: BinaryFormat) -> Result<Vec<u8>, ValueFault> {
    match format {
        BinaryFormat::Hex => hex::decode(text.trim_ascii()).ok(),
        BinaryFormat::Base64 => base64::prelude::BASE64_STANDARD.decode(text.trim_ascii()).ok(),
        BinaryFormat::Utf8 => Some(text.to_owned()),
    }
    .ok_or(ValueFault::NotRecognized)
}
