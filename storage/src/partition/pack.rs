//! Parquet's bit-level encodings, appended to a byte vector.

use arrow::buffer::BooleanBuffer;

/// Values in a DELTA_BINARY_PACKED block, all of which share one base and one bit width.
const BLOCK: usize = 256;
/// Values in a miniblock, the unit to which the last block is padded.
const MINIBLOCK: usize = 64;

/// Runs `kernel` compiled for the widest vectors that this processor has. The kernel and whatever it
/// calls must be `#[inline(always)]`, or they are compiled only once, for the baseline.
#[inline(always)]
pub(super) fn vectorised<T>(kernel: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
        #[target_feature(enable = "avx2,bmi2")]
        fn run<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        // SAFETY: both features were detected just above.
        return unsafe { run(kernel) };
    }
    kernel()
}

/// The least and greatest key, or `(i64::MAX, i64::MIN)` when there are no values.
pub(super) fn min_max<T: Copy>(values: &[T], key: impl Fn(T) -> i64) -> (i64, i64) {
    vectorised(
        #[inline(always)]
        || {
            let (mut min, mut max) = (i64::MAX, i64::MIN);
            for &value in values {
                min = min.min(key(value));
                max = max.max(key(value));
            }
            (min, max)
        },
    )
}

/// DELTA_BINARY_PACKED. Where no value has more than nine digits, no step overflows 32 bits, so the
/// same bytes are valid for INT32 and INT64 and the column's type can be chosen afterwards.
pub(super) fn delta<T: Copy + Into<i64>>(values: &[T], out: &mut Vec<u8>) {
    vectorised(
        #[inline(always)]
        || delta_kernel(values, out),
    );
}

#[inline(always)]
fn delta_kernel<T: Copy + Into<i64>>(values: &[T], out: &mut Vec<u8>) {
    varint(BLOCK as u64, out);
    varint((BLOCK / MINIBLOCK) as u64, out);
    varint(values.len() as u64, out);
    zigzag(values.first().map_or(0, |&first| first.into()), out);

    let mut steps = [0i64; BLOCK];
    let following = values.get(1..).unwrap_or_default();
    for (after, before) in following.chunks(BLOCK).zip(values.chunks(BLOCK)) {
        let (mut min, mut max) = (i64::MAX, i64::MIN);
        for (step, (&after, &before)) in steps.iter_mut().zip(after.iter().zip(before)) {
            *step = after.into().wrapping_sub(before.into());
            min = min.min(*step);
            max = max.max(*step);
        }
        let padded = after.len().next_multiple_of(MINIBLOCK);
        steps[after.len()..padded].fill(min);
        let width = match bit_width(max.wrapping_sub(min) as u64) {
            width @ ..=56 => width,
            _ => 64,
        };
        zigzag(min, out);
        out.extend([width as u8; BLOCK / MINIBLOCK]);
        bit_pack(
            &steps[..padded],
            #[inline(always)]
            |step| step.wrapping_sub(min) as u64,
            width,
            out,
        );
    }
}

/// RLE_DICTIONARY indices into a dictionary of `entries` values. Pads `codes`, which must not be empty.
pub(super) fn dictionary_codes(codes: &mut Vec<u32>, entries: usize, out: &mut Vec<u8>) {
    let width = bit_width(entries as u64 - 1).max(1);
    out.push(width as u8);
    if codes.iter().all(|&code| code == codes[0]) {
        return run(codes[0], codes.len(), width, out);
    }
    codes.resize(codes.len().next_multiple_of(8), 0);
    packed_run_header(codes.len(), out);
    vectorised(
        #[inline(always)]
        || bit_pack(codes, u64::from, width, out),
    );
}

/// `count` repeats of one value, in the RLE and bit-packing hybrid.
pub(super) fn run(value: u32, count: usize, width: u32, out: &mut Vec<u8>) {
    varint((count as u64) << 1, out);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8) as usize]);
}

/// Announces `count` bit-packed values, in the RLE and bit-packing hybrid.
pub(super) fn packed_run_header(count: usize, out: &mut Vec<u8>) {
    varint((count.div_ceil(8) as u64) << 1 | 1, out);
}

/// One bit per value, padded with zeros to a whole byte.
pub(super) fn bitmap(bits: &BooleanBuffer, out: &mut Vec<u8>) {
    let end = out.len() + bits.len().div_ceil(8);
    out.extend(bits.bit_chunks().iter_padded().flat_map(u64::to_le_bytes));
    out.truncate(end);
}

/// Packs a multiple of eight values, lowest bit first. `width` is at most 56, or 64.
#[inline(always)]
fn bit_pack<T: Copy>(values: &[T], bits: impl Fn(T) -> u64, width: u32, out: &mut Vec<u8>) {
    let start = out.len();
    let end = start + values.len() / 8 * width as usize;
    out.resize(end + 8, 0);
    let target = &mut out[start..];
    match width {
        0 => {}
        1..=7 => pack_words::<T, 8>(values, bits, width, target),
        8..=14 => pack_words::<T, 4>(values, bits, width, target),
        15..=28 => pack_words::<T, 2>(values, bits, width, target),
        29..=56 => pack_words::<T, 1>(values, bits, width, target),
        _ => {
            for (word, &value) in target.as_chunks_mut().0.iter_mut().zip(values) {
                *word = bits(value).to_le_bytes();
            }
        }
    }
    out.truncate(end);
}

/// Joins `N` values into a word, which fits beside the up to seven bits left over from the last one.
#[inline(always)]
fn pack_words<T: Copy, const N: usize>(values: &[T], bits: impl Fn(T) -> u64, width: u32, out: &mut [u8]) {
    let (mut at, mut held, mut held_bits) = (0, 0u64, 0);
    for group in values.as_chunks::<N>().0 {
        let mut word = 0;
        for &value in group.iter().rev() {
            word = word << width | bits(value);
        }
        held |= word << held_bits;
        out[at..at + 8].copy_from_slice(&held.to_le_bytes());
        held_bits += N as u32 * width;
        at += held_bits as usize / 8;
        held >>= held_bits & !7;
        held_bits &= 7;
    }
}

pub(super) fn bit_width(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

fn zigzag(value: i64, out: &mut Vec<u8>) {
    varint(((value << 1) ^ (value >> 63)) as u64, out);
}

pub(super) fn varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[cfg(test)]
mod tests {
    use super::super::testing::Random;
    use super::*;

    #[test]
    fn packing_equals_placing_one_bit_at_a_time() {
        let mut random = Random::new(1);
        for width in (1..=56).chain([64]) {
            let values: Vec<u64> = (0..72).map(|_| random.next() >> (64 - width)).collect();
            let mut expected = vec![0u8; 9 * width];
            for bit in 0..72 * width {
                expected[bit / 8] |= ((values[bit / width] >> (bit % width) & 1) as u8) << (bit % 8);
            }
            let mut packed = Vec::new();
            bit_pack(&values, |value| value, width as u32, &mut packed);
            assert_eq!(packed, expected, "width {width}");
        }
    }

    #[test]
    fn vector_and_portable_delta_encodings_are_equal() {
        let mut random = Random::new(2);
        for shift in 0..64 {
            let values: Vec<i64> = (0..random.below(700)).map(|_| random.next() as i64 >> shift).collect();
            let (mut vector, mut portable) = (Vec::new(), Vec::new());
            delta(&values, &mut vector);
            delta_kernel(&values, &mut portable);
            assert_eq!(vector, portable, "shift {shift}");
        }
    }
}
