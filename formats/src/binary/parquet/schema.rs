//! A Parquet schema as a tree of structs, lists and maps, with the older ways to write those resolved.

use std::ops::Range;
use std::sync::Arc;

use moulin_types::{Result, SqlType, TimestampKind};

use super::thrift::Fields;
use crate::Target;
use crate::binary::SCHEMA_DEPTH_MAX;
use crate::binary::meaning::{MICROS, MILLIS, Meaning, NANOS};
use crate::binary::options::ParquetOptions;
use crate::binary::wire::{Damage, Parsed, too_deep};

const OPTIONAL: i64 = 1;
const REPEATED: i64 = 2;

pub(super) struct Schema {
    pub columns: Vec<(String, Node)>,
    pub leaves: Vec<Leaf>,
    pub name_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Physical {
    Boolean,
    /// An integer or a float of this many bytes.
    Word(usize),
    /// A big-endian decimal of up to eight bytes.
    ShortDecimal(usize),
    Fixed(usize),
    Bytes,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Leaf {
    pub physical: Physical,
    pub levels: Levels,
}

/// How many of a node and its ancestors are not required, and how many are repeated.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Levels {
    pub definition: u8,
    pub repetition: u8,
}

pub(super) struct Node {
    /// From this definition level on, it is not null.
    pub definition: u8,
    pub leaves: Range<usize>,
    pub form: Form,
}

pub(super) enum Form {
    Leaf(Meaning),
    Struct(Vec<(String, Node)>),
    /// A struct that holds a VARIANT.
    Variant(Vec<(String, Node)>),
    List(Box<Node>),
    /// Its entries are structs of a key and a value.
    Map(Box<Node>),
}

/// A node as the file has it.
struct Element<'a> {
    name: String,
    fields: Box<Fields<'a>>,
    children: Vec<Element<'a>>,
}

struct Builder {
    options: ParquetOptions,
    leaves: Vec<Leaf>,
    name_bytes: usize,
    in_variant: bool,
}

impl Schema {
    pub fn read(mut elements: &[u8], options: ParquetOptions) -> Result<Self> {
        let root = Element::read(&mut elements, 0)?;
        if !elements.is_empty() {
            return Err(Damage::Bad("its schema has more than one root").into());
        }
        let mut builder = Builder { options, leaves: Vec::new(), name_bytes: 0, in_variant: false };
        let columns = builder.fields(&root.children, Levels::default())?;
        Ok(Self { columns, leaves: builder.leaves, name_bytes: builder.name_bytes })
    }

    /// The leaf of a column that is nothing but strings.
    pub fn flat_text_leaf(&self, column: usize) -> Option<usize> {
        let Node { leaves, form, .. } = &self.columns[column].1;
        (matches!(form, Form::Leaf(_)) && self.leaves[leaves.start].physical == Physical::Bytes)
            .then_some(leaves.start)
    }

    pub fn targets(&self) -> Arc<[Target]> {
        let target = |(name, node): &(String, Node)| Target {
            name: name.clone(),
            sql_type: if let Form::Leaf(meaning) = node.form { meaning.sql_type() } else { SqlType::Variant },
            nullable: node.definition > 0,
        };
        self.columns.iter().map(target).collect()
    }
}

impl<'a> Element<'a> {
    fn read(input: &mut &'a [u8], depth: usize) -> Result<Self> {
        if depth > SCHEMA_DEPTH_MAX {
            return Err(too_deep(SCHEMA_DEPTH_MAX));
        }
        let fields = Box::new(Fields::read(input)?);
        let name = fields.bytes(4).ok_or(Damage::Bad("a column has no name"))?;
        let children = (0..fields.integer(5).unwrap_or(0)).map(|_| Self::read(input, depth + 1));
        Ok(Self {
            name: String::from_utf8_lossy(name).into(),
            children: children.collect::<Result<_>>()?,
            fields,
        })
    }

    fn repetition(&self) -> i64 {
        self.fields.integer(3).unwrap_or(0)
    }

    fn converted_type(&self) -> Option<i64> {
        self.fields.integer(6)
    }

    fn logical_type(&self) -> Option<(usize, Fields<'a>)> {
        self.fields.child(10)?.choice()
    }
}

impl Physical {
    /// Whether its values are read as integers, and not as strings.
    pub fn is_word(self) -> bool {
        !matches!(self, Self::Fixed(_) | Self::Bytes)
    }
}

impl Levels {
    fn optional(self) -> Self {
        Self { definition: self.definition + 1, ..self }
    }

    fn repeated(self) -> Self {
        Self { repetition: self.repetition + 1, ..self.optional() }
    }
}

impl Builder {
    /// A group with no leaves has no values, and is left out.
    fn fields(&mut self, elements: &[Element], parent: Levels) -> Parsed<Vec<(String, Node)>> {
        let mut fields = Vec::new();
        for element in elements {
            self.name_bytes += element.name.len();
            let node = self.field(element, parent)?;
            fields.extend((!node.leaves.is_empty()).then(|| (element.name.clone(), node)));
        }
        Ok(fields)
    }

    fn field(&mut self, element: &Element, parent: Levels) -> Parsed<Node> {
        match element.repetition() {
            OPTIONAL => self.value(element, parent.optional()),
            REPEATED => Ok(Node::around(self.value(element, parent.repeated())?, parent, Form::List)),
            _ => self.value(element, parent),
        }
    }

    /// An element whose own repetition is already counted in `levels`.
    fn value(&mut self, element: &Element, levels: Levels) -> Parsed<Node> {
        let first_leaf = self.leaves.len();
        let logical = element.logical_type().map(|(number, _)| number);
        let is_list = logical == Some(3) || element.converted_type() == Some(3);
        let is_map = logical == Some(2) || matches!(element.converted_type(), Some(1 | 2));
        let form = match &element.children[..] {
            [] if element.fields.has(1) => Form::Leaf(self.leaf(element, levels)?),
            [entry] if is_map && entry.repetition() == REPEATED && entry.children.len() == 2 => {
                return self.map(entry, levels);
            }
            [repeated] if (is_list || is_map) && repeated.repetition() == REPEATED => {
                let is_wrapper =
                    repeated.name != "array" && repeated.name != format!("{}_tuple", element.name);
                Form::List(Box::new(match &repeated.children[..] {
                    [item] if is_wrapper && item.repetition() != REPEATED => {
                        self.field(item, levels.repeated())?
                    }
                    _ => self.value(repeated, levels.repeated())?,
                }))
            }
            children if logical == Some(16) && !self.in_variant => {
                self.in_variant = true;
                let parts = self.fields(children, levels)?;
                self.in_variant = false;
                Form::Variant(parts)
            }
            children => Form::Struct(self.fields(children, levels)?),
        };
        Ok(Node { definition: levels.definition, leaves: first_leaf..self.leaves.len(), form })
    }

    fn map(&mut self, entry: &Element, levels: Levels) -> Parsed<Node> {
        let (first_leaf, inner) = (self.leaves.len(), levels.repeated());
        let mut pair = self.fields(&entry.children, inner)?;
        let is_object = self.options.use_vectorized_scanner && pair.len() == 2;
        pair.iter_mut().zip(["key", "value"]).for_each(|((name, _), usual)| usual.clone_into(name));
        let entry = Node {
            definition: inner.definition,
            leaves: first_leaf..self.leaves.len(),
            form: Form::Struct(pair),
        };
        if is_object {
            return Ok(Node::around(entry, levels, Form::Map));
        }
        let entries = Node::around(entry, levels, Form::List);
        Ok(Node::around(entries, levels, |entries| Form::Struct(vec![("key_value".to_owned(), *entries)])))
    }

    fn leaf(&mut self, element: &Element, levels: Levels) -> Parsed<Meaning> {
        let options = self.options;
        let (physical, plain) = match element.fields.size(1)? {
            0 => (Physical::Boolean, Meaning::Boolean),
            1 => (Physical::Word(4), Meaning::INTEGER),
            2 => (Physical::Word(8), Meaning::INTEGER),
            3 => {
                let kind = |is_instant| if is_instant { TimestampKind::Ltz } else { TimestampKind::Ntz };
                let declared = kind(options.use_vectorized_scanner);
                (Physical::Fixed(12), Meaning::Int96 { kind: kind(self.honours_logical_types()), declared })
            }
            4 => (Physical::Word(4), Meaning::Float32),
            5 => (Physical::Word(8), Meaning::Float64),
            6 if options.binary_as_text && !options.use_vectorized_scanner && !self.in_variant => {
                (Physical::Bytes, Meaning::TextOrBinary)
            }
            6 => (Physical::Bytes, Meaning::Binary),
            7 if element.fields.size(2)? > 0 => (Physical::Fixed(element.fields.size(2)?), Meaning::Binary),
            _ => return Err(Damage::Bad("a column is of no known type")),
        };
        let is_integer = plain == Meaning::INTEGER;
        let is_bytes = matches!(plain, Meaning::Binary | Meaning::TextOrBinary);
        // A label that does not suit the stored type is passed over.
        let suits = |meaning: &Meaning| match meaning {
            Meaning::Decimal { .. } => is_integer || is_bytes,
            Meaning::Unsigned32 | Meaning::Date | Meaning::Time { .. } | Meaning::Timestamp { .. } => {
                is_integer
            }
            _ => is_bytes,
        };
        let (physical, meaning) = match (physical, self.label(element).filter(suits).unwrap_or(plain)) {
            (Physical::Word(8), Meaning::Unsigned32) => (physical, Meaning::Unsigned64),
            (Physical::Fixed(width @ ..=8), meaning @ Meaning::Decimal { .. }) => {
                (Physical::ShortDecimal(width), meaning)
            }
            both => both,
        };
        self.leaves.push(Leaf { physical, levels });
        Ok(meaning)
    }

    fn honours_logical_types(&self) -> bool {
        self.options.use_logical_type || self.options.use_vectorized_scanner || self.in_variant
    }

    fn label(&self, element: &Element) -> Option<Meaning> {
        use TimestampKind::{Ltz, Ntz};
        let decimal = |fields: &Fields, scale, precision| {
            let scale = fields.integer(scale).unwrap_or(0).try_into().ok()?;
            Some(Meaning::Decimal { precision: fields.integer(precision)?.try_into().ok()?, scale })
        };
        let unit = |fields: &Fields| {
            [MILLIS, MICROS, NANOS].get(fields.child(2)?.choice()?.0.checked_sub(1)?).copied()
        };
        let (logical, fields) = element.logical_type().unwrap_or_default();
        let (is_instant, honoured) = (fields.flag(1) != Some(false), self.honours_logical_types());
        // Without logical types, Snowflake documents the two kinds the other way around.
        let kind = if is_instant == honoured { Ltz } else { Ntz };
        Some(match (logical, element.converted_type()) {
            (5, _) => decimal(&fields, 1, 2)?,
            (7, _) if honoured => Meaning::Time { unit: unit(&fields)? },
            (8, _) if honoured => Meaning::Timestamp { kind, unit: unit(&fields)? },
            (10, _) if fields.flag(2) == Some(false) => Meaning::Unsigned32,
            (14, _) => Meaning::Uuid,
            (15, _) => Meaning::Float16,
            (1 | 4, _) | (_, Some(0 | 4)) => Meaning::Text,
            (6, _) | (_, Some(6)) => Meaning::Date,
            (12, _) | (_, Some(19)) => Meaning::Json,
            (13 | 17 | 18, _) | (_, Some(20)) => Meaning::Binary,
            (_, Some(5)) => decimal(&element.fields, 7, 8)?,
            (_, Some(7)) => Meaning::Time { unit: MILLIS },
            (_, Some(8)) => Meaning::Time { unit: MICROS },
            (_, Some(9)) => Meaning::Timestamp { kind, unit: MILLIS },
            (_, Some(10)) => Meaning::Timestamp { kind, unit: MICROS },
            (_, Some(11..=14)) => Meaning::Unsigned32,
            (_, Some(21)) => Meaning::Interval,
            _ => return None,
        })
    }
}

impl Node {
    fn around(inner: Self, levels: Levels, form: impl FnOnce(Box<Self>) -> Form) -> Self {
        Self { definition: levels.definition, leaves: inner.leaves.clone(), form: form(Box::new(inner)) }
    }
}
