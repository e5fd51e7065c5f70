//! A column's nulls and nesting. A child stores nothing for the rows in which its parent is null.

use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::{NullBuffer, ScalarBuffer};
use moulin_types::Result;

use super::runs::{Bits, Runs};
use super::scalars::Scalars;
use super::{Form, Node, Stripe};
use crate::binary::groups::ColumnReader;
use crate::binary::meaning::Meaning;
use crate::binary::values::{Kind, Values, spread};
use crate::binary::wire::{Budget, Damage};

const PRESENT: i32 = 0;
pub(super) const DATA: i32 = 1;
pub(super) const LENGTH: i32 = 2;
pub(super) const DICTIONARY_DATA: i32 = 3;
pub(super) const SECONDARY: i32 = 5;

/// One field of the root struct, or the root if that is no struct.
pub(super) struct TopLevel {
    root: Presence,
    column: Column,
}

struct Presence(Option<Bits>);

struct Column {
    presence: Presence,
    parts: Parts,
}

enum Parts {
    Scalars(Box<Scalars>, Meaning),
    Struct(Vec<(String, Column)>),
    List { lengths: Runs<i64>, items: Box<Column> },
    Union { tags: Runs<u8>, branches: Vec<Column> },
}

impl TopLevel {
    pub fn open(stripe: &Stripe, index: usize) -> Result<Self> {
        Ok(match &stripe.root.form {
            Form::Struct(fields) => Self {
                root: Presence::open(stripe, &stripe.root)?,
                column: Column::open(stripe, &fields[index].1)?,
            },
            _ => Self { root: Presence(None), column: Column::open(stripe, &stripe.root)? },
        })
    }
}

impl ColumnReader for TopLevel {
    fn read(&mut self, rows: usize, budget: &Budget) -> Result<Values> {
        let nulls = self.root.read(rows, None)?;
        self.column.read(rows, nulls.as_ref(), budget)
    }
}

impl Presence {
    fn open(stripe: &Stripe, node: &Node) -> Result<Self> {
        Ok(Self(
            stripe
                .has_stream(node, PRESENT)
                .then(|| stripe.stream(node, PRESENT))
                .transpose()?
                .map(Bits::new),
        ))
    }

    fn read(&mut self, count: usize, parent: Option<&NullBuffer>) -> Result<Option<NullBuffer>> {
        let Some(bits) = &mut self.0 else { return Ok(parent.cloned()) };
        let Some(parent) = parent else { return Ok(Some(NullBuffer::new(bits.read(count)?))) };
        let (own, mut valid) = (bits.read(count - parent.null_count())?, BooleanBufferBuilder::new(count));
        valid.append_n(count, false);
        parent.valid_indices().zip(&own).for_each(|(row, is_valid)| valid.set_bit(row, is_valid));
        Ok(Some(NullBuffer::new(valid.finish())))
    }
}

impl Column {
    fn open(stripe: &Stripe, node: &Node) -> Result<Self> {
        let field = |name: &str, node| Ok((name.to_owned(), Self::open(stripe, node)?));
        let list = |items| -> Result<_> {
            let lengths = Runs::of_integers(stripe.stream(node, LENGTH)?, stripe.encoding(node)?.kind, false);
            Ok(Parts::List { lengths, items: Box::new(items) })
        };
        let parts = match &node.form {
            Form::Scalar(scalar, meaning) => {
                Parts::Scalars(Box::new(Scalars::open(stripe, node, *scalar, *meaning)?), *meaning)
            }
            Form::Struct(fields) => {
                Parts::Struct(fields.iter().map(|(name, node)| field(name, node)).collect::<Result<_>>()?)
            }
            Form::List(item) => list(Self::open(stripe, item)?)?,
            // Snowflake shows a map as a list of its entries.
            Form::Map(pair) => {
                let parts = Parts::Struct(vec![field("key", &pair[0])?, field("value", &pair[1])?]);
                list(Self { presence: Presence(None), parts })?
            }
            Form::Union(branches) => Parts::Union {
                tags: Runs::of_bytes(stripe.stream(node, DATA)?),
                branches: branches.iter().map(|branch| Self::open(stripe, branch)).collect::<Result<_>>()?,
            },
        };
        Ok(Self { presence: Presence::open(stripe, node)?, parts })
    }

    fn read(&mut self, count: usize, parent: Option<&NullBuffer>, budget: &Budget) -> Result<Values> {
        budget.spend_on_values(count)?;
        let nulls = self.presence.read(count, parent)?.filter(|nulls| nulls.null_count() > 0);
        let present = count - nulls.as_ref().map_or(0, NullBuffer::null_count);
        let kind = match &mut self.parts {
            Parts::Scalars(scalars, meaning) => scalars.read(*meaning, present, nulls.as_ref(), budget)?,
            Parts::Struct(fields) => {
                let read = |(name, field): &mut (String, Self)| {
                    Ok((name.clone(), field.read(count, nulls.as_ref(), budget)?))
                };
                let fields = fields.iter_mut().map(read).collect::<Result<_>>()?;
                return Ok(Values::of_fields(nulls, fields));
            }
            Parts::List { lengths, items } => {
                let offsets =
                    offsets_of(spread(lengths.read(present)?, nulls.as_ref())).ok_or(Damage::TooLarge)?;
                Kind::List { items: Arc::new(items.read(offsets[count] as usize, None, budget)?), offsets }
            }
            Parts::Union { tags, branches } => {
                let (mut counts, mut choices) = (vec![0; branches.len()], Vec::with_capacity(present));
                for tag in tags.read(present)? {
                    let count =
                        counts.get_mut(usize::from(tag)).ok_or(Damage::Bad("a union has no such branch"))?;
                    choices.push((tag, *count));
                    *count += 1;
                }
                let branches = branches
                    .iter_mut()
                    .zip(counts)
                    .map(|(branch, count)| branch.read(count as usize, None, budget));
                Kind::Union {
                    choices: spread(choices, nulls.as_ref()).into(),
                    branches: branches.collect::<Result<_>>()?,
                }
            }
        };
        Ok(Values::new(nulls, kind))
    }
}

fn offsets_of(lengths: Vec<i64>) -> Option<ScalarBuffer<u32>> {
    let mut offsets = Vec::with_capacity(lengths.len() + 1);
    let end = lengths.into_iter().try_fold(0u32, |start, length| {
        offsets.push(start);
        start.checked_add(length.try_into().ok()?)
    })?;
    offsets.push(end);
    Some(offsets.into())
}
