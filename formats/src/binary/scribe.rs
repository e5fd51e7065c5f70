//! Writes one row of a decoded column as a VARIANT.

use std::borrow::Cow;

use moulin_types::json::{self, DEPTH_MAX};
use moulin_types::variant::{self, JsonStyle, VariantColumn, VariantValue, VariantWriter};
use moulin_types::{Result, SqlType, ValueFault, format};

use super::meaning::Meaning;
use super::options::{BinaryOptions, BinaryType};
use super::saved::{EXACT, escape};
use super::values::{Kind, Stored, Values};
use super::wire::Damage;

/// What becomes of text that is not UTF-8.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum BadText {
    #[default]
    Reject,
    Replace,
    /// Carries the bytes through a VARIANT and its JSON, as a saved record needs.
    Escape,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Style {
    /// Whether an object leaves out its null members. An array never does, so that positions hold.
    pub omits_nulls: bool,
    pub bad_text: BadText,
}

impl Style {
    pub fn of(options: &BinaryOptions) -> Self {
        Self {
            omits_nulls: options.kind == BinaryType::Parquet && !options.parquet.use_vectorized_scanner,
            bad_text: if options.replace_invalid_characters { BadText::Replace } else { BadText::Reject },
        }
    }

    #[inline]
    pub fn text(self, bytes: &[u8]) -> Result<Cow<'_, str>> {
        match (simdutf8::basic::from_utf8(bytes), self.bad_text) {
            (_, BadText::Escape) => Ok(escape(bytes).into()),
            (Ok(text), _) => Ok(text.into()),
            (_, BadText::Replace) => Ok(String::from_utf8_lossy(bytes)),
            (_, BadText::Reject) => Err(ValueFault::InvalidUtf8.error(SqlType::TEXT, bytes)),
        }
    }
}

pub(super) struct Scribe<'a> {
    pub writer: &'a mut VariantWriter,
    pub style: Style,
    depth: usize,
}

impl<'a> Scribe<'a> {
    pub fn new(writer: &'a mut VariantWriter, style: Style) -> Self {
        Self { writer, style, depth: 0 }
    }

    pub fn row(&mut self, values: &Values, row: usize) -> Result<()> {
        if values.is_null(row) {
            self.writer.null();
            return Ok(());
        }
        let items_of = |offsets: &[u32]| offsets[row] as usize..offsets[row + 1] as usize;
        match &values.kind {
            Kind::Scalars(meaning, Stored::Words(words)) => self.integer(*meaning, words[row].into()),
            Kind::Scalars(meaning, Stored::Wide(wide)) => self.integer(*meaning, wide[row]),
            Kind::Scalars(meaning, Stored::Bytes(bytes)) => self.bytes(*meaning, bytes.value(row))?,
            Kind::Struct(fields) => self.object(|scribe| {
                for (name, field) in fields.iter() {
                    if !(scribe.style.omits_nulls && field.is_null(row)) {
                        scribe.writer.key(name);
                        scribe.row(field, row)?;
                    }
                }
                Ok(())
            })?,
            Kind::List { offsets, items } => self.array(|scribe| {
                items_of(offsets).try_for_each(|item| {
                    scribe.writer.element();
                    scribe.row(items, item)
                })
            })?,
            Kind::Map { offsets, keys, values } => self.object(|scribe| {
                items_of(offsets).try_for_each(|entry| {
                    scribe.map_key(keys, entry)?;
                    scribe.row(values, entry)
                })
            })?,
            Kind::Union { choices, branches } => self.object(|scribe| {
                let (tag, place) = choices[row];
                scribe.writer.key("tag");
                scribe.writer.number(tag.into(), 0);
                scribe.writer.key("value");
                scribe.row(&branches[usize::from(tag)], place as usize)
            })?,
            Kind::Shredded(parts) => self.shredded(parts, row)?,
            Kind::Datums(datums) => datums.write(self, row)?,
            Kind::Variants(variants) => {
                VariantColumn::new(variants).get(row).into_iter().for_each(|v| self.writer.variant(v))
            }
        }
        Ok(())
    }

    /// Of two members with one key, the later is kept.
    #[inline]
    pub fn object(&mut self, members: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let open = self.writer.open();
        self.nested(members)?;
        self.writer.close_object(open);
        Ok(())
    }

    #[inline]
    pub fn array(&mut self, elements: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let open = self.writer.open();
        self.nested(elements)?;
        self.writer.close_array(open);
        Ok(())
    }

    #[inline]
    fn nested(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.depth == DEPTH_MAX {
            return Err(Damage::TooDeep.into());
        }
        self.depth += 1;
        write(self)?;
        self.depth -= 1;
        if self.writer.is_too_large() { Err(Damage::TooLarge.into()) } else { Ok(()) }
    }

    #[inline]
    pub fn text(&mut self, bytes: &[u8]) -> Result<()> {
        self.writer.text(&self.style.text(bytes)?);
        Ok(())
    }

    #[inline]
    pub fn key(&mut self, bytes: &[u8]) -> Result<()> {
        self.writer.key(&self.style.text(bytes)?);
        Ok(())
    }

    /// Text that is labelled as JSON and is not stays text.
    pub fn json(&mut self, bytes: &[u8]) -> Result<()> {
        let text = self.style.text(bytes)?;
        match json::parse(&text) {
            Ok(Some(parsed)) => self.writer.variant(parsed.as_variant()),
            Ok(None) | Err(_) => self.writer.text(&text),
        }
        Ok(())
    }

    /// A key that is not text is written as it would be printed.
    fn map_key(&mut self, keys: &Values, entry: usize) -> Result<()> {
        if let Kind::Scalars(Meaning::Text, Stored::Bytes(texts)) = &keys.kind {
            return self.key(texts.value(entry));
        }
        let mut scratch = VariantWriter::default();
        if let Some(key) = scratch.build(|writer| Scribe::new(writer, self.style).row(keys, entry))? {
            self.writer.key(&match key.get() {
                VariantValue::Text(text) => text.to_owned(),
                VariantValue::Scalar(scalar) => format::to_text(scalar.sql_type, &scalar.value, &EXACT),
                _ => variant::to_json(key, JsonStyle::Compact, &EXACT),
            });
        }
        Ok(())
    }
}
