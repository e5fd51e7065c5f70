//! The values of a column that does not nest.

use arrow::buffer::{Buffer, NullBuffer};
use jiff::tz::TimeZone;
use moulin_types::calendar::NANOS_PER_SECOND;
use moulin_types::{Error, Result, TimestampKind, decimal};

use super::column::{DATA, DICTIONARY_DATA, LENGTH, SECONDARY};
use super::runs::{Bits, Runs};
use super::stream::Stream;
use super::{Node, Scalar, Stripe};
use crate::binary::meaning::Meaning;
use crate::binary::values::{Kind, Stored, spread};
use crate::binary::views::Views;
use crate::binary::wire::{self, Budget, Damage, Parsed};

/// Timestamps count seconds from the start of 2015, in the writer's time zone.
const EPOCH: jiff::civil::DateTime = jiff::civil::datetime(2015, 1, 1, 0, 0, 0, 0);
const DECIMAL_BYTES_MAX: usize = 19;
/// How many values of no fixed length are parsed from one look at a stream.
const PORTION: usize = 256;

pub(super) enum Scalars {
    Booleans(Bits),
    Bytes(Runs<u8>),
    Integers(Runs<i64>),
    Floats(Stream, usize),
    Strings { lengths: Runs<i64>, data: Stream },
    Dictionary { indices: Runs<i64>, entries: Views },
    Decimals { digits: Stream, scales: Runs<i64> },
    Timestamps { seconds: Runs<i64>, nanos: Runs<i64>, zone: TimeZone },
}

impl Scalars {
    pub fn open(stripe: &Stripe, node: &Node, scalar: Scalar, meaning: Meaning) -> Result<Self> {
        let encoding = stripe.encoding(node)?;
        let stream = |kind| stripe.stream(node, kind);
        let integers =
            |kind, is_signed| stream(kind).map(|stream| Runs::of_integers(stream, encoding.kind, is_signed));
        Ok(match scalar {
            Scalar::Boolean => Self::Booleans(Bits::new(stream(DATA)?)),
            Scalar::Byte => Self::Bytes(Runs::of_bytes(stream(DATA)?)),
            Scalar::Integer => Self::Integers(integers(DATA, true)?),
            Scalar::Float(width) => Self::Floats(stream(DATA)?, width),
            Scalar::String if matches!(encoding.kind, 1 | 3) => {
                let count = encoding.dictionary_size as usize;
                stripe.held.spend_on_values(count)?;
                let entries = strings(
                    &integers(LENGTH, false)?.read(count)?,
                    &mut stream(DICTIONARY_DATA)?,
                    &stripe.held,
                )?;
                Self::Dictionary { indices: integers(DATA, false)?, entries }
            }
            Scalar::String => Self::Strings { lengths: integers(LENGTH, false)?, data: stream(DATA)? },
            Scalar::Decimal => Self::Decimals { digits: stream(DATA)?, scales: integers(SECONDARY, true)? },
            Scalar::Timestamp => {
                let is_instant = matches!(meaning, Meaning::Timestamp { kind: TimestampKind::Ltz, .. });
                let zone = time_zone(if is_instant { "" } else { &stripe.footer.writer_timezone })?;
                Self::Timestamps { seconds: integers(DATA, true)?, nanos: integers(SECONDARY, false)?, zone }
            }
        })
    }

    /// `count` values, which go to the valid rows of `nulls`.
    pub fn read(
        &mut self,
        meaning: Meaning,
        count: usize,
        nulls: Option<&NullBuffer>,
        budget: &Budget,
    ) -> Result<Kind> {
        let words = |words: Vec<i64>| Stored::Words(spread(words, nulls).into());
        let stored = match self {
            Self::Booleans(bits) => words(bits.read(count)?.iter().map(i64::from).collect()),
            Self::Bytes(bytes) => {
                words(bytes.read(count)?.into_iter().map(|byte| byte.cast_signed().into()).collect())
            }
            Self::Integers(integers) => words(integers.read(count)?),
            Self::Floats(stream, width) => {
                let bytes = stream.take_owned(count * *width)?;
                words(match width {
                    4 => bytes.as_chunks().0.iter().map(|bits| i32::from_le_bytes(*bits).into()).collect(),
                    _ => bytes.as_chunks().0.iter().map(|bits| i64::from_le_bytes(*bits)).collect(),
                })
            }
            Self::Strings { lengths, data } => {
                Stored::Bytes(strings(&lengths.read(count)?, data, budget)?.finish(nulls))
            }
            Self::Dictionary { indices, entries } => {
                let mut views = Views::sharing(entries, count);
                views.gather(entries, &indices.read(count)?)?;
                budget.spend(views.total_bytes())?;
                Stored::Bytes(views.finish(nulls))
            }
            Self::Decimals { digits, scales } => {
                return decimals(digits, &scales.read(count)?, meaning, nulls);
            }
            Self::Timestamps { seconds, nanos, zone } => Stored::Wide(
                spread(timestamps(&seconds.read(count)?, &nanos.read(count)?, zone)?, nulls).into(),
            ),
        };
        Ok(Kind::Scalars(meaning, stored))
    }
}

fn strings(lengths: &[i64], data: &mut Stream, budget: &Budget) -> Result<Views> {
    let total = lengths.iter().fold(0, |total: usize, length| total.saturating_add(*length as usize));
    budget.spend(total)?;
    let mut views = Views::sharing(&Views::default(), lengths.len());
    views.extend_consecutive(&Buffer::from_vec(data.take_owned(total)?), 0, lengths)?;
    Ok(views)
}

/// Each value has its own scale. All are brought to the largest, so that none is rounded.
fn decimals(
    digits: &mut Stream,
    scales: &[i64],
    meaning: Meaning,
    nulls: Option<&NullBuffer>,
) -> Result<Kind> {
    const TOO_LONG: Damage = Damage::Bad("a decimal has too many digits");
    let Meaning::Decimal { precision, .. } = meaning else { return Err(Error::internal("not a decimal")) };
    let (lowest, highest) =
        scales.iter().fold((i64::MAX, 0), |(low, high), scale| (low.min(*scale), high.max(*scale)));
    let meaning = Meaning::Decimal { precision, scale: highest.try_into().or(Err(TOO_LONG))? };
    if precision <= 18 && lowest == highest {
        let words = read_each(digits, scales.len(), wire::zigzag)?;
        return Ok(Kind::Scalars(meaning, Stored::Words(spread(words, nulls).into())));
    }
    let mut wide = read_each(digits, scales.len(), |input| {
        let (value, length) = wire::long_varint(input)?;
        *input = &input[length..];
        Ok((value >> 1).cast_signed() ^ -(value & 1).cast_signed())
    })?;
    for (value, scale) in wide.iter_mut().zip(scales).filter(|(_, scale)| **scale != highest) {
        let factor = decimal::POWERS_OF_TEN.get(highest.abs_diff(*scale) as usize);
        *value = factor.and_then(|factor| value.checked_mul(*factor)).ok_or(TOO_LONG)?;
    }
    Ok(Kind::Scalars(meaning, Stored::Wide(spread(wide, nulls).into())))
}

fn read_each<T: Copy + Default>(
    stream: &mut Stream,
    count: usize,
    read: impl Fn(&mut &[u8]) -> Parsed<T>,
) -> Result<Vec<T>> {
    let mut values = vec![T::default(); count];
    for portion in values.chunks_mut(PORTION) {
        stream.parse(PORTION * DECIMAL_BYTES_MAX, |input| {
            let mut rest = *input;
            for value in portion {
                *value = read(&mut rest)?;
            }
            *input = rest;
            Ok(())
        })?;
    }
    Ok(values)
}

/// Nanoseconds since 1970, by the clock that the writer saw.
fn timestamps(seconds: &[i64], nanos: &[i64], zone: &TimeZone) -> Result<Vec<i128>> {
    let epoch = zone.to_timestamp(EPOCH).map_err(Error::internal)?.as_second();
    let fixed_offset = zone.to_fixed_offset().ok();
    let timestamp = |(seconds, nanos): (&i64, &i64)| {
        // The low bits count trailing zeros.
        let nanos =
            (nanos >> 3).wrapping_mul(if nanos & 7 == 0 { 1 } else { 10i64.pow((nanos & 7) as u32 + 1) });
        let mut seconds = seconds.saturating_add(epoch);
        // Writers round a negative count of milliseconds up to its second.
        seconds -= i64::from(seconds < 0 && nanos > 999_999);
        let known = seconds.clamp(jiff::Timestamp::MIN.as_second(), jiff::Timestamp::MAX.as_second());
        let offset = fixed_offset.unwrap_or_else(|| zone.to_offset(jiff::Timestamp::constant(known, 0)));
        (i128::from(seconds) + i128::from(offset.seconds())) * i128::from(NANOS_PER_SECOND)
            + i128::from(nanos)
    };
    Ok(seconds.iter().zip(nanos).map(timestamp).collect())
}

/// Java also names zones as `GMT+08:00`.
fn time_zone(name: &str) -> Result<TimeZone> {
    let by_offset = |offset| jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(offset).ok();
    let zone = match name {
        "" | "GMT" | "UTC" => Some(TimeZone::UTC),
        _ => name.strip_prefix("GMT").and_then(by_offset).or_else(|| TimeZone::get(name).ok()),
    };
    zone.ok_or_else(|| {
        Error::unsupported(format_args!(
            "the ORC writer's time zone {}",
            moulin_types::excerpt(name.as_bytes())
        ))
    })
}
