//! Floats as text.

use std::fmt::Write;

const SIXTEEN_DIGITS: std::ops::Range<u128> = 10_u128.pow(15)..10_u128.pow(16);
const MANTISSA_BITS: u32 = f64::MANTISSA_DIGITS - 1;
/// A mantissa times this power of five still fits 128 bits.
const PLACES_MAX: u32 = 32;

/// The shortest digits that read back as the same float.
pub fn write_float(out: &mut String, float: f64) {
    if float == 0.0 || !float.is_finite() || (1e-4..1e15).contains(&float.abs()) {
        let _ = write!(out, "{float}");
    } else {
        write_with_c_exponent(out, &format!("{float:e}"));
    }
}

/// A finite float with Snowflake's sixteen digits, or seventeen where the value needs them.
pub(crate) fn write_scientific(out: &mut String, float: f64) {
    let Some((digits, exponent)) = usual_digits(float.abs()) else {
        return write_any_scientific(out, float);
    };
    let mut buffer = itoa::Buffer::new();
    let (first, rest) = buffer.format(digits).split_at(1);
    let sign = if float < 0.0 { "-" } else { "" };
    out.extend([sign, first, ".", rest, if exponent < 0 { "e-" } else { "e+" }]);
    out.extend([exponent.abs() / 10, exponent.abs() % 10].map(|digit| char::from(b'0' + digit as u8)));
}

fn write_any_scientific(out: &mut String, float: f64) {
    let usual = format!("{float:.15e}");
    let exact = if usual.parse() == Ok(float) { usual } else { format!("{float:.16e}") };
    write_with_c_exponent(out, &exact);
}

/// Its digits and their exponent, where 128-bit integers give them exactly.
fn usual_digits(magnitude: f64) -> Option<(u64, i32)> {
    let (bits, leading_bit) = (magnitude.to_bits(), 1 << MANTISSA_BITS);
    let (mantissa, power) = (bits % leading_bit + leading_bit, (bits >> MANTISSA_BITS) as i32 - 1023);
    // The digits down to that many decimal places, rounded, and whether they read back as the same float.
    let round = |places: i32| {
        let step = 5_u128.pow(u32::try_from(places).ok().filter(|places| *places <= PLACES_MAX)?);
        let shift = u32::try_from(MANTISSA_BITS as i32 - power - places).ok().filter(|shift| *shift > 0)?;
        let (scaled, half) = (u128::from(mantissa) * step, 1 << (shift - 1));
        let digits = (scaled + half) >> shift;
        let error = scaled.abs_diff(digits << shift);
        // Below a power of two, floats are twice as dense.
        (error != half && (error == 0 || mantissa != leading_bit)).then_some((digits, 2 * error < step))
    };
    // The power of two times log10(2), which is the exponent or one less.
    let mut exponent = (power * 1233) >> 12;
    let mut rounded = round(15 - exponent)?;
    if rounded.0 > SIXTEEN_DIGITS.end {
        exponent += 1;
        rounded = round(15 - exponent)?;
    }
    match rounded {
        (digits, _) if !SIXTEEN_DIGITS.contains(&digits) => None,
        (digits, true) => Some((digits as u64, exponent)),
        _ => Some((round(16 - exponent)?.0 as u64, exponent)),
    }
}

/// Rust's `1.5e7` as C prints it: `1.5e+07`.
fn write_with_c_exponent(out: &mut String, scientific: &str) {
    let (digits, exponent) = scientific.split_once('e').unwrap_or((scientific, "0"));
    let (sign, magnitude) = exponent.strip_prefix('-').map_or(('+', exponent), |magnitude| ('-', magnitude));
    let _ = write!(out, "{digits}e{sign}{magnitude:0>2}");
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn floats() -> impl Strategy<Value = f64> {
        let near = |float: f64, steps: i64| f64::from_bits(float.to_bits().wrapping_add_signed(steps));
        prop_oneof![
            prop::num::f64::NORMAL
                | prop::num::f64::SUBNORMAL
                | prop::num::f64::ZERO
                | prop::num::f64::NEGATIVE,
            (-1.0..1.0, -20..20).prop_map(|(float, exponent)| float * 10_f64.powi(exponent)),
            (-99_999..99_999, 0..8).prop_map(|(whole, places)| f64::from(whole) / 10_f64.powi(places)),
            (-20..20, -9..9_i64).prop_map(move |(exponent, steps)| near(10_f64.powi(exponent), steps)),
            (-70..70, -2..2_i64).prop_map(move |(exponent, steps)| near(2_f64.powi(exponent), steps)),
        ]
    }

    proptest! {
        #![proptest_config(seeded(20_000))]

        #[test]
        fn the_quick_digits_are_the_standard_librarys(float in floats()) {
            let (mut quick, mut general) = (String::new(), String::new());
            write_scientific(&mut quick, float);
            write_any_scientific(&mut general, float);
            prop_assert_eq!(quick, general);
        }
    }
}
