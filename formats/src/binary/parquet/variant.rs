//! Parquet's own VARIANT, whole or shredded into typed columns.
//!
//! Moulin keeps VARIANTs in the same encoding, but its readers trust the bytes, and it has a use of its own
//! for the UUID type. So a file's values are checked and written afresh.

use moulin_types::Result;
use moulin_types::TimestampKind::{Ltz, Ntz};

use crate::binary::meaning::{MICROS, Meaning, NANOS};
use crate::binary::scribe::Scribe;
use crate::binary::values::{Kind, Values};
use crate::binary::wire::{self, Damage, Parsed};

const MALFORMED: Damage = Damage::Bad("a VARIANT is malformed");
const OBJECT: u8 = 2;

/// The keys of a value's objects.
struct Keys<'a> {
    width: usize,
    offsets: &'a [u8],
    text: &'a [u8],
}

/// The members of an object or the elements of an array.
struct Members<'a> {
    count: usize,
    id_width: usize,
    ids: &'a [u8],
    offset_width: usize,
    offsets: &'a [u8],
    values: &'a [u8],
}

struct Copier<'a> {
    keys: Keys<'a>,
    /// Offsets could point at one value again and again, but no true value has more parts than bytes.
    bytes_left: usize,
}

impl Scribe<'_> {
    pub(in crate::binary) fn shredded(&mut self, parts: &Values, row: usize) -> Result<()> {
        let metadata = parts.field("metadata").and_then(|metadata| metadata.bytes_at(row));
        Copier { keys: Keys::read(metadata.ok_or(MALFORMED)?)?, bytes_left: 0 }.shredded(self, parts, row)
    }
}

fn entry(list: &[u8], width: usize, index: usize) -> Parsed<usize> {
    Ok(wire::unsigned(&mut list.get(index * width..).ok_or(MALFORMED)?, width)? as usize)
}

impl<'a> Keys<'a> {
    fn read(mut input: &'a [u8]) -> Parsed<Self> {
        let header = wire::byte(&mut input)?;
        if header & 15 != 1 {
            return Err(Damage::Bad("a VARIANT is of an unknown version"));
        }
        let width = usize::from(header >> 6) + 1;
        let count = wire::unsigned(&mut input, width)? as usize;
        let offsets = wire::take(&mut input, if count == 0 { 0 } else { (count + 1) * width })?;
        Ok(Self { width, offsets, text: input })
    }

    fn get(&self, id: usize) -> Parsed<&'a [u8]> {
        self.text
            .get(entry(self.offsets, self.width, id)?..entry(self.offsets, self.width, id + 1)?)
            .ok_or(MALFORMED)
    }
}

impl<'a> Members<'a> {
    fn read(mut input: &'a [u8]) -> Parsed<Self> {
        let header = wire::byte(&mut input)?;
        let sizes = usize::from(header >> 2);
        let (id_width, is_large) =
            if header & 3 == OBJECT { ((sizes >> 2 & 3) + 1, sizes & 16) } else { (0, sizes & 4) };
        let count = wire::unsigned(&mut input, if is_large == 0 { 1 } else { 4 })? as usize;
        let (ids, offset_width) = (wire::take(&mut input, count * id_width)?, (sizes & 3) + 1);
        let offsets = wire::take(&mut input, (count + 1) * offset_width)?;
        Ok(Self { count, id_width, ids, offset_width, offsets, values: input })
    }

    fn value(&self, index: usize) -> Parsed<&'a [u8]> {
        self.values.get(entry(self.offsets, self.offset_width, index)?..).ok_or(MALFORMED)
    }
}

impl Copier<'_> {
    /// `parts` has a `value`, a `typed_value` or both. With neither in this row, it is JSON null.
    fn shredded(&mut self, scribe: &mut Scribe, parts: &Values, row: usize) -> Result<()> {
        let (value, typed) = parts_at(parts, row);
        self.bytes_left += value.map_or(0, <[u8]>::len);
        let Some(typed) = typed else { return self.value(scribe, value.unwrap_or(&[0])) };
        match &typed.kind {
            Kind::Struct(fields) => scribe.object(|scribe| {
                match value {
                    Some(rest) if rest.first().is_some_and(|header| header & 3 == OBJECT) => {
                        self.members(scribe, rest)?
                    }
                    Some(_) => return Err(MALFORMED.into()),
                    None => {}
                }
                for (name, field) in
                    fields.iter().filter(|(_, field)| !matches!(parts_at(field, row), (None, None)))
                {
                    scribe.writer.key(name);
                    self.shredded(scribe, field, row)?;
                }
                Ok(())
            }),
            Kind::List { offsets, items } => scribe.array(|scribe| {
                (offsets[row]..offsets[row + 1]).try_for_each(|item| {
                    scribe.writer.element();
                    self.shredded(scribe, items, item as usize)
                })
            }),
            _ => scribe.row(typed, row),
        }
    }

    fn spend(&mut self, bytes: usize) -> Parsed<()> {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or(MALFORMED)?;
        Ok(())
    }

    fn members(&mut self, scribe: &mut Scribe, object: &[u8]) -> Result<()> {
        let members = Members::read(object)?;
        self.spend(members.count)?;
        (0..members.count).try_for_each(|index| {
            scribe.key(self.keys.get(entry(members.ids, members.id_width, index)?)?)?;
            self.value(scribe, members.value(index)?)
        })
    }

    fn value(&mut self, scribe: &mut Scribe, value: &[u8]) -> Result<()> {
        let mut body = value;
        let header = wire::byte(&mut body)?;
        match header & 3 {
            0 => self.primitive(scribe, header >> 2, body),
            1 => self.counted(scribe, Meaning::Text, body, (header >> 2).into()),
            OBJECT => scribe.object(|scribe| self.members(scribe, value)),
            _ => scribe.array(|scribe| {
                let elements = Members::read(value)?;
                self.spend(elements.count)?;
                (0..elements.count).try_for_each(|index| {
                    scribe.writer.element();
                    self.value(scribe, elements.value(index)?)
                })
            }),
        }
    }

    fn counted(
        &mut self,
        scribe: &mut Scribe,
        meaning: Meaning,
        mut body: &[u8],
        length: usize,
    ) -> Result<()> {
        self.spend(length)?;
        scribe.bytes(meaning, wire::take(&mut body, length)?)
    }

    fn primitive(&mut self, scribe: &mut Scribe, kind: u8, mut body: &[u8]) -> Result<()> {
        let (meaning, width) = match kind {
            0..=2 => {
                if kind == 0 {
                    scribe.writer.null()
                } else {
                    scribe.writer.boolean(kind == 1)
                }
                return Ok(());
            }
            3..=6 => (Meaning::INTEGER, 1 << (kind - 3)),
            7 => (Meaning::Float64, 8),
            8..=10 => {
                (Meaning::Decimal { precision: 38, scale: wire::byte(&mut body)?.into() }, 4 << (kind - 8))
            }
            11 => (Meaning::Date, 4),
            12 => (Meaning::Timestamp { kind: Ltz, unit: MICROS }, 8),
            13 => (Meaning::Timestamp { kind: Ntz, unit: MICROS }, 8),
            14 => (Meaning::Float32, 4),
            15 | 16 => {
                let length = wire::unsigned(&mut body, 4)? as usize;
                return self.counted(
                    scribe,
                    if kind == 15 { Meaning::Binary } else { Meaning::Text },
                    body,
                    length,
                );
            }
            17 => (Meaning::Time { unit: MICROS }, 8),
            18 => (Meaning::Timestamp { kind: Ltz, unit: NANOS }, 8),
            19 => (Meaning::Timestamp { kind: Ntz, unit: NANOS }, 8),
            20 => return self.counted(scribe, Meaning::Uuid, body, 16),
            _ => return Err(Damage::Bad("a VARIANT holds a value of an unknown type").into()),
        };
        let unused_bits = 128 - 8 * width;
        let bits = i128::from_le_bytes(wire::padded(wire::take(&mut body, width)?, 0));
        scribe.integer(meaning, bits << unused_bits >> unused_bits);
        Ok(())
    }
}

fn parts_at(parts: &Values, row: usize) -> (Option<&[u8]>, Option<&Values>) {
    let typed = parts.field("typed_value").filter(|typed| !typed.is_null(row));
    (parts.field("value").and_then(|value| value.bytes_at(row)), typed)
}
