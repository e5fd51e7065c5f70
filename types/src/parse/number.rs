//! NUMBER and FLOAT from text.

use crate::{ValueFault, decimal};

/// An unscaled NUMBER(precision, scale). Extra decimals round half away from zero.
#[inline]
pub fn number(text: &[u8], precision: u8, scale: u8) -> Result<i128, ValueFault> {
    let unscaled = match super::fast::number(text, scale) {
        Some(narrow) => narrow.into(),
        None => any_number(text.trim_ascii(), scale)?,
    };
    if decimal::fits_precision(unscaled, precision) { Ok(unscaled) } else { Err(ValueFault::OutOfRange) }
}

/// The smallest scale that holds a number without rounding it.
pub(crate) fn decimals(text: &[u8]) -> u8 {
    let (whole, rest) = split_digits(split_sign(text.trim_ascii()).1);
    let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
    let Some(zeros) = whole.iter().chain(fraction).rev().position(|&digit| digit != b'0') else { return 0 };
    (fraction.len() as i64 - zeros as i64 - exponent(rest).unwrap_or(0)).clamp(0, u8::MAX.into()) as u8
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}

fn exponent(text: &[u8]) -> Option<i64> {
    let [b'e' | b'E', signed @ ..] = text else { return text.is_empty().then_some(0) };
    let (negative, unsigned) = split_sign(signed);
    let (digits @ [_, ..], []) = split_digits(unsigned) else { return None };
    // Any exponent this large already means zero or out of range.
    let magnitude =
        digits.iter().fold(0, |value: i64, digit| (value * 10 + i64::from(digit - b'0')).min(1 << 40));
    Some(if negative { -magnitude } else { magnitude })
}

pub(super) fn any_number(text: &[u8], scale: u8) -> Result<i128, ValueFault> {
    let (negative, rest) = split_sign(text);
    let (whole, rest) = split_digits(rest);
    let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
    let exponent =
        exponent(rest).filter(|_| whole.len() + fraction.len() > 0).ok_or(ValueFault::NotRecognized)?;

    // The unscaled value is this many leading digits, padded with zeros, and rounded by the next one.
    let Ok(kept) = usize::try_from(whole.len() as i64 + exponent + i64::from(scale)) else { return Ok(0) };
    let mut digits = whole.iter().chain(fraction).map(|digit| i128::from(digit - b'0'));
    let mut magnitude = digits
        .by_ref()
        .take(kept)
        .try_fold(0_i128, |value, digit| value.checked_mul(10)?.checked_add(digit))
        .ok_or(ValueFault::OutOfRange)?;
    if digits.next().is_some_and(|digit| digit >= 5) {
        magnitude = magnitude.saturating_add(1);
    }
    let padding = kept.saturating_sub(whole.len() + fraction.len());
    if magnitude != 0 {
        let factor = decimal::POWERS_OF_TEN.get(padding);
        magnitude = factor.and_then(|factor| magnitude.checked_mul(*factor)).ok_or(ValueFault::OutOfRange)?;
    }
    Ok(if negative { -magnitude } else { magnitude })
}

/// Takes `nan`, `inf` and `infinity` too. Digits too large for a float are out of range, not infinite.
#[inline]
pub fn float(text: &[u8]) -> Result<f64, ValueFault> {
    let text = text.trim_ascii();
    match fast_float2::parse::<f64, _>(text) {
        Ok(value) if value.is_finite() => Ok(value),
        Ok(value) if value.is_nan() => Ok(f64::NAN),
        Ok(_) if text.iter().any(u8::is_ascii_digit) => Err(ValueFault::OutOfRange),
        Ok(infinity) => Ok(infinity),
        Err(_) => Err(ValueFault::NotRecognized),
    }
}
