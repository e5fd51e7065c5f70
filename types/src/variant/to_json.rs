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
                _ => self.string(&format::to_text(scalar.sql_type, &scalar.value, self.formats)),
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

    /// Snowflake's sixteen digits, or seventeen where the value needs them.
    fn float(&mut self, float: f64) {
        if float.is_nan() {
            self.out.push_str("NaN");
        } else if float.is_infinite() {
            self.out.push_str(if float < 0.0 { "-Infinity" } else { "Infinity" });
        } else {
            let usual = format!("{float:.15e}");
            let exact = if usual.parse() == Ok(float) { usual } else { format!("{float:.16e}") };
            format::write_with_c_exponent(self.out, &exact);
        }
    }

    fn string(&mut self, mut text: &str) {
        self.out.push('"');
        while let Some(position) = text.bytes().position(|byte| matches!(byte, b'"' | b'\\' | ..0x20)) {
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
