//! From the leaves of a column and their levels to nested values.

use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};

use super::leaf::Entries;
use super::schema::{Form, Levels, Node};
use crate::binary::values::{Kind, Stored, Values, spread};
use crate::binary::wire::{Budget, Damage, Parsed};

const MISMATCH: Damage = Damage::Bad("the parts of a nested column disagree");

pub(super) fn column(node: &Node, mut leaves: Vec<Entries>, rows: usize, budget: &Budget) -> Parsed<Values> {
    assemble(node, &mut leaves, Levels::default(), rows, budget)
}

/// A node has a value, perhaps null, for each of the `count` items of the nearest list around it, which has
/// the levels `list`. Any one of the node's leaves shows where those are.
fn assemble(
    node: &Node,
    leaves: &mut [Entries],
    list: Levels,
    count: usize,
    budget: &Budget,
) -> Parsed<Values> {
    let nulls = nulls_of(node, &leaves[0], list, count)?;
    if !matches!(node.form, Form::Leaf(_)) {
        budget.spend_on_values(count)?;
    }
    let mut fields_of = |fields: &[(String, Node)], list, count| {
        let field = |(name, field): &(String, Node)| {
            let own = &mut leaves[field.leaves.start - node.leaves.start..][..field.leaves.len()];
            Ok((name.clone(), assemble(field, own, list, count, budget)?))
        };
        fields.iter().map(field).collect::<Parsed<Vec<_>>>()
    };
    let kind = match &node.form {
        Form::Struct(fields) => return Ok(Values::of_fields(nulls, fields_of(fields, list, count)?)),
        Form::Variant(parts) => {
            Kind::Shredded(Arc::new(Values::of_fields(None, fields_of(parts, list, count)?)))
        }
        Form::Leaf(meaning) => {
            let dense = std::mem::take(&mut leaves[0].values);
            let stored = if leaves[0].leaf.physical.is_word() {
                Stored::Words(spread(dense.words, nulls.as_ref()).into())
            } else {
                Stored::Bytes(dense.views.finish(nulls.as_ref()))
            };
            Kind::Scalars(*meaning, stored)
        }
        Form::List(item) | Form::Map(item) => {
            let inner = Levels { definition: node.definition + 1, repetition: list.repetition + 1 };
            let offsets = offsets_of(&leaves[0], list, inner);
            let items = assemble(item, leaves, inner, offsets[count] as usize, budget)?;
            match (&node.form, items.field("key"), items.field("value")) {
                (Form::Map(_), Some(keys), Some(values)) => {
                    Kind::Map { offsets, keys: Arc::new(keys.clone()), values: Arc::new(values.clone()) }
                }
                _ => Kind::List { offsets, items: Arc::new(items) },
            }
        }
    };
    Ok(Values::new(nulls, kind))
}

/// Each entry's repetition and definition, in a leaf that is repeated.
fn levels_of(entries: &Entries) -> impl Iterator<Item = (u8, u8)> {
    entries.repetitions.iter().copied().zip(entries.definitions.iter().copied())
}

fn starts_item_of(list: Levels, (repetition, definition): (u8, u8)) -> bool {
    repetition <= list.repetition && definition >= list.definition
}

fn nulls_of(node: &Node, entries: &Entries, list: Levels, count: usize) -> Parsed<Option<NullBuffer>> {
    let definitions = &entries.definitions;
    let valid = if entries.repetitions.is_empty() {
        if definitions.is_empty() {
            return Ok(None);
        }
        BooleanBuffer::collect_bool(definitions.len(), |row| definitions[row] >= node.definition)
    } else {
        let mut valid = BooleanBufferBuilder::new(count);
        let items = levels_of(entries).filter(|levels| starts_item_of(list, *levels));
        items.for_each(|(_, definition)| valid.append(definition >= node.definition));
        valid.finish()
    };
    if valid.len() == count { Ok(Some(NullBuffer::new(valid))) } else { Err(MISMATCH) }
}

fn offsets_of(entries: &Entries, outer: Levels, inner: Levels) -> ScalarBuffer<u32> {
    let (mut offsets, mut items) = (Vec::new(), 0);
    for levels in levels_of(entries) {
        if starts_item_of(outer, levels) {
            offsets.push(items);
        }
        items += u32::from(starts_item_of(inner, levels));
    }
    offsets.push(items);
    offsets.into()
}
