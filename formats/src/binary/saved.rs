//! A rejected record as JSON, and back.
//!
//! Replaying must give what loading the file would have given. So a value of a type that JSON lacks is
//! labelled, as in `{"$DATE": "2024-02-29"}`, and text that is not UTF-8 keeps its bytes.

use std::sync::LazyLock;

use moulin_types::cast::{CastMode, cast_value};
use moulin_types::variant::{JsonStyle, Variant, VariantValue, VariantWriter, to_json};
use moulin_types::{Error, FormatModel, Result, SqlType, TextFormats, Value, format, json};

use super::scribe::{BadText, Scribe, Style};
use super::values::Values;

/// The characters from here on stand for bytes in [`BadText::Escape`].
const ESCAPES: u32 = 0x10_FF00;

const LABELS: [(&str, SqlType); 6] = [
    ("$BINARY", SqlType::Binary { length: SqlType::BINARY_LENGTH_MAX }),
    ("$DATE", SqlType::Date),
    ("$TIME", SqlType::TIME),
    ("$TIMESTAMP_LTZ", SqlType::TIMESTAMP_LTZ),
    ("$TIMESTAMP_NTZ", SqlType::TIMESTAMP_NTZ),
    ("$TIMESTAMP_TZ", SqlType::TIMESTAMP_TZ),
];

/// Output formats that lose nothing, and that AUTO reads back.
pub(super) static EXACT: LazyLock<TextFormats> = LazyLock::new(|| {
    let model = |text| FormatModel::parse(text).expect("these formats are valid");
    let zoned = model("YYYY-MM-DD HH24:MI:SS.FF9 TZH:TZM");
    TextFormats {
        time_output: model("HH24:MI:SS.FF9"),
        timestamp_ntz_output: model("YYYY-MM-DD HH24:MI:SS.FF9"),
        timestamp_ltz_output: zoned.clone(),
        timestamp_tz_output: zoned,
        ..TextFormats::default()
    }
});

/// Keeps its buffers from one record to the next.
#[derive(Default)]
pub(super) struct Saver {
    plain: VariantWriter,
    labelled: VariantWriter,
}

impl Saver {
    pub fn save(&mut self, records: &Values, row: usize, style: Style) -> Result<Vec<u8>> {
        let style = Style { bad_text: BadText::Escape, ..style };
        let plain = self.plain.build(|writer| Scribe::new(writer, style).row(records, row))?;
        let labelled = self.labelled.build(|writer| {
            plain.into_iter().for_each(|record| rewrite(record, writer, add_label));
            Ok::<_, Error>(())
        })?;
        Ok(unescape(labelled.map(|record| to_json(record, JsonStyle::Compact, &EXACT)).unwrap_or_default()))
    }
}

pub(super) fn restore(saved: &[u8], style: Style, writer: &mut VariantWriter) -> Result<()> {
    let record = json::parse(&style.text(saved)?).map_err(|fault| fault.error())?;
    rewrite(record.ok_or_else(|| json::JsonFault::Incomplete.error())?.as_variant(), writer, remove_label);
    Ok(())
}

/// Copies a value, apart from the parts that `replace` writes itself.
fn rewrite(
    variant: Variant,
    writer: &mut VariantWriter,
    replace: fn(Variant, &mut VariantWriter) -> Option<()>,
) {
    if replace(variant, writer).is_some() {
        return;
    }
    if let Some(object) = variant.as_object() {
        let open = writer.open();
        for (key, member) in object.iter() {
            writer.key(key);
            rewrite(member, writer, replace);
        }
        writer.close_object(open);
    } else if let Some(array) = variant.as_array() {
        let open = writer.open();
        for element in array.iter() {
            writer.element();
            rewrite(element, writer, replace);
        }
        writer.close_array(open);
    } else {
        writer.variant(variant);
    }
}

fn add_label(variant: Variant, writer: &mut VariantWriter) -> Option<()> {
    let VariantValue::Scalar(scalar) = variant.get() else { return None };
    let (label, _) = LABELS.iter().find(|(label, _)| &label[1..] == scalar.sql_type.logical_name())?;
    let open = writer.open();
    writer.key(label);
    writer.text(&format::to_text(scalar.sql_type, &scalar.value, &EXACT));
    writer.close_object(open);
    Some(())
}

fn remove_label(variant: Variant, writer: &mut VariantWriter) -> Option<()> {
    let (key, member) = variant.as_object().filter(|object| object.iter().len() == 1)?.iter().next()?;
    let (_, sql_type) = LABELS.into_iter().find(|(label, _)| *label == key)?;
    let VariantValue::Text(text) = member.get() else { return None };
    let value = cast_value(&Value::from(text), SqlType::TEXT, sql_type, &EXACT, CastMode::Strict).ok()?;
    writer.value(sql_type, &value);
    Some(())
}

pub(super) fn escape(bytes: &[u8]) -> String {
    let escaped = |byte: &u8| char::from_u32(ESCAPES + u32::from(*byte));
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match u32::from(character) {
                ..ESCAPES => text.push(character),
                _ => text.extend(character.to_string().as_bytes().iter().filter_map(escaped)),
            }
        }
        text.extend(chunk.invalid().iter().filter_map(escaped));
    }
    text
}

fn unescape(text: String) -> Vec<u8> {
    if text.is_ascii() {
        return text.into_bytes();
    }
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match u32::from(character).checked_sub(ESCAPES) {
            Some(byte) => bytes.push(byte as u8),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    bytes
}
