//! The values of a page, in each of Parquet's encodings.

use arrow::buffer::Buffer;
use moulin_types::{Error, Result};

use super::integers::{Delta, Hybrid};
use super::schema::Physical;
use crate::binary::views::{Views, gather};
use crate::binary::wire::{self, Budget, Damage, Parsed};

pub(super) const PLAIN: usize = 0;
pub(super) const RLE: usize = 3;

/// Values without their nulls. A column uses one of the two.
#[derive(Default)]
pub(super) struct Dense {
    pub words: Vec<i64>,
    pub views: Views,
}

pub(super) enum Encoded {
    /// `at` counts bits for booleans, and otherwise bytes.
    Plain {
        data: Buffer,
        at: usize,
    },
    Indices(Hybrid),
    Flags(Hybrid),
    Delta(Delta),
    Strings(Packed),
    /// Each string starts with some of the one before.
    Prefixed {
        prefixes: Delta,
        suffixes: Packed,
        latest: Vec<u8>,
    },
}

/// All the lengths, then all the bytes.
pub(super) struct Packed {
    lengths: Delta,
    data: Buffer,
    at: usize,
}

impl Encoded {
    pub fn new(encoding: usize, physical: Physical, data: Buffer) -> Result<Self> {
        let after = |length: usize| data.slice(length.min(data.len()));
        Ok(match (encoding, physical) {
            // A page of nulls may have no bytes at all.
            _ if encoding == PLAIN || data.is_empty() => Self::Plain { data, at: 0 },
            (2 | 8, _) => Self::Indices(Hybrid::new(after(1), data[0].into())?),
            (RLE, Physical::Boolean) => Self::Flags(Hybrid::new(after(4), 1)?),
            (5, Physical::Word(_)) => Self::Delta(Delta::new(data, 0)?),
            (6, Physical::Bytes) => Self::Strings(Packed::new(data, 0)?),
            (7, Physical::Bytes | Physical::Fixed(_) | Physical::ShortDecimal(_)) => {
                let prefixes = Delta::new(data.clone(), 0)?;
                Self::Prefixed { suffixes: Packed::new(data, prefixes.end()?)?, prefixes, latest: Vec::new() }
            }
            (9, Physical::Word(width) | Physical::Fixed(width) | Physical::ShortDecimal(width))
                if data.len().is_multiple_of(width) =>
            {
                let mut plain = vec![0; data.len()];
                for (place, stream) in data.chunks(data.len() / width).enumerate() {
                    plain.chunks_mut(width).zip(stream).for_each(|(value, byte)| value[place] = *byte);
                }
                Self::Plain { data: Buffer::from_vec(plain), at: 0 }
            }
            (..=9, _) => return Err(Damage::Bad("a page's encoding does not suit its data").into()),
            _ => return Err(Error::unsupported(format_args!("Parquet encoding {encoding}"))),
        })
    }

    pub fn read(
        &mut self,
        count: usize,
        physical: Physical,
        dictionary: &Dense,
        out: &mut Dense,
        budget: &Budget,
    ) -> Parsed<()> {
        match self {
            Self::Plain { data, at } => read_plain(data, at, count, physical, out),
            Self::Indices(indices) => indices.read(count, |indices| match physical.is_word() {
                true => gather(&mut out.words, &dictionary.words, indices),
                false => out.views.gather(&dictionary.views, indices),
            }),
            Self::Flags(flags) => flags.read(count, |flags| {
                out.words.extend(flags.iter().map(|flag| i64::from(*flag)));
                Ok(())
            }),
            Self::Delta(delta) => delta.read(count, physical == Physical::Word(4), &mut out.words),
            Self::Strings(strings) => {
                let lengths = lengths(&mut strings.lengths, count)?;
                strings.at = out.views.extend_consecutive(&strings.data, strings.at, &lengths)?;
                Ok(())
            }
            Self::Prefixed { prefixes, suffixes, latest } => {
                let (mut texts, mut whole_lengths) = (Vec::new(), lengths(prefixes, count)?);
                let mut input = suffixes.data.get(suffixes.at..).ok_or(Damage::Short)?;
                for (length, suffix) in whole_lengths.iter_mut().zip(lengths(&mut suffixes.lengths, count)?) {
                    let prefix = wire::size(*length)?;
                    latest.truncate(prefix);
                    latest.extend(wire::take(&mut input, wire::size(suffix)?)?);
                    *length += suffix;
                    if latest.len() as i64 != *length
                        || matches!(physical, Physical::Fixed(width) | Physical::ShortDecimal(width) if width != latest.len())
                    {
                        return Err(Damage::Bad("a string's length is wrong"));
                    }
                    budget.spend(prefix)?;
                    texts.extend_from_slice(latest);
                }
                suffixes.at = suffixes.data.len() - input.len();
                match physical {
                    Physical::Bytes => {
                        out.views.extend_consecutive(&Buffer::from_vec(texts), 0, &whole_lengths).map(drop)
                    }
                    _ => read_plain(&Buffer::from_vec(texts), &mut 0, count, physical, out),
                }
            }
        }
    }
}

impl Packed {
    fn new(data: Buffer, start: usize) -> Parsed<Self> {
        let lengths = Delta::new(data.clone(), start)?;
        Ok(Self { at: lengths.end()?, lengths, data })
    }
}

fn lengths(delta: &mut Delta, count: usize) -> Parsed<Vec<i64>> {
    let mut lengths = Vec::with_capacity(count);
    delta.read(count, true, &mut lengths)?;
    Ok(lengths)
}

pub(super) fn read_plain(
    data: &Buffer,
    at: &mut usize,
    count: usize,
    physical: Physical,
    out: &mut Dense,
) -> Parsed<()> {
    match physical {
        Physical::Boolean => {
            let bytes = data.get(..(*at + count).div_ceil(8)).ok_or(Damage::Short)?;
            out.words.extend((*at..*at + count).map(|bit| i64::from(bytes[bit / 8] >> (bit % 8) & 1)));
            *at += count;
        }
        Physical::Word(width) => {
            let bytes = wire::take(&mut &data[*at..], count * width)?;
            match width {
                4 => out
                    .words
                    .extend(bytes.as_chunks().0.iter().map(|word| i64::from(i32::from_le_bytes(*word)))),
                _ => out.words.extend(bytes.as_chunks().0.iter().map(|word| i64::from_le_bytes(*word))),
            }
            *at += bytes.len();
        }
        Physical::ShortDecimal(width) => {
            let rest = &data[*at..];
            *at += wire::take(&mut &*rest, count * width)?.len();
            let word = |index| i64::from_be_bytes(wire::padded(rest, index * width)) >> (64 - 8 * width);
            out.words.extend((0..count).map(word));
        }
        Physical::Fixed(width) => {
            let mut viewer = out.views.of(data)?;
            *at = (0..count).try_fold(*at, |at, _| viewer.push(at, width))?;
        }
        Physical::Bytes => {
            let (start, bytes) = (*at, &data[..]);
            let length = |at| u32::from_le_bytes(wire::padded(bytes, at)) as usize;
            *at = out.views.extend_within(data, start, |viewer| {
                (0..count).try_fold(start, |at, _| viewer.push(at + 4, length(at)))
            })?;
        }
    }
    Ok(())
}
