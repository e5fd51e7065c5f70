//! Takes a column of objects apart by key, and puts it together again, as Parquet's Variant shredding does.
//!
//! Every part is an encoded value that goes with the row's metadata, so no value changes its type on the way.

use std::collections::BTreeMap;

use arrow::array::{Array, BinaryViewArray, ByteView, NullBufferBuilder};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};

use super::encoding::{self, width_of, write_unsigned};
use super::read::{Members, keys_of};
use super::{Variant, VariantColumn};
use crate::views::{INLINE_BYTES_MAX, Views, view_of};

const SAMPLED_ROWS: usize = 128;
/// A key gets a column if one row in this many has it.
const RARITY_MAX: usize = 4;
const DEPTH_MAX: usize = 4;
const COLUMNS_MAX: usize = 256;

/// The keys that are worth a column each, in order, and those within each of them.
#[derive(Debug, Default, PartialEq)]
pub struct Shape(pub Vec<(String, Shape)>);

impl Shape {
    pub fn of(column: &VariantColumn) -> Self {
        let rows = column.values.len();
        let sample = (0..rows).step_by(rows.div_ceil(SAMPLED_ROWS).max(1)).filter_map(|row| column.get(row));
        let (sample, mut room): (Vec<_>, _) = (sample.collect(), COLUMNS_MAX);
        Self::common_to(&sample, sample.len().div_ceil(RARITY_MAX), DEPTH_MAX, &mut room)
    }

    fn common_to(values: &[Variant], rows_min: usize, depth: usize, room: &mut usize) -> Self {
        let mut by_key: BTreeMap<&str, Vec<Variant>> = BTreeMap::new();
        for object in values.iter().filter(|_| depth > 0).filter_map(|value| value.as_object()) {
            object.iter().for_each(|(key, member)| by_key.entry(key).or_default().push(member));
        }
        // Some readers of Parquet take no empty name, and no two that differ only in case.
        let mut names = std::collections::HashSet::from([String::new()]);
        let common = by_key
            .iter()
            .filter(|(key, members)| members.len() >= rows_min && names.insert(key.to_lowercase()));
        let common: Vec<_> = common.take(*room).collect();
        *room -= common.len();
        let within = |(&key, members): (&&str, &Vec<_>)| {
            (key.to_owned(), Self::common_to(members, rows_min, depth - 1, room))
        };
        Self(common.into_iter().map(within).collect())
    }
}

/// A column taken apart. A row that lacks a part is NULL in it.
pub struct Shreds {
    /// The member under each key.
    pub members: Vec<BinaryViewArray>,
    /// An object's other members, if it has any or has none of the keys; or the value, if it is no object.
    pub rest: BinaryViewArray,
    pub is_object: BooleanBuffer,
}

/// `keys` are in order, and `values` may have NULLs.
pub fn shred(keys: &[&str], metadata: &BinaryViewArray, values: &BinaryViewArray) -> Shreds {
    let rows = values.len();
    // No value is empty, so an empty view stands for NULL.
    let mut members = vec![vec![0; rows]; keys.len()];
    let (mut rest, mut others, mut object) = (Views::default(), Vec::new(), Vec::new());
    // Where each member of the latest object goes, which holds for all with that metadata and those ids.
    let (mut layout, mut places) = (None, Vec::new());
    let is_object = BooleanBuffer::collect_bool(rows, |row| {
        let view = ByteView::from(values.views()[row]);
        let bytes = match view.length as usize {
            _ if values.is_null(row) => &[],
            ..=INLINE_BYTES_MAX => values.value(row),
            _ => &values.data_buffers()[view.buffer_index as usize][view.offset as usize..],
        };
        if bytes.first().is_none_or(|header| header & 3 != encoding::OBJECT) {
            rest.push(&bytes[..bytes.len().min(view.length as usize)]);
            return false;
        }
        let fields = Variant { metadata: metadata.value(row), value: bytes }.members();
        let own = Some((metadata.views()[row], fields.len, fields.ids));
        if std::mem::replace(&mut layout, own) != own {
            places_of(&fields, keys, &mut places);
        }
        others.clear();
        for (index, place) in places.iter().enumerate() {
            let member = fields.value(index);
            let Some(place) = *place else {
                others.push((fields.id(index), member.value_bytes()));
                continue;
            };
            let offset = view.offset.wrapping_add((bytes.len() - member.value.len()) as u32);
            members[place][row] =
                view_of(member.value, member.value_bytes().len(), view.buffer_index, offset);
        }
        object.clear();
        if !others.is_empty() || places.is_empty() {
            write_object(&others, &mut object);
        }
        rest.push(&object);
        true
    });
    let (rest, buffers) = rest.finish();
    // SAFETY: each view is empty, inline, made for these buffers, or a part of a valid view of them.
    let array = |views, buffers: &[Buffer]| unsafe { present(views, buffers.to_vec()) };
    Shreds {
        members: members.into_iter().map(|views| array(views.into(), values.data_buffers())).collect(),
        rest: array(rest, &buffers),
        is_object,
    }
}

/// An array that is NULL where a view is empty.
///
/// # Safety
/// The views must be valid for the buffers.
unsafe fn present(views: arrow::buffer::ScalarBuffer<u128>, buffers: Vec<Buffer>) -> BinaryViewArray {
    let nulls = NullBuffer::new(BooleanBuffer::collect_bool(views.len(), |row| views[row] as u32 != 0));
    // SAFETY: the caller vouches for the views, and there is a bit for each.
    unsafe { BinaryViewArray::new_unchecked(views, buffers, Some(nulls)) }
}

/// Each member's place among `keys`. Both are in order.
fn places_of(fields: &Members, keys: &[&str], places: &mut Vec<Option<usize>>) {
    let mut next = 0;
    places.clear();
    places.extend((0..fields.len).map(|index| {
        let key = fields.key(index);
        while let Some(order) =
            keys.get(next).map(|known| known.as_bytes().cmp(key)).filter(|order| order.is_le())
        {
            next += 1;
            if order.is_eq() {
                return Some(next - 1);
            }
        }
        None
    }));
}

/// The values that [`shred`] took apart.
pub fn unshred(
    keys: &[&str],
    metadata: &BinaryViewArray,
    members: &[BinaryViewArray],
    rest: &BinaryViewArray,
) -> BinaryViewArray {
    let (mut values, mut nulls) = (Views::default(), NullBufferBuilder::new(rest.len()));
    let (mut fields, mut object) = (Vec::new(), Vec::new());
    // Each key's id in the latest metadata.
    let (mut known, mut ids) = (None, vec![0; keys.len()]);
    values.reserve(rest.len());
    for (row, rest) in rest.iter().enumerate() {
        fields.clear();
        let present = members.iter().enumerate().filter(|(_, member)| member.is_valid(row));
        fields.extend(present.map(|(place, member)| (place, member.value(row))));
        nulls.append(rest.is_some() || !fields.is_empty());
        if fields.is_empty() {
            values.push(rest.unwrap_or_default());
            continue;
        }
        let key_of = keys_of(metadata.value(row));
        if known.replace(metadata.views()[row]) != Some(metadata.views()[row]) {
            for id in 0..key_of.len() {
                if let Ok(place) = keys.binary_search_by(|key| key.as_bytes().cmp(key_of.get(id))) {
                    ids[place] = id;
                }
            }
        }
        fields.iter_mut().for_each(|(place, _)| *place = ids[*place]);
        if let Some(rest) = rest {
            let others = Variant { metadata: metadata.value(row), value: rest }.members();
            fields.extend((0..others.len).map(|index| (others.id(index), others.value(index).value_bytes())));
            fields.sort_by_key(|(id, _)| key_of.get(*id));
        }
        object.clear();
        write_object(&fields, &mut object);
        values.push(&object);
    }
    values.finish_binary(nulls.finish())
}

/// `fields` are ids and values, in order of key.
fn write_object(fields: &[(usize, &[u8])], out: &mut Vec<u8>) {
    let (id_max, total) =
        fields.iter().fold((0, 0), |(max, total), (id, value)| (max.max(*id), total + value.len()));
    let (id_width, offset_width, is_large) =
        (width_of(id_max), width_of(total), fields.len() > usize::from(u8::MAX));
    let sizes = usize::from(is_large) << 4 | (id_width - 1) << 2 | (offset_width - 1);
    out.push((sizes as u8) << 2 | encoding::OBJECT);
    write_unsigned(out, if is_large { 4 } else { 1 }, fields.len());
    fields.iter().for_each(|(id, _)| write_unsigned(out, id_width, *id));
    let mut offset = 0;
    for (_, value) in fields {
        write_unsigned(out, offset_width, offset);
        offset += value.len();
    }
    write_unsigned(out, offset_width, total);
    fields.iter().for_each(|(_, value)| out.extend_from_slice(value));
}
