//! Single Avro values. Each is measured, which also checks it, before it is written as a VARIANT.

use arrow::buffer::{Buffer, ScalarBuffer};
use moulin_types::Result;
use moulin_types::json::DEPTH_MAX;
use moulin_types::variant::VariantWriter;

use super::schema::{AvroSchema, Node, NodeId, Wire};
use crate::binary::meaning::Meaning;
use crate::binary::scribe::{Scribe, Style};
use crate::binary::wire::{self, Budget, Damage, Parsed};

/// What a lone datum may expand to, on top of some multiple of its size.
const LONE_DATUM_BYTES: usize = 16 << 20;

/// A column of values that are still encoded.
#[derive(Clone, Debug)]
pub(in crate::binary) struct Datums {
    pub(super) schema: AvroSchema,
    pub(super) node: NodeId,
    pub(super) data: Buffer,
    pub(super) starts: ScalarBuffer<u32>,
}

impl Datums {
    pub fn write(&self, scribe: &mut Scribe, row: usize) -> Result<()> {
        self.schema.write(self.node, &mut &self.data[self.starts[row] as usize..], scribe)
    }
}

impl Wire {
    /// `None` for a scalar that is bytes.
    #[inline(always)]
    pub(super) fn read_word(self, input: &mut &[u8]) -> Option<Parsed<i64>> {
        Some(match self {
            Self::Byte => wire::byte(input).map(i64::from),
            Self::Varint => wire::zigzag(input),
            Self::Float => wire::array(input).map(|bits| i32::from_le_bytes(bits).into()),
            Self::Double => wire::array(input).map(i64::from_le_bytes),
            Self::Counted | Self::Fixed(_) => return None,
        })
    }

    #[inline(always)]
    pub(super) fn read_bytes<'a>(self, input: &mut &'a [u8]) -> Parsed<&'a [u8]> {
        let length = if let Self::Fixed(length) = self { length } else { count(input)? };
        wire::take(input, length)
    }

    #[inline]
    fn skip(self, input: &mut &[u8]) -> Parsed<()> {
        self.read_word(input).map_or_else(|| self.read_bytes(input).map(drop), |word| word.map(drop))
    }

    #[inline]
    fn write(self, meaning: Meaning, input: &mut &[u8], scribe: &mut Scribe) -> Result<()> {
        let Some(word) = self.read_word(input) else { return scribe.bytes(meaning, self.read_bytes(input)?) };
        scribe.integer(meaning, word?.into());
        Ok(())
    }
}

/// Lengths and choices are mostly one byte.
#[inline(always)]
pub(super) fn count(input: &mut &[u8]) -> Parsed<usize> {
    match input.split_first() {
        Some((first, rest)) if first & 0x81 == 0 => {
            *input = rest;
            Ok(usize::from(first >> 1))
        }
        _ => wire::size(wire::zigzag(input)?),
    }
}

#[inline]
pub(super) fn choice<'a, T>(input: &mut &[u8], choices: &'a [T]) -> Parsed<&'a T> {
    choices.get(count(input)?).ok_or(Damage::Bad("a union or enum has no such choice"))
}

/// How many items the next part of an array or map has. The last has none.
pub(super) fn next_items(input: &mut &[u8]) -> Parsed<u64> {
    let count = wire::zigzag(input)?;
    if count < 0 {
        wire::varint(input)?;
    }
    Ok(count.unsigned_abs())
}

/// Passes over datums. Nulls and empty records take no bytes and a symbol takes one, so what they would
/// expand to is counted.
pub(super) struct Measurer<'a> {
    pub nodes: &'a [Node],
    pub bytes_left: usize,
}

impl Measurer<'_> {
    pub fn spend(&mut self, bytes: usize) -> Parsed<()> {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or(Damage::TooLarge)?;
        Ok(())
    }

    pub fn skip(&mut self, node: NodeId, input: &mut &[u8], depth: usize) -> Parsed<()> {
        let nodes = self.nodes;
        match &nodes[node] {
            Node::Null => Ok(()),
            Node::Scalar(wire, _) => wire.skip(input),
            Node::Enum(symbols) => self.spend(choice(input, symbols)?.len()),
            Node::Union(branches) => self.skip(*choice(input, branches)?, input, depth),
            _ if depth == DEPTH_MAX => Err(Damage::TooDeep),
            Node::Record(fields) => {
                self.spend(fields.len() * Budget::VALUE_BYTES)?;
                fields.iter().try_for_each(|(_, field)| self.skip(*field, input, depth + 1))
            }
            container @ (Node::Array(item) | Node::Map(item)) => {
                while let count @ 1.. = next_items(input)? {
                    self.spend((count as usize).saturating_mul(Budget::VALUE_BYTES))?;
                    for _ in 0..count {
                        if matches!(container, Node::Map(_)) {
                            Wire::Counted.skip(input)?;
                        }
                        self.skip(*item, input, depth + 1)?;
                    }
                }
                Ok(())
            }
        }
    }
}

impl AvroSchema {
    /// Takes one datum off the front of `input`, and writes the VARIANT that it would be in a file.
    pub fn write_datum(&self, input: &mut &[u8], writer: &mut VariantWriter) -> Result<()> {
        let bytes_left = LONE_DATUM_BYTES + 4 * Budget::VALUE_BYTES * input.len();
        Measurer { nodes: &self.nodes, bytes_left }
            .skip(self.root, &mut &**input, 0)
            .map_err(Damage::of_datum)?;
        self.write(self.root, input, &mut Scribe::new(writer, Style::default()))
    }

    fn write(&self, node: NodeId, input: &mut &[u8], scribe: &mut Scribe) -> Result<()> {
        match &self.nodes[node] {
            Node::Null => scribe.writer.null(),
            Node::Scalar(wire, meaning) => wire.write(*meaning, input, scribe)?,
            Node::Enum(symbols) => scribe.writer.text(choice(input, symbols)?),
            Node::Union(branches) => self.write(*choice(input, branches)?, input, scribe)?,
            Node::Record(fields) => scribe.object(|scribe| {
                fields.iter().try_for_each(|(name, field)| {
                    scribe.writer.key(name);
                    self.write(*field, input, scribe)
                })
            })?,
            Node::Array(item) => scribe.array(|scribe| self.write_items(*item, false, input, scribe))?,
            Node::Map(item) => scribe.object(|scribe| self.write_items(*item, true, input, scribe))?,
        }
        Ok(())
    }

    fn write_items(
        &self,
        item: NodeId,
        has_keys: bool,
        input: &mut &[u8],
        scribe: &mut Scribe,
    ) -> Result<()> {
        while let count @ 1.. = next_items(input)? {
            for _ in 0..count {
                if has_keys {
                    scribe.key(Wire::Counted.read_bytes(input)?)?
                } else {
                    scribe.writer.element()
                }
                self.write(item, input, scribe)?;
            }
        }
        Ok(())
    }
}
