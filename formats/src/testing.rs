//! Loads text the way a loader would, for the crate's tests.

use std::io::Cursor;
use std::ops::Range;

use moulin_types::{ErrorCode, OptionValue, Options, Result, SqlType, TextFormats, Value};
use proptest::prelude::ProptestConfig;
use proptest::test_runner::RngSeed;

use crate::{Block, Decoded, Decoder, FileFormat, Limits, Shape, Splitter, Target};

#[derive(Debug, Default, PartialEq)]
pub struct Loaded {
    pub rows: Vec<Vec<Value>>,
    pub rejections: Vec<Rejection>,
}

/// A bad record, placed in its file. Lines count from 1.
#[derive(Debug, PartialEq)]
pub struct Rejection {
    pub record: u64,
    pub line: u64,
    pub character: u64,
    pub column: Option<usize>,
    pub bytes: Range<usize>,
    pub code: ErrorCode,
}

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// In NULL_IF, `;` separates the items.
pub fn try_format(pairs: &[(&str, &str)]) -> Result<FileFormat> {
    let text = |value: &str| OptionValue::Text(value.to_owned());
    let mut options = Options::default();
    for (key, value) in pairs {
        let list = || OptionValue::List(value.split(';').map(text).collect());
        options.insert(key, if *key == "NULL_IF" { list() } else { text(value) })?;
    }
    FileFormat::from_options(options)
}

pub fn format(pairs: &[(&str, &str)]) -> FileFormat {
    try_format(pairs).unwrap()
}

/// Nullable columns C1, C2 and so on.
pub fn targets(types: &[SqlType]) -> Vec<Target> {
    let target = |(sql_type, n): (&SqlType, usize)| Target {
        name: format!("C{n}"),
        sql_type: *sql_type,
        nullable: true,
    };
    types.iter().zip(1..).map(target).collect()
}

pub fn split(text: &[u8], format: &FileFormat, block_bytes: usize) -> Result<Splitter> {
    let limits = Limits { block_bytes, record_bytes_max: 1 << 20 };
    Splitter::open(Box::new(Cursor::new(text.to_owned())), "file", format, limits)
}

/// Decodes every block, and also returns the message of each rejection.
pub fn drain(
    mut splitter: Splitter,
    shape: &Shape,
    mut decode: impl FnMut(&Block) -> Result<Decoded>,
) -> Result<(Loaded, Vec<String>)> {
    let types: Vec<_> = match shape {
        Shape::Positional(targets) | Shape::ByName { targets, .. } | Shape::Members(targets) => {
            targets.iter().map(|t| t.sql_type).collect()
        }
        Shape::Raw { fields } => vec![SqlType::TEXT; fields.len()],
    };
    let (mut loaded, mut messages) = (Loaded::default(), Vec::new());
    let (mut records, mut line) = (0, 1 + splitter.header_lines());
    while let Some(block) = splitter.next_block()? {
        let decoded = decode(&block)?;
        let columns = decoded.batch.columns();
        columns.iter().for_each(|column| column.to_data().validate_full().unwrap());
        loaded.rows.extend((0..decoded.batch.num_rows()).map(|row| {
            types.iter().zip(columns).map(|(sql_type, column)| Value::at(*sql_type, column, row)).collect()
        }));
        for bad in decoded.bad() {
            let bad = bad?;
            let offset = bad.byte_offset as usize;
            messages.push(bad.error.to_string());
            loaded.rejections.push(Rejection {
                record: records + bad.record,
                line: line + bad.line,
                character: bad.character,
                column: bad.column,
                bytes: offset..offset + bad.raw.len(),
                code: bad.error.code(),
            });
        }
        (records, line) = (records + decoded.records, line + decoded.lines);
    }
    Ok((loaded, messages))
}

/// Each row as its values joined by `|`, then each rejection as `line:character code message`.
pub fn describe(splitter: Splitter, format: &FileFormat, shape: &Shape) -> Result<Vec<String>> {
    let mut decoder = Decoder::new(format, shape, TextFormats::standard())?;
    let (loaded, messages) = drain(splitter, shape, |block| decoder.decode(block))?;
    let show = |(column, value): (usize, &Value)| match (value, shape) {
        (Value::Null, _) => "NULL".to_owned(),
        (_, Shape::Positional(targets) | Shape::ByName { targets, .. } | Shape::Members(targets)) => {
            moulin_types::format::to_text(targets[column].sql_type, value, TextFormats::standard())
        }
        (_, Shape::Raw { .. }) => {
            moulin_types::format::to_text(SqlType::TEXT, value, TextFormats::standard())
        }
    };
    let rows = loaded.rows.iter().map(|row| row.iter().enumerate().map(show).collect::<Vec<_>>().join("|"));
    let rejections = loaded.rejections.iter().zip(messages).map(|(rejection, message)| {
        format!("{}:{} {} {message}", rejection.line, rejection.character, rejection.code.number())
    });
    Ok(rows.chain(rejections).collect())
}

/// As [`describe`], after checking that the outcome is the same at several block sizes.
pub fn load_as(text: impl AsRef<[u8]>, pairs: &[(&str, &str)], shape: &Shape) -> Result<Vec<String>> {
    let format = try_format(pairs)?;
    let at = |block_bytes| describe(split(text.as_ref(), &format, block_bytes)?, &format, shape);
    for block_bytes in [1, 7, 64] {
        assert_eq!(at(block_bytes), at(1 << 20), "in blocks of {block_bytes}");
    }
    at(1 << 20)
}

pub fn load(text: impl AsRef<[u8]>, pairs: &[(&str, &str)], types: &[SqlType]) -> Vec<String> {
    load_as(text, pairs, &Shape::Positional(targets(types))).unwrap()
}
