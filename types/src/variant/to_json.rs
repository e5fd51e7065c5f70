//! A VARIANT as Snowflake prints it.

use std::fmt::Write;

use super::{Variant, VariantValue};
use crate::{TextFormats, Value, format};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JsonStyle {
    /// As from `TO_JSON`.
    Compact,
    /// As in a query's result: a line for each member, indented by two.
    Indented,
}

pub fn to_json(variant: Variant, style: JsonStyle, formats: &TextFormats) -> String {
    let mut text = String::new();
    write_json(&mut text, variant, style, formats);
    text
}

pub fn write_json(out: &mut String, variant: Variant, style: JsonStyle, formats: &TextFormats) {
    Printer { out, style, formats, depth: 0 }.value(variant);
}

struct Printer<'a> {
    out: &'a mut String,
    style: JsonStyle,
    formats: &'a TextFormats,
    depth: usize,
}

impl Printer<'_> {
    fn value(&mut self, variant: Variant) {
        match variant.get() {
            VariantValue::Null => self.out.push_str("null"),
            VariantValue::Undefined => self.out.push_str("undefined"),
            VariantValue::Text(text) => self.string(text),
            VariantValue::Scalar(scalar) => match scalar.value {
                Value::Float(float) => self.float(float),
                Value::Boolean(_) | Value::Number(_) => {
                    format::write_value(self.out, scalar.sql_type, &scalar.value, self.formats);
                }
                _ => {
                    self.out.push('"');
                    let start = self.out.len();
                    format::write_value(self.out, scalar.sql_type, &scalar.value, self.formats);
                    // An output format may hold any character.
                    let rest = first_escaped(&self.out[start..]).map(|at| self.out.split_off(start + at));
                    self.end_string(rest.as_deref().unwrap_or_default());
                }
            },
            VariantValue::Object(object) => {
                self.container(['{', '}'], object.iter().map(|(key, member)| (Some(key), member)));
            }
            VariantValue::Array(array) => {
                self.container(['[', ']'], array.iter().map(|element| (None, element)))
            }
        }
    }

    fn container<'a>(
        &mut self,
        [open, close]: [char; 2],
        members: impl ExactSizeIterator<Item = (Option<&'a str>, Variant<'a>)>,
    ) {
        let is_empty = members.len() == 0;
        self.out.push(open);
        self.depth += 1;
        for (index, (key, member)) in members.enumerate() {
            if index > 0 {
                self.out.push(',');
            }
            self.new_line();
            if let Some(key) = key {
                self.string(key);
                self.out.push_str(if self.style == JsonStyle::Indented { ": " } else { ":" });
            }
            self.value(member);
        }
        self.depth -= 1;
        if !is_empty {
            self.new_line();
        }
        self.out.push(close);
    }

    fn new_line(&mut self) {
        if self.style == JsonStyle::Indented {
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n("  ", self.depth));
        }
    }

    fn float(&mut self, float: f64) {
        if float.is_nan() {
            self.out.push_str("NaN");
        } else if float.is_infinite() {
            self.out.push_str(if float < 0.0 { "-Infinity" } else { "Infinity" });
        } else {
            format::write_scientific(self.out, float);
        }
    }

    fn string(&mut self, text: &str) {
        self.out.push('"');
        self.end_string(text);
    }

    fn end_string(&mut self, mut text: &str) {
        while let Some(position) = first_escaped(text) {
            self.out.push_str(&text[..position]);
            let _ = match text.as_bytes()[position] {
                b'\n' => self.out.write_str("\\n"),
                b'\r' => self.out.write_str("\\r"),
                b'\t' => self.out.write_str("\\t"),
                0x08 => self.out.write_str("\\b"),
                0x0C => self.out.write_str("\\f"),
                control @ ..0x20 => write!(self.out, "\\u{control:04x}"),
                other => write!(self.out, "\\{}", char::from(other)),
            };
            text = &text[position + 1..];
        }
        self.out.push_str(text);
        self.out.push('"');
    }
}

/// Looks at eight bytes at a time.
fn first_escaped(text: &str) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let has_below =
        |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & ONES << 7 != 0;
    let has = |word: u64, byte: u8| has_below(word ^ (ONES * u64::from(byte)), 1);
    let words = text.as_bytes().as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    let plain =
        8 * words.take_while(|&word| !(has_below(word, 0x20) | has(word, b'"') | has(word, b'\\'))).count();
    let mut rest = text.as_bytes()[plain..].iter();
    rest.position(|byte| matches!(byte, b'"' | b'\\' | ..0x20)).map(|position| plain + position)
}
