//! What each fuzz target checks. An input's first bytes choose the options, and the rest is the file or value.

use std::io::Cursor;

use moulin_formats::{Decoded, Decoder, FileFormat, Limits, Shape, Splitter, Target};
use moulin_types::variant::{JsonStyle, to_json};
use moulin_types::{
    ColumnBuilder, ErrorCode, FormatModel, OptionValue, Options, Result, SqlType, TextFormats, Value, format,
    json,
};

type Choices = [(&'static str, &'static [&'static str])];

const FLAG: &[&str] = &["FALSE", "TRUE"];
const TYPES: [SqlType; 14] = [
    SqlType::TEXT,
    SqlType::Varchar { length: 3 },
    SqlType::INTEGER,
    SqlType::Number { precision: 9, scale: 2 },
    SqlType::Float,
    SqlType::Boolean,
    SqlType::BYTES,
    SqlType::Date,
    SqlType::TIME,
    SqlType::TIMESTAMP_NTZ,
    SqlType::TIMESTAMP_LTZ,
    SqlType::TIMESTAMP_TZ,
    SqlType::Variant,
    SqlType::Array,
];

pub fn csv(input: &[u8]) {
    const CHOICES: &Choices = &[
        ("FIELD_DELIMITER", &[",", ",", "\t", " ", "||", "é"]),
        ("RECORD_DELIMITER", &["\n", "\n", "\r\n", "\r", "~~"]),
        ("FIELD_OPTIONALLY_ENCLOSED_BY", &["\"", "NONE"]),
        ("ESCAPE", &["NONE", "\\", "\""]),
        ("ESCAPE_UNENCLOSED_FIELD", &["\\", "NONE"]),
        ("ENCODING", &["UTF8", "UTF8", "UTF8", "UTF16", "SHIFTJIS"]),
        ("SKIP_HEADER", &["0", "0", "1"]),
        ("PARSE_HEADER", FLAG),
        ("TRIM_SPACE", FLAG),
        ("MULTI_LINE", FLAG),
        ("SKIP_BLANK_LINES", FLAG),
        ("EMPTY_FIELD_AS_NULL", FLAG),
        ("ERROR_ON_COLUMN_COUNT_MISMATCH", FLAG),
        ("REPLACE_INVALID_CHARACTERS", FLAG),
    ];
    check_file("CSV", CHOICES, input);
}

pub fn json(input: &[u8]) {
    const CHOICES: &Choices = &[
        ("STRIP_OUTER_ARRAY", FLAG),
        ("STRIP_NULL_VALUES", FLAG),
        ("ALLOW_DUPLICATE", FLAG),
        ("ENABLE_OCTAL", FLAG),
        ("MULTI_LINE", FLAG),
        ("TRIM_SPACE", FLAG),
        ("REPLACE_INVALID_CHARACTERS", FLAG),
    ];
    check_file("JSON", CHOICES, input);
}

pub fn xml(input: &[u8]) {
    const CHOICES: &Choices = &[
        ("STRIP_OUTER_ELEMENT", FLAG),
        ("PRESERVE_SPACE", FLAG),
        ("DISABLE_AUTO_CONVERT", FLAG),
        ("REPLACE_INVALID_CHARACTERS", FLAG),
    ];
    check_file("XML", CHOICES, input);
}

/// Parquet, Avro or ORC, as the file's signature says. Start it on real files, each after eight bytes of choices.
pub fn columnar(input: &[u8]) {
    const CHOICES: &Choices = &[("TRIM_SPACE", FLAG), ("REPLACE_INVALID_CHARACTERS", FLAG)];
    match input.get(8..10) {
        Some(b"OR") => check_file("ORC", CHOICES, input),
        Some(b"Ob") => check_file("AVRO", CHOICES, input),
        _ => check_file("PARQUET", CHOICES, input),
    }
}

/// Text is refused or gives a value that prints; numbers and JSON then read back the same. Text before a `|`
/// is the format of dates and times.
pub fn values(input: &[u8]) {
    let Some((&choice, text)) = input.split_first() else { return };
    let sql_type = TYPES[usize::from(choice) % TYPES.len()];
    let bar = text.iter().position(|byte| *byte == b'|');
    let model = bar.and_then(|bar| FormatModel::parse(str::from_utf8(&text[..bar]).ok()?).ok());
    let formats = TextFormats {
        time_zone: TextFormats::time_zone_named("America/St_Johns").expect("the zone is known"),
        date_input: model.clone(),
        time_input: model.clone(),
        timestamp_input: model,
        ..TextFormats::default()
    };
    let read = |text: &[u8]| {
        let mut builder = ColumnBuilder::new(sql_type, &formats, 1);
        builder.append_text(text).ok().map(|()| Value::at(sql_type, &builder.finish(), 0))
    };
    let Some(value) = read(&text[bar.map_or(0, |bar| bar + 1)..]) else { return };
    let printed = format::to_text(sql_type, &value, &formats);
    match &value {
        Value::Number(_) => assert_eq!(read(printed.as_bytes()), Some(value)),
        Value::Variant(variant) if sql_type == SqlType::Variant => {
            let print = |variant| to_json(variant, JsonStyle::Compact, &formats);
            let printed = print(variant.as_variant());
            let again = json::parse(&printed).expect("printed JSON parses").expect("it is a value");
            assert_eq!(print(again.as_variant()), printed);
        }
        _ => {}
    }
}

/// The outcome does not depend on the block size, and saved rejects are rejected again.
fn check_file(type_name: &str, choices: &Choices, input: &[u8]) {
    let Some((&[a, b, c, d, block_bytes, kind, first, second], file)) = input.split_first_chunk() else {
        return;
    };
    let mut dice = u32::from_le_bytes([a, b, c, d]) as usize;
    let mut options = Options::default();
    let chosen = choices.iter().map(|(key, values)| {
        let value = values[dice % values.len()];
        dice /= values.len();
        (*key, value)
    });
    for (key, value) in
        chosen.chain([("TYPE", type_name)]).chain((type_name != "ORC").then_some(("COMPRESSION", "NONE")))
    {
        options.insert(key, OptionValue::Text(value.to_owned())).expect("each option is given once");
    }
    let Ok(format) = FileFormat::from_options(options) else { return };

    let target = |name: &str, choice: u8| Target {
        name: name.to_owned(),
        sql_type: TYPES[usize::from(choice) % TYPES.len()],
        nullable: choice < 200,
    };
    let mut targets = vec![target("A", first), target("B", second)];
    targets.truncate(1 + usize::from(kind % 4 > 0));
    let shape = match kind % 4 {
        0 | 1 => Shape::Positional(targets.clone()),
        _ => Shape::ByName { targets: targets.clone(), case_sensitive: false },
    };
    let Ok(mut decoder) = Decoder::new(&format, &shape, TextFormats::standard()) else { return };
    let mut load = |block_bytes| load(file, &format, block_bytes, &targets, &mut decoder);
    match (load(1 << 20), load(usize::from(block_bytes))) {
        (Ok(whole), Ok(cut)) => assert_eq!(whole, cut),
        // Only a file's first block is searched for a header below a title.
        (Err(error), _) | (_, Err(error)) => assert_ne!(error.code(), ErrorCode::Internal, "{error}"),
    }
}

/// The rows as text, and the bad records.
fn load(
    file: &[u8],
    format: &FileFormat,
    block_bytes: usize,
    targets: &[Target],
    decoder: &mut Decoder,
) -> Result<(Vec<String>, Vec<String>)> {
    let limits = Limits { block_bytes, record_bytes_max: 1 << 20 };
    let mut splitter = Splitter::open(Box::new(Cursor::new(file.to_owned())), "", format, limits)?;
    let (mut cells, mut errors, mut lines) = (Vec::new(), Vec::new(), 0);
    while let Some(block) = splitter.next_block()? {
        let decoded = decoder.decode(&block)?;
        cells.extend(texts(&decoded, targets));
        let bad = decoded.bad().collect::<Result<Vec<_>>>()?;
        errors.extend(bad.iter().map(|bad| {
            format!("{} {} {} {:?}", lines + bad.line, bad.character, bad.byte_offset, bad.error.code())
        }));
        let saved: Vec<&[u8]> = bad.iter().map(|bad| &*bad.raw).collect();
        let replayed = decoder.decode_saved(decoded.header(), &saved)?;
        assert_eq!((replayed.records as usize, replayed.bad().count()), (saved.len(), saved.len()));
        lines += decoded.lines;
    }
    Ok((cells, errors))
}

fn texts(decoded: &Decoded, targets: &[Target]) -> Vec<String> {
    let columns = decoded.batch.columns();
    columns.iter().for_each(|column| column.to_data().validate_full().expect("the array is valid"));
    let rows = (0..decoded.batch.num_rows()).flat_map(|row| {
        targets.iter().zip(columns).map(move |(Target { sql_type, .. }, column)| {
            format::to_text(*sql_type, &Value::at(*sql_type, column, row), TextFormats::standard())
        })
    });
    rows.collect()
}
