//! A VARIANT column whose frequent keys have leaves of their own, by Parquet's rules for shredding.
//!
//! The column, and each such key, is a group. Its `value` holds what is not found further in, and its
//! `typed_value`, if it has one, holds a group for each key. No leaf is typed: all hold encoded values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, StructArray};
use moulin_types::Result;
use moulin_types::variant::{self, PathStep, Shape, VariantColumn, get_path, shred, unshred};
use parquet::basic::{Repetition, Type as Physical};
use parquet::schema::types::{Type, TypePtr};

use super::column::{Scratch, write_views};
use super::pack;
use super::page::{Pages, Presence};
use super::strings::StringEncoder;

/// A partition whose first values are fewer than this is likely to stay small, and is not shredded.
const SHREDDED_ROWS_MIN: usize = 512;
const KEYS_FIELD: &str = "typed_value";

#[derive(Default)]
pub(super) struct VariantEncoder {
    metadata: StringEncoder,
    root: Group,
}

#[derive(Default)]
struct Group {
    value: StringEncoder,
    keys: Vec<(String, Group)>,
}

impl VariantEncoder {
    /// Adds a page to each leaf. The array has a value, and those of the partition's first page decide its keys.
    pub fn write(&mut self, array: &dyn Array, pages: &mut Pages, scratch: &mut Scratch) {
        let (rows, before) = (array.len(), self.metadata.chunk.rows);
        if self.metadata.chunk.nulls == before && rows - array.null_count() >= SHREDDED_ROWS_MIN {
            self.root.keys = Group::keys_of(Shape::of(&VariantColumn::new(array)));
            self.leaves().into_iter().for_each(|leaf| pages.pad(&mut leaf.chunk, before));
        }
        let [metadata, values] = [0, 1].map(|part| array.as_struct().column(part).as_binary_view());
        let presence = Presence::new(rows, array.nulls());
        write_views(&mut self.metadata, metadata, presence, pages, scratch);
        if self.root.keys.is_empty() {
            return write_views(&mut self.root.value, values, presence, pages, scratch);
        }
        let (views, buffers, _) = values.clone().into_parts();
        // SAFETY: the parts are those of a valid array, and the struct has as many rows.
        let values = unsafe { BinaryViewArray::new_unchecked(views, buffers, array.nulls().cloned()) };
        let levels: Vec<_> = (0..rows).map(|row| u32::from(values.is_valid(row))).collect();
        self.root.write(metadata, &values, (&levels, 1), pages, scratch);
    }

    /// In the order of the schema.
    pub fn leaves(&mut self) -> Vec<&mut StringEncoder> {
        let (mut leaves, mut waiting) = (vec![&mut self.metadata], vec![&mut self.root]);
        while let Some(Group { value, keys }) = waiting.pop() {
            leaves.push(value);
            waiting.extend(keys.iter_mut().rev().map(|(_, group)| group));
        }
        leaves
    }

    pub fn memory_bytes(&self) -> usize {
        self.metadata.memory_bytes() + self.root.memory_bytes()
    }

    /// Those of the column's group.
    pub fn fields(&self) -> parquet::errors::Result<Vec<TypePtr>> {
        let values = match self.root.keys[..] {
            [] => vec![binary("value", Repetition::REQUIRED)?],
            _ => self.root.fields()?,
        };
        Ok([vec![binary("metadata", Repetition::REQUIRED)?], values].concat())
    }
}

impl Group {
    fn keys_of(shape: Shape) -> Vec<(String, Self)> {
        let group = |(key, within)| (key, Self { keys: Self::keys_of(within), ..Self::default() });
        shape.0.into_iter().map(group).collect()
    }

    /// `levels` says how many of the `depth` optional groups around it each row has.
    fn write(
        &mut self,
        metadata: &BinaryViewArray,
        values: &BinaryViewArray,
        (levels, depth): (&[u32], u32),
        pages: &mut Pages,
        scratch: &mut Scratch,
    ) {
        let deeper = |present: Option<&arrow::buffer::BooleanBuffer>| match present {
            Some(present) if present.count_set_bits() == 0 => levels.to_vec(),
            Some(present) if present.count_set_bits() < levels.len() => {
                levels.iter().zip(present).map(|(level, present)| level + u32::from(present)).collect()
            }
            _ => vec![depth + 1; levels.len()],
        };
        let keys: Vec<_> = self.keys.iter().map(|(key, _)| key.as_str()).collect();
        let shreds = (!keys.is_empty()).then(|| shred(&keys, metadata, values));
        let own = shreds.as_ref().map_or(values, |shreds| &shreds.rest);
        let mut encoded = Vec::new();
        pack::dictionary_codes(
            &mut deeper(own.nulls().map(|nulls| nulls.inner())),
            depth as usize + 2,
            &mut encoded,
        );
        // Levels are stored like codes, but without their width.
        let presence = Presence::new(own.len(), own.nulls()).with_levels(&encoded[1..]);
        match own.null_count() < own.len() {
            true => write_views(&mut self.value, own, presence, pages, scratch),
            false => pages.add(&mut self.value.chunk, presence, parquet::basic::Encoding::PLAIN, |_| {}),
        }
        let Some(shreds) = shreds else { return };
        let levels = deeper(Some(&shreds.is_object));
        for ((_, group), members) in self.keys.iter_mut().zip(&shreds.members) {
            group.write(metadata, members, (&levels, depth + 1), pages, scratch);
        }
    }

    fn memory_bytes(&self) -> usize {
        self.value.memory_bytes() + self.keys.iter().map(|(_, group)| group.memory_bytes()).sum::<usize>()
    }

    fn fields(&self) -> parquet::errors::Result<Vec<TypePtr>> {
        let group = |name: &str, repetition, fields| {
            Type::group_type_builder(name)
                .with_repetition(repetition)
                .with_fields(fields)
                .build()
                .map(Arc::new)
        };
        let mut fields = vec![binary("value", Repetition::OPTIONAL)?];
        if !self.keys.is_empty() {
            let keys =
                self.keys.iter().map(|(key, within)| group(key, Repetition::REQUIRED, within.fields()?));
            fields.push(group(KEYS_FIELD, Repetition::OPTIONAL, keys.collect::<Result<_, _>>()?)?);
        }
        Ok(fields)
    }
}

fn binary(name: &str, repetition: Repetition) -> parquet::errors::Result<TypePtr> {
    Type::primitive_type_builder(name, Physical::BYTE_ARRAY).with_repetition(repetition).build().map(Arc::new)
}

/// What the rows have at `path` in the column `group`, whose first leaf is `first`. `read` gives a leaf's rows, and
/// is asked only for the leaves that may hold some of that.
pub(super) fn read_path(
    mut group: &Type,
    first: usize,
    mut path: &[PathStep],
    read: &mut dyn FnMut(usize) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let (metadata, mut leaf) = (read(first)?, first + 1);
    while let [PathStep::Key(key), rest @ ..] = path
        && let Some(place) = keys_in(group).iter().position(|within| within.name() == key)
    {
        leaf += 1 + keys_in(group)[..place].iter().map(|before| leaf_count(before)).sum::<usize>();
        (group, path) = (&keys_in(group)[place], rest);
    }
    let values =
        if path.is_empty() { whole(group, leaf, metadata.as_binary_view(), read)? } else { read(leaf)? };
    let nulls = values.nulls().cloned();
    let found = StructArray::try_new(variant::arrow_fields(), vec![metadata, values], nulls)?;
    Ok(if path.is_empty() { Arc::new(found) } else { get_path(&found, path) })
}

fn whole(
    group: &Type,
    leaf: usize,
    metadata: &BinaryViewArray,
    read: &mut dyn FnMut(usize) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let (rest, mut next) = (read(leaf)?, leaf + 1);
    let (mut keys, mut members) = (Vec::new(), Vec::new());
    for within in keys_in(group) {
        keys.push(within.name());
        members.push(whole(within, next, metadata, read)?.as_binary_view().clone());
        next += leaf_count(within);
    }
    Ok(if keys.is_empty() {
        rest
    } else {
        Arc::new(unshred(&keys, metadata, &members, rest.as_binary_view()))
    })
}

fn keys_in(group: &Type) -> &[TypePtr] {
    group.get_fields().last().filter(|last| last.name() == KEYS_FIELD).map_or(&[], |keys| keys.get_fields())
}

fn leaf_count(group: &Type) -> usize {
    1 + keys_in(group).iter().map(|within| leaf_count(within)).sum::<usize>()
}
