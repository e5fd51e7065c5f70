//! Every way of reading delimited text gives the rows, errors and positions of the reference.

use moulin_types::{SqlType, TextFormats, TimestampKind, Value};
use proptest::prelude::*;
use proptest::sample::select;

use super::index::Level;
use super::{CsvDecoder, reference};
use crate::file_format::Syntax;
use crate::testing::{Loaded, drain, format, seeded, split, targets, try_format};
use crate::{FileFormat, Shape, Target};

type Pairs = Vec<(&'static str, &'static str)>;

/// Each option with its values, the usual ones repeated.
const CHOICES: [(&str, &[&str]); 12] = [
    ("FIELD_DELIMITER", &[",", ",", ",", ",", "\t", " ", "||", "|~", "¢", "NONE"]),
    ("RECORD_DELIMITER", &["\n", "\n", "\n", "\n", "\n", "\r\n", "\r", "~", "~~", "~|", "NONE"]),
    ("FIELD_OPTIONALLY_ENCLOSED_BY", &["\"", "\"", "\"", "NONE"]),
    ("ESCAPE", &["NONE", "NONE", "\\", "\"", "^"]),
    ("ESCAPE_UNENCLOSED_FIELD", &["\\", "\\", "\\", "NONE", "^", "\""]),
    ("TRIM_SPACE", &["false", "false", "true"]),
    ("MULTI_LINE", &["true", "true", "true", "false"]),
    ("SKIP_BLANK_LINES", &["false", "true"]),
    ("NULL_IF", &["\\N", "\\N;", "1;a\"b;2024-02-29"]),
    ("EMPTY_FIELD_AS_NULL", &["true", "false"]),
    ("ERROR_ON_COLUMN_COUNT_MISMATCH", &["true", "false"]),
    ("REPLACE_INVALID_CHARACTERS", &["false", "true"]),
];

/// Each type with texts that suit it.
const COLUMNS: [(SqlType, &[&str]); 10] = [
    (
        SqlType::TEXT,
        &[
            "a",
            "twelve bytes",
            "thirteen_byte",
            "é",
            "a_text_that_runs_past_one_whole_vector_of_sixty_four_bytes_and_then_some",
        ],
    ),
    (SqlType::TEXT, &["b", "1", "x"]),
    (SqlType::Varchar { length: 3 }, &["abc", "ééé", "abcd"]),
    (
        SqlType::INTEGER,
        &["1", "-20", "12345678", "123456789", "1.5", "123456789012345678", "98765432109876543210"],
    ),
    (
        SqlType::Number { precision: 9, scale: 2 },
        &["0.05", "-3.1", "7", "1234567.89", "12345678.9", "1.005", "1e2"],
    ),
    (SqlType::Float, &["1.5", "-1e300", "inf", "1"]),
    (SqlType::Date, &["2024-02-29", "1899-12-31", "2023-02-29", "02/03/2024"]),
    (
        SqlType::TIMESTAMP_NTZ,
        &["2024-02-29T01:02:03", "1960-01-01T01:02:03.25Z", "2024-02-29T01:02:03.123456789"],
    ),
    (
        SqlType::Timestamp { kind: TimestampKind::Ltz, scale: 1 },
        &["1960-01-01T01:02:03.25", "2024-02-29T01:02:03+02:00"],
    ),
    (SqlType::Boolean, &["true", "0", "maybe"]),
];

const NOISE: [&[u8]; 16] = [
    b"\"", b"\"", b"\"\"", b"\\", b"\\N", b"^", b" ", b"\r", b"\n", b"\r\n", b",", b"|", b"~", b"\xFF",
    b"\xC2", b"a",
];

fn any_options() -> impl Strategy<Value = Pairs> {
    let pairs = CHOICES.map(|(key, values)| select(values).prop_map(move |value| (key, value)));
    pairs.prop_map(Vec::from).prop_filter("the options conflict", |pairs| try_format(pairs).is_ok())
}

/// Writes records that suit the options, spoiling about `noise` fields in 256. `dice` makes every choice.
fn write_file(pairs: &Pairs, columns: &[usize], noise: u8, dice: &[[u8; 4]]) -> Vec<u8> {
    let option = |index: usize| if pairs[index].1 == "NONE" { "" } else { pairs[index].1 }.as_bytes();
    let (field_delimiter, record_delimiter, quote) = (option(0), option(1), option(2));
    let mut text = Vec::new();
    for (&[value, style, spoil, how], place) in dice.iter().zip((0..columns.len()).cycle()) {
        let (sql_type, values) = COLUMNS[columns[place]];
        let value = values[usize::from(value) % values.len()].as_bytes();
        let mut field = match style % 16 {
            0 => Vec::new(),
            1..=4 => [quote, value, quote].concat(),
            5 if sql_type == SqlType::TEXT => {
                [quote, value, record_delimiter, field_delimiter, quote].concat()
            }
            6 if sql_type == SqlType::TEXT => [quote, b"a", quote, quote, value, quote].concat(),
            _ => value.to_owned(),
        };
        field.extend(match (place + 1 == columns.len(), record_delimiter) {
            (true, b"\n") if style > 200 => b"\r\n",
            (true, _) => record_delimiter,
            (false, _) => field_delimiter,
        });
        if spoil < noise {
            let at =
                [0, field.len().saturating_sub(1), field.len() / 2, field.len()][usize::from(how / 16 % 4)];
            let removed = usize::from(how > 224 && at < field.len());
            field.splice(at..at + removed, NOISE[usize::from(how % 16)].iter().copied());
        }
        text.extend(field);
    }
    text
}

fn load(text: &[u8], format: &FileFormat, shape: &Shape, level: Option<Level>, block_bytes: usize) -> Loaded {
    let Syntax::Csv(options) = &format.syntax else { unreachable!() };
    let mut decoder = CsvDecoder::with_level(options, shape, TextFormats::standard(), level).unwrap();
    drain(split(text, format, block_bytes).unwrap(), shape, |block| decoder.decode(block)).unwrap().0
}

/// Checks each level on the whole text, and the levels in turn at each of `block_sizes`.
fn check(text: &[u8], pairs: &Pairs, targets: Vec<Target>, block_sizes: impl Iterator<Item = usize>) {
    let format = format(pairs);
    let Syntax::Csv(options) = &format.syntax else { unreachable!() };
    let expected = reference::load(options, &targets, text);
    let shape = Shape::Positional(targets);
    let levels: Vec<_> = Level::available().into_iter().map(Some).chain([None]).collect();
    let whole = levels.iter().map(|level| (level, 1 << 20));
    for (level, block_bytes) in whole.chain(levels.iter().cycle().zip(block_sizes)) {
        let loaded = load(text, &format, &shape, *level, block_bytes);
        assert_eq!(loaded, expected, "{level:?} in blocks of {block_bytes}: {}", text.escape_ascii());
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn typed_records_match_the_reference(
        pairs in any_options(),
        columns in prop::collection::vec(0..COLUMNS.len(), 1..5),
        required in 0..8_usize,
        noise in select(&[0_u8, 4, 30, 120][..]),
        dice in prop::collection::vec(any::<[u8; 4]>(), 0..120),
    ) {
        let mut targets = targets(&columns.iter().map(|column| COLUMNS[*column].0).collect::<Vec<_>>());
        targets.iter_mut().skip(required).take(1).for_each(|target| target.nullable = false);
        check(&write_file(&pairs, &columns, noise, &dice), &pairs, targets, [1, 33, 64, 101, 300].into_iter());
    }

    #[test]
    fn any_text_matches_the_reference_at_every_block_size(
        pairs in any_options(),
        width in 1..4_usize,
        pieces in prop::collection::vec(select(&NOISE[..]), 0..70),
    ) {
        let text = pieces.concat();
        check(&text, &pairs, targets(&vec![SqlType::TEXT; width]), 1..=text.len());
    }

    #[test]
    fn rfc_4180_text_reads_as_the_csv_crate_reads_it(
        rows in prop::collection::vec(prop::array::uniform3("[a-cé,\" \\\\\r\n]{0,20}"), 0..20),
        style in select(&[csv::QuoteStyle::Necessary, csv::QuoteStyle::Always][..]),
        terminator in select(&[csv::Terminator::CRLF, csv::Terminator::Any(b'\n')][..]),
        block_bytes in 1..400_usize,
    ) {
        let mut writer = csv::WriterBuilder::new().quote_style(style).terminator(terminator).from_writer(Vec::new());
        rows.iter().for_each(|row| writer.write_record(row).unwrap());
        let text = writer.into_inner().unwrap();
        let records = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_slice()).into_records();
        let rows = records.map(|record| record.unwrap().iter().map(Value::from).collect()).collect();
        let expected = Loaded { rows, rejections: Vec::new() };
        let format = format(&[
            ("FIELD_OPTIONALLY_ENCLOSED_BY", "\""),
            ("ESCAPE_UNENCLOSED_FIELD", "NONE"),
            ("EMPTY_FIELD_AS_NULL", "false"),
        ]);
        let shape = Shape::Positional(targets(&[SqlType::TEXT; 3]));
        for level in Level::available() {
            prop_assert_eq!(&load(&text, &format, &shape, Some(level), block_bytes), &expected);
        }
    }
}
