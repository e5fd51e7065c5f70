//! ORC's run-length encodings of bytes, booleans and integers.

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use moulin_types::Result;

use super::stream::Stream;
use crate::binary::wire::{self, Damage, Parsed, unzigzag};

/// More than the longest run: 512 values of 64 bits, with a header and patches.
const RUN_BYTES_MAX: usize = 5 << 10;

/// What the five bits that give a width stand for.
const WIDTHS: [usize; 32] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 26, 28, 30, 32,
    40, 48, 56, 64,
];

type ReadRun<T> = fn(&mut &[u8], &mut Vec<T>) -> Parsed<()>;

/// A stream of runs, which is read in any portions.
pub(super) struct Runs<T> {
    stream: Stream,
    read_run: ReadRun<T>,
    /// The end of the latest run.
    surplus: Vec<T>,
}

impl<T: Copy> Runs<T> {
    pub fn read(&mut self, count: usize) -> Result<Vec<T>> {
        let mut values = Vec::with_capacity(count + 512);
        values.append(&mut self.surplus);
        while values.len() < count {
            self.stream.parse(RUN_BYTES_MAX, |input| (self.read_run)(input, &mut values))?;
        }
        self.surplus.extend(values.drain(count..));
        Ok(values)
    }
}

impl Runs<u8> {
    pub fn of_bytes(stream: Stream) -> Self {
        Self { stream, read_run: byte_run, surplus: Vec::new() }
    }
}

impl Runs<i64> {
    /// `encoding` is the column's.
    pub fn of_integers(stream: Stream, encoding: i32, is_signed: bool) -> Self {
        let read_run = match (encoding, is_signed) {
            (0 | 1, false) => first_version::<false>,
            (0 | 1, true) => first_version::<true>,
            (_, false) => second_version::<false>,
            (_, true) => second_version::<true>,
        };
        Self { stream, read_run, surplus: Vec::new() }
    }
}

pub(super) struct Bits {
    bytes: Runs<u8>,
    /// The latest byte with its first bit lowest, and how many of its bits are left.
    surplus: (u8, usize),
}

impl Bits {
    pub fn new(stream: Stream) -> Self {
        Self { bytes: Runs::of_bytes(stream), surplus: (0, 0) }
    }

    pub fn read(&mut self, count: usize) -> Result<BooleanBuffer> {
        let (latest, left) = self.surplus;
        let mut bytes = vec![latest];
        bytes.extend(
            self.bytes.read(count.saturating_sub(left).div_ceil(8))?.into_iter().map(u8::reverse_bits),
        );
        let range = 8 - left..8 - left + count;
        self.surplus = (bytes[bytes.len() - 1], 8 * bytes.len() - range.end);
        let mut bits = BooleanBufferBuilder::new(count);
        bits.append_packed_range(range, &bytes);
        Ok(bits.finish())
    }
}

fn byte_run(input: &mut &[u8], out: &mut Vec<u8>) -> Parsed<()> {
    match usize::from(wire::byte(input)?) {
        header @ ..128 => out.resize(out.len() + header + 3, wire::byte(input)?),
        header => out.extend(wire::take(input, 256 - header)?),
    }
    Ok(())
}

#[inline(always)]
fn decode<const SIGNED: bool>(value: u64) -> i64 {
    if SIGNED { unzigzag(value) } else { value.cast_signed() }
}

fn steps(first: i64, step: i64, count: usize, out: &mut Vec<i64>) {
    out.extend((0..count as i64).map(|index| first.wrapping_add(index.wrapping_mul(step))));
}

fn first_version<const SIGNED: bool>(input: &mut &[u8], out: &mut Vec<i64>) -> Parsed<()> {
    match usize::from(wire::byte(input)?) {
        header @ ..128 => {
            let step = wire::byte(input)?.cast_signed();
            steps(decode::<SIGNED>(wire::varint(input)?), step.into(), header + 3, out);
        }
        header => {
            for _ in header..256 {
                out.push(decode::<SIGNED>(wire::varint(input)?));
            }
        }
    }
    Ok(())
}

fn second_version<const SIGNED: bool>(input: &mut &[u8], out: &mut Vec<i64>) -> Parsed<()> {
    let header = usize::from(wire::byte(input)?);
    if header >> 6 == 0 {
        let value = decode::<SIGNED>(big_endian(input, (header >> 3) + 1)?);
        out.resize(out.len() + (header & 7) + 3, value);
        return Ok(());
    }
    let (width, count) =
        (WIDTHS[header >> 1 & 31], ((header & 1) << 8 | usize::from(wire::byte(input)?)) + 1);
    match header >> 6 {
        1 => out.extend(unpack(input, width, count)?.map(decode::<SIGNED>)),
        2 => patched(input, width, count, out)?,
        _ => {
            let (first, step) = (decode::<SIGNED>(wire::varint(input)?), wire::zigzag(input)?);
            if width == 1 || count < 2 {
                steps(first, step, count, out);
                return Ok(());
            }
            let (mut latest, sign) = (first.wrapping_add(step), if step < 0 { -1 } else { 1 });
            out.extend([first, latest]);
            out.extend(unpack(input, width, count - 2)?.map(|size| {
                latest = latest.wrapping_add(size.cast_signed().wrapping_mul(sign));
                latest
            }));
        }
    }
    Ok(())
}

/// Offsets from a base, a few of which have their high bits in a list at the end.
fn patched(input: &mut &[u8], width: usize, count: usize, out: &mut Vec<i64>) -> Parsed<()> {
    const MALFORMED: Damage = Damage::Bad("a run of integers is malformed");
    let [third, fourth] = wire::array(input)?.map(usize::from);
    let (base_bytes, patch_width, gap_width) = ((third >> 5) + 1, WIDTHS[third & 31], (fourth >> 5) + 1);
    let (base, sign_bit) = (big_endian(input, base_bytes)?, 1 << (8 * base_bytes - 1));
    let base = (base & !sign_bit).cast_signed() * if base & sign_bit == 0 { 1 } else { -1 };
    let start = out.len();
    out.extend(unpack(input, width, count)?.map(u64::cast_signed));
    let entry_width = WIDTHS.into_iter().find(|width| *width >= patch_width + gap_width).ok_or(MALFORMED)?;
    let mut at = start;
    for entry in unpack(input, entry_width, fourth & 31)? {
        at += (entry >> patch_width) as usize;
        let patch = (entry & ((1 << patch_width) - 1)).unbounded_shl(width as u32);
        *out.get_mut(at).ok_or(MALFORMED)? |= patch.cast_signed();
    }
    out[start..].iter_mut().for_each(|value| *value = value.wrapping_add(base));
    Ok(())
}

#[inline]
fn big_endian(input: &mut &[u8], bytes: usize) -> Parsed<u64> {
    let word = u64::from_be_bytes(wire::padded(input, 0));
    wire::take(input, bytes).map(|_| word >> (64 - 8 * bytes))
}

/// Widths over 56 bits are whole bytes, so one word always holds a value.
#[inline(always)]
fn unpack<'a>(
    input: &mut &'a [u8],
    width: usize,
    count: usize,
) -> Parsed<impl Iterator<Item = u64> + use<'a>> {
    let bytes = *input;
    wire::take(input, (width * count).div_ceil(8))?;
    Ok((0..count).map(move |index| {
        let bit = index * width;
        u64::from_be_bytes(wire::padded(bytes, bit / 8)) << (bit % 8) >> (64 - width)
    }))
}
