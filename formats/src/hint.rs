//! Likely mistakes in a file format, which any text format can suffer, and the options that mend them.

use std::sync::LazyLock;

use moulin_types::{
    BinaryFormat, ColumnBuilder, Error, ErrorCode, FormatModel, Result, SqlType, TextFormats, ValueFault,
    parse,
};

/// How much of a file's start [`check_start`] wants.
pub(crate) const START_BYTES: usize = 16;

const DATE_FORMATS: [&str; 14] = [
    "YYYYMMDD",
    "YYYYMMDDHH24MISS",
    "DD/MM/YY",
    "MM/DD/YY",
    "DD.MM.YY",
    "DD-MON-YY",
    "DD/MM/YYYY",
    "DD.MM.YYYY",
    "DD-MM-YYYY",
    "MM-DD-YYYY",
    "YYYY.MM.DD",
    "MON DD, YYYY",
    "DD MON YYYY",
    "MON DD YYYY",
];
const CLOCK_FORMATS: [&str; 6] =
    ["", " HH24:MI", " HH24:MI:SS", " HH24:MI:SS.FF", " HH12:MI AM", " HH12:MI:SS AM"];
const WORDS_FOR_NULL: [&str; 10] = ["", "null", "\\N", "na", "n/a", "#n/a", "nan", "none", "nil", "-"];

/// Each of the usual date formats with each clock, by how many colons they have.
static USUAL_DATES: LazyLock<[Vec<TextFormats>; 3]> = LazyLock::new(|| {
    let mut by_colons: [Vec<_>; 3] = Default::default();
    for text in DATE_FORMATS.iter().flat_map(|date| CLOCK_FORMATS.map(|clock| format!("{date}{clock}"))) {
        let date_input = Some(FormatModel::parse(&text).expect("the formats are valid"));
        by_colons[text.matches(':').count()].push(TextFormats { date_input, ..TextFormats::default() });
    }
    by_colons
});

/// The error, followed by a sentence on how to mend it.
pub(crate) fn hinted(error: Error, hint: Option<String>) -> Error {
    let Some(hint) = hint else { return error };
    Error::new(error.code(), format!("{error}. {hint}"))
}

/// For a record of a format that has no ENCODING.
pub(crate) fn invalid_utf8(record: &[u8]) -> Error {
    let hint = "Save the file as UTF-8, or set REPLACE_INVALID_CHARACTERS = TRUE";
    hinted(ValueFault::InvalidUtf8.error(SqlType::Variant, record), Some(hint.to_owned()))
}

/// Refuses a file whose first bytes, after decompression and transcoding, show that it is not text.
pub(crate) fn check_start(start: &[u8], type_name: &str) -> Result<()> {
    let is_wide = |at: usize| {
        let units = start.as_chunks::<2>().0;
        units.len() >= 4 && units.iter().take(8).all(|unit| unit[at] != 0 && unit[1 - at] == 0)
    };
    let advice = match start {
        [b'P', b'K', 3, 4, ..] => "a ZIP archive or a spreadsheet: unpack it, or save it as CSV",
        [0xD0, 0xCF, 0x11, 0xE0, ..] => "an Excel workbook: save it as CSV",
        [0xFD, b'7', b'z', b'X', b'Z', ..] | [b'7', b'z', 0xBC, 0xAF, ..] | [4, 0x22, 0x4D, 0x18, ..] => {
            "compressed with xz, 7-Zip or LZ4: use gzip, bzip2, Zstandard, Brotli or deflate"
        }
        [0x1F, 0x8B, 8, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..] | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
            "compressed: set COMPRESSION = AUTO, and compress it only once"
        }
        _ if is_wide(0) => "in UTF-16: set ENCODING = 'UTF16LE' for CSV, or save it as UTF-8",
        _ if is_wide(1) => "in UTF-16: set ENCODING = 'UTF16BE' for CSV, or save it as UTF-8",
        _ => return Ok(()),
    };
    Err(Error::new(ErrorCode::BadFile, format!("The file cannot be read as {type_name}. It is {advice}")))
}

/// Names the type of a record that was read as another.
pub(crate) fn for_other_type(record: &[u8], read_as: &str) -> Option<String> {
    let (name, options) = match record.trim_ascii() {
        [b'{'] | [b'{', b'"', ..] | [b'{', b' ', b'"', ..] => ("JSON", ""),
        [b'['] | [b'[', b'{', ..] => ("JSON", " STRIP_OUTER_ARRAY = TRUE"),
        [b'<', first, .., b'>'] if first.is_ascii_alphabetic() || *first == b'?' => ("XML", ""),
        [b'{' | b'[' | b'<', ..] => return None,
        text if text.iter().any(|byte| b",;\t|".contains(byte)) => ("CSV", ""),
        _ => return None,
    };
    (name != read_as).then(|| format!("The record looks like {name}: set TYPE = {name}{options}"))
}

/// What would make a column take a text that it refused.
pub(crate) fn for_value(
    fault: ValueFault,
    sql_type: SqlType,
    text: &[u8],
    formats: &TextFormats,
) -> Option<String> {
    if !matches!(fault, ValueFault::NotRecognized | ValueFault::Json(_)) {
        return None;
    }
    let text = str::from_utf8(text).ok().filter(|text| text.len() <= 100)?;
    if WORDS_FOR_NULL.iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Some(format!("If it stands for NULL, add '{}' to NULL_IF", text.replace('\\', r"\\")));
    }
    let reads = |formats: TextFormats| ColumnBuilder::new(sql_type, &formats, 1).append_str(text).is_ok();
    match sql_type {
        SqlType::Number { .. } | SqlType::Float => {
            let is_grouping =
                |character: char| matches!(character, ',' | '.' | '\'') || character.is_whitespace();
            let digits = text.replace(is_grouping, "");
            (text.contains(|character| character != '.' && is_grouping(character))
                && parse::float(digits.as_bytes()).is_ok())
            .then(|| {
                "A number takes a decimal point and no thousands separator; rewrite it with REPLACE in a transform"
                    .to_owned()
            })
        }
        SqlType::Date | SqlType::Timestamp { .. }
            if text.parse().is_ok_and(|days: f64| (1.0..100_000.0).contains(&days)) =>
        {
            Some("If it is a spreadsheet's number for a day, save the column as dates".to_owned())
        }
        SqlType::Date | SqlType::Timestamp { .. } if text.bytes().any(|byte| byte.is_ascii_digit()) => {
            let reads = |formats: &TextFormats| parse::date(text.as_bytes(), formats).is_ok();
            let usual = USUAL_DATES.get(text.matches(':').count()).into_iter().flatten();
            let fitting =
                usual.filter(|formats| reads(formats)).filter_map(|formats| formats.date_input.as_ref());
            let mut names: Vec<_> = fitting.map(|model| format!("'{}'", model.as_str())).collect();
            // A short year also reads as a long one, of the first century.
            if names.iter().any(|name| !name.contains("YYYY")) {
                names.retain(|name| !name.contains("YYYY"));
            }
            if text.contains(|character: char| !character.is_ascii_digit()) && reads(TextFormats::standard())
            {
                names = vec!["AUTO".to_owned()];
            }
            let option = if sql_type == SqlType::Date { "DATE_FORMAT" } else { "TIMESTAMP_FORMAT" };
            (!names.is_empty()).then(|| format!("It can be read with {option} = {}", names.join(" or ")))
        }
        SqlType::Binary { .. } => [BinaryFormat::Hex, BinaryFormat::Base64, BinaryFormat::Utf8]
            .into_iter()
            .find(|&binary_input| reads(TextFormats { binary_input, ..formats.clone() }))
            .map(|format| format!("It can be read with BINARY_FORMAT = {}", format.name())),
        _ => None,
    }
}
