//! The constants of the Variant encoding.

// The low two bits of a value's first byte.
pub const PRIMITIVE: u8 = 0;
pub const SHORT_STRING: u8 = 1;
pub const OBJECT: u8 = 2;
pub const ARRAY: u8 = 3;

// The other six bits of a primitive's first byte.
pub const NULL: u8 = 0;
pub const TRUE: u8 = 1;
pub const FALSE: u8 = 2;
pub const INT8: u8 = 3;
pub const INT16: u8 = 4;
pub const INT32: u8 = 5;
pub const INT64: u8 = 6;
pub const DOUBLE: u8 = 7;
pub const DECIMAL4: u8 = 8;
pub const DECIMAL8: u8 = 9;
pub const DECIMAL16: u8 = 10;
pub const DATE: u8 = 11;
pub const INSTANT_MICROS: u8 = 12;
pub const WALL_CLOCK_MICROS: u8 = 13;
pub const FLOAT: u8 = 14;
pub const BINARY: u8 = 15;
pub const STRING: u8 = 16;
pub const TIME_MICROS: u8 = 17;
pub const INSTANT_NANOS: u8 = 18;
pub const WALL_CLOCK_NANOS: u8 = 19;
pub const UUID: u8 = 20;

// The first byte of a UUID that carries one of our own kinds.
pub const TAG_UNDEFINED: u8 = 0;
pub const TAG_TIMESTAMP_TZ: u8 = 1;
pub const TAG_TIME: u8 = 2;
pub const TAG_TIMESTAMP_NTZ: u8 = 3;
pub const TAG_TIMESTAMP_LTZ: u8 = 4;

pub const SHORT_STRING_BYTES_MAX: usize = 63;
pub const METADATA_VERSION: u8 = 1;

/// How many bytes an unsigned integer up to `largest` takes.
#[inline]
pub fn width_of(largest: usize) -> usize {
    (largest.max(1).ilog2() / 8 + 1) as usize
}

/// Entry `index` of a list of little-endian integers, each `width` bytes.
#[inline]
pub fn read_unsigned(list: &[u8], width: usize, index: usize) -> usize {
    match width {
        1 => list[index].into(),
        _ => {
            list[index * width..][..width].iter().rev().fold(0, |value, byte| value << 8 | usize::from(*byte))
        }
    }
}

#[inline]
pub fn write_unsigned(out: &mut Vec<u8>, width: usize, value: usize) {
    // A fixed-size copy, cut back, is much quicker than one of a size known only now.
    out.extend_from_slice(&(value as u32).to_le_bytes());
    out.truncate(out.len() - (4 - width));
}
