//! Reading untrusted bytes. Each function takes what it reads off the front of its input.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use moulin_types::json::DEPTH_MAX;
use moulin_types::{Error, ErrorCode};

/// Why a file cannot be read. It is small, so that the inner loops pay nothing for failing well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Damage {
    /// More bytes would have been needed.
    Short,
    /// Completes "The file is damaged: ".
    Bad(&'static str),
    TooLarge,
    TooDeep,
}

pub(super) type Parsed<T> = Result<T, Damage>;

impl From<Damage> for Error {
    fn from(damage: Damage) -> Self {
        match damage {
            Damage::Short => Damage::Bad("its data ends too soon").into(),
            Damage::Bad(cause) => Self::new(ErrorCode::BadFile, format!("The file is damaged: {cause}.")),
            Damage::TooDeep => too_deep(DEPTH_MAX),
            Damage::TooLarge => Self::new(
                ErrorCode::LimitExceeded,
                "A part of the file expands past the memory limit. Unless the file is damaged, write it with \
                 smaller pages or blocks, or raise record_size_max.",
            ),
        }
    }
}

impl Damage {
    /// The error when what was read is one message, and not a file.
    pub fn of_datum(self) -> Error {
        let cause = match self {
            Self::Short => "its data ends too soon",
            Self::Bad(cause) => cause,
            Self::TooLarge => "it expands past the memory limit",
            Self::TooDeep => return self.into(),
        };
        Error::new(ErrorCode::BadValue, format!("The record does not match its schema: {cause}."))
    }
}

pub(super) fn too_deep(limit: usize) -> Error {
    Error::new(
        ErrorCode::LimitExceeded,
        format!("Values are nested more than {limit} deep, which is the limit."),
    )
}

/// The bytes that reading some part of a file may still take. Whatever a file says of its own sizes is
/// spent here before it is allocated.
#[derive(Debug)]
pub(super) struct Budget(AtomicUsize);

impl Budget {
    /// What one decoded value is taken to cost, apart from its text.
    pub const VALUE_BYTES: usize = 16;

    pub fn new(bytes: usize) -> Self {
        Self(AtomicUsize::new(bytes))
    }

    pub fn spend(&self, bytes: usize) -> Parsed<()> {
        self.0
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes))
            .map(drop)
            .or(Err(Damage::TooLarge))
    }

    pub fn spend_on_values(&self, count: usize) -> Parsed<()> {
        self.spend(count.saturating_mul(Self::VALUE_BYTES))
    }

    pub fn refund(&self, bytes: usize) {
        self.0.fetch_add(bytes, Relaxed);
    }
}

#[inline]
pub(super) fn take<'a>(input: &mut &'a [u8], length: usize) -> Parsed<&'a [u8]> {
    input.split_off(..length).ok_or(Damage::Short)
}

#[inline]
pub(super) fn array<const N: usize>(input: &mut &[u8]) -> Parsed<[u8; N]> {
    let (head, rest) = input.split_first_chunk().ok_or(Damage::Short)?;
    *input = rest;
    Ok(*head)
}

#[inline]
pub(super) fn byte(input: &mut &[u8]) -> Parsed<u8> {
    array(input).map(|[byte]| byte)
}

/// The `N` bytes at `at`, with zeros for any past the end.
#[inline(always)]
pub(super) fn padded<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    #[cold]
    fn tail<const N: usize>(rest: &[u8]) -> [u8; N] {
        std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0))
    }
    let rest = bytes.get(at..).unwrap_or_default();
    rest.first_chunk().copied().unwrap_or_else(|| tail(rest))
}

/// A little-endian integer of up to 8 bytes.
#[inline]
pub(super) fn unsigned(input: &mut &[u8], width: usize) -> Parsed<u64> {
    Ok(take(input, width)?.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)))
}

/// A base-128 integer. One of up to 8 bytes is read as a word, with no branch on its length.
#[inline(always)]
pub(super) fn varint(input: &mut &[u8]) -> Parsed<u64> {
    if let Some(word) = input.first_chunk().map(|word| u64::from_le_bytes(*word)) {
        let stops = !word & 0x8080_8080_8080_8080;
        if stops != 0 {
            *input = &input[stops.trailing_zeros() as usize / 8 + 1..];
            let digits = word & (stops ^ (stops - 1));
            let pairs = digits & 0x007F_007F_007F_007F | (digits & 0x7F00_7F00_7F00_7F00) >> 1;
            let quads = pairs & 0x0000_3FFF_0000_3FFF | (pairs & 0x3FFF_0000_3FFF_0000) >> 2;
            return Ok(quads & 0x0FFF_FFFF | (quads & 0x0FFF_FFFF_0000_0000) >> 4);
        }
    }
    let (value, length) = long_varint(input)?;
    *input = &input[length..];
    u64::try_from(value).or(Err(Damage::Bad("an integer is too long")))
}

/// A base-128 integer of up to 128 bits, and its length.
#[inline(never)]
pub(super) fn long_varint(input: &[u8]) -> Parsed<(u128, usize)> {
    let mut value = 0;
    for (index, shift) in (0..128).step_by(7).enumerate() {
        let byte = *input.get(index).ok_or(Damage::Short)?;
        value |= u128::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Ok((value, index + 1));
        }
    }
    Err(Damage::Bad("an integer is too long"))
}

#[inline(always)]
pub(super) fn unzigzag(value: u64) -> i64 {
    (value >> 1).cast_signed() ^ -(value & 1).cast_signed()
}

#[inline(always)]
pub(super) fn zigzag(input: &mut &[u8]) -> Parsed<i64> {
    varint(input).map(unzigzag)
}

#[inline(always)]
pub(super) fn size(number: i64) -> Parsed<usize> {
    usize::try_from(number).or(Err(Damage::Bad("a size is negative")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(500))]
        #[test]
        fn varints_read_as_prost_writes_them(bits: u64, shift in 0..64, after in 0..10usize) {
            let mut bytes = Vec::new();
            prost::encoding::encode_varint(bits >> shift, &mut bytes);
            prop_assert_eq!(varint(&mut &bytes[..bytes.len() - 1]), Err(Damage::Short));
            bytes.resize(bytes.len() + after, 0xA5);
            let mut input = &bytes[..];
            prop_assert_eq!((varint(&mut input), input.len()), (Ok(bits >> shift), after));
        }
    }
}
