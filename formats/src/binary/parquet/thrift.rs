//! Thrift's compact protocol, in which Parquet writes its footer and page headers.

use crate::binary::wire::{self, Damage, Parsed};

const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const SET: u8 = 10;
const MAP: u8 = 11;
const STRUCT: u8 = 12;
const UUID: u8 = 13;

const DEPTH_MAX: usize = 32;
const MALFORMED: Damage = Damage::Bad("its metadata is malformed");

/// A struct's fields by number, each with its type and its bytes. One of an unexpected type counts as absent.
#[derive(Default)]
pub(super) struct Fields<'a>([(u8, &'a [u8]); 20]);

impl<'a> Fields<'a> {
    pub fn read(input: &mut &'a [u8]) -> Parsed<Self> {
        let mut fields = Self::default();
        visit_fields(input, 0, |number, kind, bytes| {
            if let Some(field) = fields.0.get_mut(number) {
                *field = (kind, bytes);
            }
        })?;
        Ok(fields)
    }

    pub fn has(&self, number: usize) -> bool {
        self.0[number].0 != 0
    }

    /// The member of a union, unless it is newer than any known here.
    pub fn choice(&self) -> Option<(usize, Self)> {
        (0..self.0.len()).find_map(|number| Some((number, self.child(number)?)))
    }

    pub fn flag(&self, number: usize) -> Option<bool> {
        matches!(self.0[number].0, TRUE | FALSE).then_some(self.0[number].0 == TRUE)
    }

    pub fn integer(&self, number: usize) -> Option<i64> {
        let (I16..=I64, mut bytes) = self.0[number] else { return None };
        wire::zigzag(&mut bytes).ok()
    }

    /// A field that must be there and must not be negative.
    pub fn size(&self, number: usize) -> Parsed<usize> {
        wire::size(self.integer(number).ok_or(MALFORMED)?)
    }

    pub fn bytes(&self, number: usize) -> Option<&'a [u8]> {
        let (BINARY, mut bytes) = self.0[number] else { return None };
        wire::varint(&mut bytes).ok().map(|_| bytes)
    }

    pub fn child(&self, number: usize) -> Option<Self> {
        let (STRUCT, mut bytes) = self.0[number] else { return None };
        Self::read(&mut bytes).ok()
    }

    pub fn required_child(&self, number: usize) -> Parsed<Self> {
        self.child(number).ok_or(MALFORMED)
    }

    /// The structs of a list, one after another, for [`Self::read`].
    pub fn list(&self, number: usize) -> Parsed<&'a [u8]> {
        let (LIST, mut bytes) = self.0[number] else { return Err(MALFORMED) };
        let ((0, _) | (_, STRUCT)) = list_header(&mut bytes)? else { return Err(MALFORMED) };
        Ok(bytes)
    }
}

fn visit_fields<'a>(
    input: &mut &'a [u8],
    depth: usize,
    mut visit: impl FnMut(usize, u8, &'a [u8]),
) -> Parsed<()> {
    let mut number = 0usize;
    loop {
        let header = wire::byte(input)?;
        let kind = header & 15;
        number = match header >> 4 {
            _ if kind == 0 => return Ok(()),
            0 => wire::zigzag(input)? as usize,
            step => number.wrapping_add(step.into()),
        };
        let start = *input;
        if !matches!(kind, TRUE | FALSE) {
            skip(input, kind, depth)?;
        }
        visit(number, kind, &start[..start.len() - input.len()]);
    }
}

fn list_header(input: &mut &[u8]) -> Parsed<(u64, u8)> {
    let header = wire::byte(input)?;
    Ok((if header >> 4 == 15 { wire::varint(input)? } else { (header >> 4).into() }, header & 15))
}

/// Every value takes a byte at least, so no count outlasts the input.
fn skip(input: &mut &[u8], kind: u8, depth: usize) -> Parsed<()> {
    match kind {
        _ if depth == DEPTH_MAX => Err(MALFORMED),
        TRUE | FALSE | BYTE => wire::take(input, 1).map(drop),
        I16..=I64 => wire::varint(input).map(drop),
        DOUBLE => wire::take(input, 8).map(drop),
        UUID => wire::take(input, 16).map(drop),
        BINARY => wire::varint(input).and_then(|length| wire::take(input, length as usize)).map(drop),
        LIST | SET => {
            let (count, kind) = list_header(input)?;
            (0..count).try_for_each(|_| skip(input, kind, depth + 1))
        }
        MAP => {
            let count = wire::varint(input)?;
            let kinds = if count == 0 { 0 } else { wire::byte(input)? };
            (0..count).try_for_each(|_| {
                skip(input, kinds >> 4, depth + 1).and_then(|()| skip(input, kinds & 15, depth + 1))
            })
        }
        STRUCT => visit_fields(input, depth + 1, |_, _, _| {}),
        _ => Err(MALFORMED),
    }
}
