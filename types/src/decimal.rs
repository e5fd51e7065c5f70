//! Exact arithmetic on unscaled integers. Rounding is half away from zero, as in Snowflake.

use arrow::datatypes::i256;

pub const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// `10^exponent`, for an exponent of at most 38.
#[inline]
pub fn pow10(exponent: u8) -> i128 {
    POWERS_OF_TEN[usize::from(exponent)]
}

#[inline]
pub fn fits_precision(unscaled: i128, precision: u8) -> bool {
    unscaled.unsigned_abs() < pow10(precision) as u128
}

/// How many digits the value has; one for zero.
pub fn digit_count(unscaled: i128) -> u8 {
    unscaled.unsigned_abs().checked_ilog10().map_or(1, |log| log as u8 + 1)
}

/// The quotient and the remainder, by one instruction where that can do it.
#[inline]
pub fn divide(dividend: i128, divisor: i128) -> (i128, i128) {
    match (i64::try_from(dividend), i64::try_from(divisor)) {
        (Ok(dividend), Ok(divisor @ 1..)) => ((dividend / divisor).into(), (dividend % divisor).into()),
        _ => (dividend / divisor, dividend % divisor),
    }
}

/// Rounded division by a divisor that is not zero.
#[inline]
pub fn divide_rounded(dividend: i128, divisor: i128) -> i128 {
    let (quotient, remainder) = divide(dividend, divisor);
    let remainder = remainder.unsigned_abs();
    if remainder >= divisor.unsigned_abs() - remainder {
        quotient + dividend.signum() * divisor.signum()
    } else {
        quotient
    }
}

/// The value at another scale, rounded; `None` past 128 bits.
#[inline]
pub fn rescale(unscaled: i128, from_scale: u8, to_scale: u8) -> Option<i128> {
    match to_scale.checked_sub(from_scale) {
        Some(0) => Some(unscaled),
        Some(more) => unscaled.checked_mul(pow10(more)),
        None => Some(divide_rounded(unscaled, pow10(from_scale - to_scale))),
    }
}

/// The same number without trailing zeros after the point.
#[inline]
pub fn normalize(mut unscaled: i128, mut scale: u8) -> (i128, u8) {
    // A 128-bit division is a call, and many times slower.
    let split = |number: i128| match i64::try_from(number) {
        Ok(narrow) => (i128::from(narrow / 10), narrow % 10 == 0),
        Err(_) => (number / 10, number % 10 == 0),
    };
    while scale > 0
        && let (tenth, true) = split(unscaled)
    {
        unscaled = tenth;
        scale -= 1;
    }
    (unscaled, scale)
}

/// The nearest float.
#[inline]
pub fn to_float(unscaled: i128, scale: u8) -> f64 {
    // Both operands are exact here, so the one division rounds correctly.
    if unscaled.unsigned_abs() < 1 << 53 && scale <= 18 {
        return unscaled as i64 as f64 / pow10(scale) as i64 as f64;
    }
    fast_float2::parse(format!("{unscaled}e-{scale}")).expect("digits and an exponent are a float")
}

/// The float's shortest decimal form, rounded to `scale`; `None` if it is not finite or has over 38 digits.
pub fn from_float(float: f64, scale: u8) -> Option<i128> {
    let mut digits = ryu::Buffer::new();
    crate::parse::number(digits.format(float).as_bytes(), crate::SqlType::PRECISION_MAX, scale).ok()
}

/// The float's binary value, rounded to `scale`, as a cast has it: 0.285 is a little less than it looks, and
/// becomes 0.28. `None` if it is not finite or is past 128 bits.
pub fn from_float_exactly(float: f64, scale: u8) -> Option<i128> {
    const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    let bits = float.abs().to_bits();
    let mantissa = bits & ((1 << FRACTION_BITS) - 1) | 1 << FRACTION_BITS;
    let exponent = (bits >> FRACTION_BITS) as i32 - (f64::MAX_EXP - 1) - FRACTION_BITS as i32;
    // This has at most 180 bits.
    let scaled = i256::from_i128(mantissa.into()).wrapping_mul(i256::from_i128(pow10(scale)));
    let magnitude = match exponent {
        ..-180 => 0,
        -180..0 => ((scaled >> (-exponent - 1) as u8).wrapping_add(i256::ONE) >> 1_u8).to_i128()?,
        0..127 => scaled.to_i128()?.checked_mul(1 << exponent)?,
        _ => return None,
    };
    Some(if float < 0.0 { -magnitude } else { magnitude })
}

/// Appends the number with exactly `scale` decimals.
pub fn write(out: &mut String, unscaled: i128, scale: u8) {
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(unscaled.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(unscaled.unsigned_abs()),
    };
    let scale = usize::from(scale);
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    if unscaled < 0 {
        out.push('-');
    }
    out.push_str(if whole.is_empty() { "0" } else { whole });
    if scale > 0 {
        out.push('.');
        out.extend(std::iter::repeat_n('0', scale - fraction.len()));
        out.push_str(fraction);
    }
}
