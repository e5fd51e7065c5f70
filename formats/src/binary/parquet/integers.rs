//! Parquet's two ways to pack integers.

use arrow::buffer::Buffer;
use moulin_types::packed::unpack;

use crate::binary::wire::{self, Damage, Parsed};

/// Decoded ahead in a buffer that stays in the nearest cache.
const AHEAD: usize = 1024;

/// Runs of one value mixed with bit-packed groups of eight: levels, dictionary indices and booleans.
pub(super) struct Hybrid {
    data: Buffer,
    at: usize,
    width: usize,
    run: Run,
    /// Those from `taken` on have not been handed out.
    decoded: Vec<u32>,
    taken: usize,
}

enum Run {
    Repeated { value: u32, count: u64 },
    Packed { groups: u64 },
}

impl Hybrid {
    pub fn new(data: Buffer, width: usize) -> Parsed<Self> {
        if width > 32 {
            return Err(Damage::Bad("packed integers are too wide"));
        }
        Ok(Self { data, at: 0, width, run: Run::Packed { groups: 0 }, decoded: Vec::new(), taken: 0 })
    }

    /// The next values, at least one and at most `wanted`.
    #[inline]
    pub fn peek(&mut self, wanted: usize) -> Parsed<&[u32]> {
        if self.taken == self.decoded.len() {
            self.decode_ahead(wanted.min(AHEAD))?;
        }
        let ready = &self.decoded[self.taken..];
        Ok(&ready[..wanted.min(ready.len())])
    }

    pub fn advance(&mut self, count: usize) {
        self.taken += count;
    }

    /// Hands the next `count` values to `take`, some at a time.
    #[inline]
    pub fn read(&mut self, mut count: usize, mut take: impl FnMut(&[u32]) -> Parsed<()>) -> Parsed<()> {
        while count > 0 {
            let values = self.peek(count)?;
            let taken = values.len();
            take(values)?;
            self.advance(taken);
            count -= taken;
        }
        Ok(())
    }

    /// Passes over `count` values if they are all `expected` and in one run, which is how "no nulls" is written.
    pub fn skip_run(&mut self, expected: u32, count: usize) -> Parsed<bool> {
        if self.taken < self.decoded.len() {
            return Ok(false);
        }
        self.start_run()?;
        match &mut self.run {
            Run::Repeated { value, count: left } if *value == expected && *left >= count as u64 => {
                *left -= count as u64;
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    fn start_run(&mut self) -> Parsed<()> {
        while matches!(self.run, Run::Repeated { count: 0, .. } | Run::Packed { groups: 0 }) {
            let mut input = self.data.get(self.at..).unwrap_or_default();
            let header = wire::varint(&mut input)?;
            self.run = match header & 1 {
                0 => Run::Repeated {
                    value: wire::unsigned(&mut input, self.width.div_ceil(8))? as u32,
                    count: header >> 1,
                },
                _ => Run::Packed { groups: header >> 1 },
            };
            self.at = self.data.len() - input.len();
        }
        Ok(())
    }

    fn decode_ahead(&mut self, wanted: usize) -> Parsed<()> {
        self.decoded.clear();
        self.taken = 0;
        while self.decoded.len() < wanted {
            self.start_run()?;
            let (filled, room) = (self.decoded.len(), (wanted - self.decoded.len()) as u64);
            match &mut self.run {
                Run::Repeated { value, count } => {
                    let taken = room.min(*count);
                    self.decoded.resize(filled + taken as usize, *value);
                    *count -= taken;
                }
                Run::Packed { groups } => {
                    let taken = room.div_ceil(8).min(*groups) as usize;
                    // Some writers leave the padding off the last group.
                    let last_group = self.at + (taken - 1) * self.width;
                    if self.width > 0 && last_group >= self.data.len() {
                        return Err(Damage::Short);
                    }
                    self.decoded.resize(filled + 8 * taken, 0);
                    unpack(self.width, &self.data[self.at..], &mut self.decoded[filled..], |value| {
                        value as u32
                    });
                    self.at += taken * self.width;
                    *groups -= taken as u64;
                }
            }
        }
        Ok(())
    }
}

/// DELTA_BINARY_PACKED: blocks of differences, each in miniblocks with a width of their own.
#[derive(Clone)]
pub(super) struct Delta {
    data: Buffer,
    /// The end of the current miniblock.
    at: usize,
    miniblocks: usize,
    miniblock_values: usize,
    left: usize,
    /// The first value is in the header.
    is_first: bool,
    latest: i64,
    smallest_step: i64,
    /// Where the widths of the block's remaining miniblocks are.
    widths: std::ops::Range<usize>,
    width: usize,
    bit: usize,
    left_in_miniblock: usize,
}

impl Delta {
    pub fn new(data: Buffer, start: usize) -> Parsed<Self> {
        let mut input = data.get(start..).ok_or(Damage::Short)?;
        let mut count =
            || u32::try_from(wire::varint(&mut input)?).or(Err(Damage::Bad("a count is too large")));
        let (block_values, miniblocks, left) = (count()? as usize, count()? as usize, count()? as usize);
        let miniblock_values =
            block_values.checked_div(miniblocks).filter(|values| *values > 0 && values % 8 == 0);
        let miniblock_values =
            miniblock_values.ok_or(Damage::Bad("a block of differences has no valid size"))?;
        let latest = wire::zigzag(&mut input)?;
        let at = data.len() - input.len();
        let (is_first, smallest_step, widths, width, bit, left_in_miniblock) = (true, 0, 0..0, 0, 0, 0);
        Ok(Self {
            data,
            at,
            miniblocks,
            miniblock_values,
            left,
            is_first,
            latest,
            smallest_step,
            widths,
            width,
            bit,
            left_in_miniblock,
        })
    }

    /// Where whatever follows the integers starts.
    pub fn end(&self) -> Parsed<usize> {
        let (mut rest, mut left) = (self.clone(), self.left.saturating_sub(1));
        while left > 0 {
            rest.start_miniblock()?;
            left = left.saturating_sub(self.miniblock_values);
        }
        Ok(rest.at)
    }

    /// A 32-bit column's sums wrap at 32 bits.
    pub fn read(&mut self, mut count: usize, is_narrow: bool, out: &mut Vec<i64>) -> Parsed<()> {
        self.left = self.left.checked_sub(count).ok_or(Damage::Short)?;
        let start = out.len();
        if count > 0 && std::mem::take(&mut self.is_first) {
            out.push(self.latest);
            count -= 1;
        }
        while count > 0 {
            if self.left_in_miniblock == 0 {
                self.start_miniblock()?;
            }
            let Self { width, bit, smallest_step, mut latest, .. } = *self;
            // A group of eight starts at a whole byte. One that is begun or not all wanted is unpacked aside.
            let (passed, data) = ((8 - self.left_in_miniblock % 8) % 8, &self.data[..]);
            let is_part = passed > 0 || count < 8;
            let taken =
                count.min(if is_part { 8 - passed } else { self.left_in_miniblock.min(count / 8 * 8) });
            self.bit += taken * width;
            if self.bit > 8 * data.len() {
                return Err(Damage::Short);
            }
            let (packed, filled) = (&data[(bit - passed * width) / 8..], out.len());
            let mut follow = |step: u64| {
                latest = latest.wrapping_add(smallest_step).wrapping_add(step.cast_signed());
                latest
            };
            if is_part {
                let mut steps = [0; 8];
                unpack(width, packed, &mut steps, |step| step);
                out.extend(steps[passed..passed + taken].iter().map(|step| follow(*step)));
            } else {
                out.resize(filled + taken, 0);
                unpack(width, packed, &mut out[filled..], follow);
            }
            (self.latest, self.left_in_miniblock, count) =
                (latest, self.left_in_miniblock - taken, count - taken);
        }
        if is_narrow {
            out[start..].iter_mut().for_each(|value| *value = (*value as i32).into());
        }
        Ok(())
    }

    fn start_miniblock(&mut self) -> Parsed<()> {
        if self.widths.is_empty() {
            let mut input = self.data.get(self.at..).ok_or(Damage::Short)?;
            self.smallest_step = wire::zigzag(&mut input)?;
            wire::take(&mut input, self.miniblocks)?;
            self.at = self.data.len() - input.len();
            self.widths = self.at - self.miniblocks..self.at;
        }
        self.width = self.data[self.widths.start].into();
        self.widths.start += 1;
        if self.width > 64 || self.at > self.data.len() {
            return Err(Damage::Bad("a block of differences is malformed"));
        }
        (self.bit, self.left_in_miniblock) = (8 * self.at, self.miniblock_values);
        self.at += self.miniblock_values / 8 * self.width;
        Ok(())
    }
}
