//! Parquet's bit-level encodings, read back. The bytes have been checked against their hash.

use bytes::Buf;
use moulin_types::packed::unpack;

/// `count` values in the RLE and bit-packing hybrid.
pub(super) fn hybrid(mut bytes: &[u8], width: usize, count: usize) -> Vec<u32> {
    let (mut values, mut done) = (vec![0; count + 8], 0);
    while done < count {
        let header = varint(&mut bytes) as usize;
        if header & 1 == 0 {
            let end = count.min(done + header / 2);
            values[done..end].fill(bytes.get_uint_le(width.div_ceil(8)) as u32);
            done = end;
        } else {
            let groups = (header / 2).min((count - done).div_ceil(8));
            unpack(width, bytes, &mut values[done..done + 8 * groups], |value| value as u32);
            bytes = bytes.get(groups * width..).unwrap_or_default();
            done += 8 * groups;
        }
    }
    values.truncate(count);
    values
}

/// DELTA_BINARY_PACKED, with room for `capacity` values. Leaves `bytes` at what follows. `cut` keeps as many low bits
/// as the type has.
pub(super) fn delta<T: Copy + Default + Into<i64>>(
    bytes: &mut &[u8],
    capacity: usize,
    cut: impl Fn(i64) -> T + Copy,
) -> Vec<T> {
    let [block, miniblocks, count] = [(); 3].map(|()| varint(bytes) as usize);
    let miniblock = block / miniblocks;
    let mut values = vec![T::default(); capacity.max(count) + miniblock];
    values[0] = cut(zigzag(bytes));
    let mut done = 1;
    while done < count {
        let least = zigzag(bytes);
        let (widths, rest) = bytes.split_at(miniblocks);
        *bytes = rest;
        for alike in widths[..miniblocks.min((count - done).div_ceil(miniblock))].chunk_by(u8::eq) {
            let (width, len) = (usize::from(alike[0]), alike.len() * miniblock);
            let mut latest: i64 = values[done - 1].into();
            unpack(width, bytes, &mut values[done..done + len], move |step| {
                latest = latest.wrapping_add(least.wrapping_add(step.cast_signed()));
                cut(latest)
            });
            *bytes = bytes.get(len / 8 * width..).unwrap_or_default();
            done += len;
        }
    }
    values.truncate(count);
    values
}

fn zigzag(bytes: &mut &[u8]) -> i64 {
    let value = varint(bytes);
    (value >> 1).cast_signed() ^ -(value & 1).cast_signed()
}

fn varint(bytes: &mut &[u8]) -> u64 {
    let (mut value, mut shift) = (0, 0);
    loop {
        let byte = bytes.get_u8();
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return value;
        }
        shift += 7;
    }
}
