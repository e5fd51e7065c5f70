//! Unpacks integers of a fixed number of bits, lowest bit first, as Parquet stores them.

/// Holds a group of eight values of any width, and what a load of the last one reaches past it.
const REACH_BYTES: usize = 80;

/// Fills `values` with what `each` makes of the integers in `bytes`, in order. There must be a multiple of eight
/// of them, of at most 64 bits. Bytes past the end count as zeros.
pub fn unpack<T>(width: usize, bytes: &[u8], values: &mut [T], each: impl FnMut(u64) -> T) {
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                $($width => groups($width, bytes, values, each, narrow::<$width>),)*
                _ => groups(width, bytes, values, each, |group, index| wide(width, group, index)),
            }
        };
    }
    by_width!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
}

/// With the width a constant, each value is a load, a shift and a mask.
#[inline(always)]
fn narrow<const WIDTH: usize>(group: &[u8; REACH_BYTES], index: usize) -> u64 {
    let word = group[index * WIDTH / 8..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
    word >> (index * WIDTH % 8) & ((1 << WIDTH) - 1)
}

#[inline(always)]
fn wide(width: usize, group: &[u8; REACH_BYTES], index: usize) -> u64 {
    let word = group[index * width / 8..].first_chunk().map_or(0, |word| u128::from_le_bytes(*word));
    (word >> (index * width % 8)) as u64 & (u64::MAX >> (64 - width))
}

#[inline(never)]
fn groups<T>(
    width: usize,
    mut bytes: &[u8],
    values: &mut [T],
    mut each: impl FnMut(u64) -> T,
    value_at: impl Fn(&[u8; REACH_BYTES], usize) -> u64,
) {
    let mut padded;
    for values in values.as_chunks_mut::<8>().0 {
        let group = match bytes.first_chunk() {
            Some(group) => group,
            None => {
                padded = [0; REACH_BYTES];
                padded[..bytes.len()].copy_from_slice(bytes);
                &padded
            }
        };
        for (index, value) in values.iter_mut().enumerate() {
            *value = each(value_at(group, index));
        }
        bytes = bytes.get(width..).unwrap_or_default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unpacking_equals_reading_one_bit_at_a_time() {
        let bytes: Vec<u8> = (1..600u32).map(|seed| (seed.wrapping_mul(0x9E37_79B9) >> 19) as u8).collect();
        let bit = |at: usize| u64::from(bytes.get(at / 8).map_or(0, |byte| byte >> (at % 8) & 1));
        for width in 0..=64 {
            let value = |index: usize| (0..width).map(|place| bit(index * width + place) << place).sum();
            let mut values = [u64::MAX; 160];
            unpack(width, &bytes, &mut values, |value| value);
            assert_eq!(values[..], (0..160).map(value).collect::<Vec<u64>>(), "width {width}");
        }
    }
}
