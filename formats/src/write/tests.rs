use std::io::Read;

use moulin_types::{Rows, SqlType, Timestamp, TimestampKind, Value};
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::testing::{drain, format, seeded, split, targets};
use crate::{Decoder, Shape};

const QUOTED: (&str, &str) = ("FIELD_OPTIONALLY_ENCLOSED_BY", "\"");
const PLAIN: (&str, &str) = ("COMPRESSION", "NONE");
const TYPES: [SqlType; 12] = [
    SqlType::TEXT,
    SqlType::TEXT,
    SqlType::Number { precision: 38, scale: 3 },
    SqlType::Float,
    SqlType::Boolean,
    SqlType::BYTES,
    SqlType::Date,
    SqlType::TIME,
    SqlType::TIMESTAMP_NTZ,
    SqlType::TIMESTAMP_LTZ,
    SqlType::TIMESTAMP_TZ,
    SqlType::Variant,
];

/// Each row is a part of its own.
fn unload(format: &FileFormat, types: &[SqlType], rows: &[Vec<Value>], header: bool) -> Result<Vec<u8>> {
    let columns: Vec<_> = types.iter().map(|sql_type| ("a,b", *sql_type)).collect();
    let Rows { columns, batch } = Rows::new(&columns, rows.iter().cloned())?;
    let encoder = Encoder::new(format, &columns, &batch.schema(), header, TextFormats::standard())?;
    let (mut file, mut bytes) = (encoder.start_file()?, Vec::new());
    for row in 0..rows.len() {
        bytes.extend(file.append(encoder.encode(&[batch.slice(row, 1)])?)?);
    }
    bytes.extend(file.finish()?);
    Ok(bytes)
}

fn load(format: &FileFormat, types: &[SqlType], file: &[u8]) -> Vec<Vec<Value>> {
    let shape = Shape::Positional(targets(types));
    let mut decoder = Decoder::new(format, &shape, TextFormats::standard()).unwrap();
    let (loaded, messages) =
        drain(split(file, format, 100).unwrap(), &shape, |block| decoder.decode(block)).unwrap();
    assert_eq!(messages, [""; 0], "{}", file.escape_ascii());
    loaded.rows
}

fn text_of(options: &[(&str, &str)], values: &[Value]) -> Result<String> {
    let format = format(&[options, &[PLAIN]].concat());
    let file = unload(&format, &vec![SqlType::TEXT; values.len()], &[values.to_vec()], false)?;
    Ok(String::from_utf8(file).unwrap())
}

fn any_value(sql_type: SqlType) -> BoxedStrategy<Value> {
    const TEXT: &str = r#"([a,"'\\|~^é \t\r\n]|\\N|\r\n){0,4}"#;
    let nanos = |seconds: std::ops::Range<i64>| {
        (seconds, select(&[0_i128, 120_000_000, 123_456_000, 1][..]))
            .prop_map(|(seconds, nanos)| i128::from(seconds) * 1_000_000_000 + nanos)
    };
    let value = match sql_type {
        SqlType::Varchar { .. } => TEXT.prop_map(Value::Text).boxed(),
        SqlType::Number { .. } => prop_oneof![-2000..2000_i128, 1 - 10_i128.pow(38)..10_i128.pow(38)]
            .prop_map(Value::Number)
            .boxed(),
        SqlType::Float => (prop::num::f64::NORMAL | prop::num::f64::INFINITE).prop_map(Value::Float).boxed(),
        SqlType::Boolean => any::<bool>().prop_map(Value::Boolean).boxed(),
        SqlType::Binary { .. } => prop::collection::vec(any::<u8>(), 1..4).prop_map(Value::Binary).boxed(),
        SqlType::Date => (-719_162..2_932_897).prop_map(Value::Date).boxed(),
        SqlType::Time { .. } => nanos(0..86_400).prop_map(|nanos| Value::Time(nanos as i64)).boxed(),
        SqlType::Timestamp { kind, .. } => (nanos(-62_000_000_000..253_000_000_000), -720..720_i16)
            .prop_map(move |(nanos, offset)| {
                Value::Timestamp(Timestamp {
                    nanos,
                    offset_minutes: if kind == TimestampKind::Tz { offset } else { 0 },
                })
            })
            .boxed(),
        _ => (TEXT, 0..3_usize)
            .prop_map(|(text, form)| {
                let text = serde_json::to_string(&text).unwrap();
                let json = [format!(r#"{{"a":[1.5,2e-3,{text}],"b":null}}"#), text, "null".to_owned()];
                Value::Variant(moulin_types::json::parse(&json[form]).unwrap().unwrap())
            })
            .boxed(),
    };
    prop_oneof![1 => Just(Value::Null), 5 => value].boxed()
}

fn any_table() -> impl Strategy<Value = (Vec<SqlType>, Vec<Vec<Value>>)> {
    prop::collection::vec(select(&TYPES[..]), 1..5).prop_flat_map(|types| {
        let row: Vec<_> = types.iter().copied().map(any_value).collect();
        (Just(types), prop::collection::vec(row, 1..6))
    })
}

#[test]
fn text_is_escaped_or_enclosed_as_the_format_says() {
    let values = ["a,b".into(), "c\\d\ne".into(), "A \"B\"".into(), Value::Null];
    assert_eq!(text_of(&[], &values).unwrap(), "a\\,b,c\\\\d\\\ne,A \"B\",\\N\n");
    assert_eq!(
        text_of(&[QUOTED, ("NULL_IF", "nil;x")], &values).unwrap(),
        "\"a,b\",\"c\\d\ne\",\"A \"\"B\"\"\",nil\n"
    );
    assert_eq!(text_of(&[("ESCAPE", "^")], &values[..1]).unwrap(), "a^,b\n");
    assert_eq!(text_of(&[("EMPTY_FIELD_AS_NULL", "false")], &["".into(), "x".into()]).unwrap(), ",x\n");
}

#[test]
fn a_row_that_a_load_would_skip_is_refused() {
    let options = [("SKIP_BLANK_LINES", "true"), ("EMPTY_FIELD_AS_NULL", "false")];
    assert!(text_of(&options, &["".into()]).unwrap_err().message().contains("SKIP_BLANK_LINES"));
    assert_eq!(text_of(&options, &["".into(), "".into()]).unwrap(), ",\n");
}

#[test]
fn text_that_would_not_load_back_is_refused() {
    for (options, value) in
        [(&[][..], ""), (&[("ESCAPE_UNENCLOSED_FIELD", "NONE")], "a,b"), (&[("FIELD_DELIMITER", "||")], "a|")]
    {
        let error = text_of(options, &[value.into(), "x".into()]).unwrap_err();
        assert!(error.message().contains("FIELD_OPTIONALLY_ENCLOSED_BY"), "{error}");
    }
}

#[test]
fn fractions_of_a_second_are_kept_unless_a_format_is_named() {
    let rows = [0, 120_000_000, 123_456_000, 1]
        .map(|nanos| vec![Value::Time(nanos), Value::Timestamp(Timestamp::from_nanos(nanos.into()))]);
    let text =
        |options| unload(&format(options), &[SqlType::TIME, SqlType::TIMESTAMP_NTZ], &rows, false).unwrap();
    assert_eq!(
        text(&[PLAIN]),
        b"00:00:00,1970-01-01 00:00:00.000\n00:00:00.120,1970-01-01 00:00:00.120\n\
          00:00:00.123456,1970-01-01 00:00:00.123456\n00:00:00.000000001,1970-01-01 00:00:00.000000001\n"
    );
    assert_eq!(text(&[PLAIN, ("TIME_FORMAT", "SS"), ("TIMESTAMP_FORMAT", "YYYY")]), b"00,1970\n".repeat(4));
}

#[test]
fn the_parts_of_a_gzip_file_are_one_member() {
    let file =
        unload(&format(&[]), &[SqlType::INTEGER], &[vec![1_i64.into()], vec![2_i64.into()]], true).unwrap();
    let mut text = String::new();
    flate2::read::GzDecoder::new(&file[..]).read_to_string(&mut text).unwrap();
    assert_eq!(text, "a\\,b\n1\n2\n");
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn delimited_text_loads_back_equal(
        (types, rows) in any_table(),
        field in select(&[",", ",", "\t", " ", "é", "||", ":"][..]),
        record in select(&["\n", "\n", "\r\n", "~", "~^~"][..]),
        enclosure in select(&[("NONE", "NONE"), ("\"", "NONE"), ("'", "NONE"), ("\"", "\\")][..]),
        compression in select(&["NONE", "NONE", "AUTO", "BZ2", "BROTLI", "ZSTD", "DEFLATE", "RAW_DEFLATE"][..]),
    ) {
        let format = format(&[
            ("FIELD_DELIMITER", field), ("RECORD_DELIMITER", record), ("FIELD_OPTIONALLY_ENCLOSED_BY", enclosure.0),
            ("ESCAPE", enclosure.1), ("EMPTY_FIELD_AS_NULL", "false"), ("COMPRESSION", compression),
        ]);
        match unload(&format, &types, &rows, false) {
            Ok(file) => prop_assert_eq!(load(&format, &types, &file), rows),
            Err(error) => prop_assert!(enclosure.0 == "NONE" && (field == "||" || record == "~^~"), "{}", error),
        }
    }

    #[test]
    fn json_loads_back_equal(values in prop::collection::vec(any_value(SqlType::Variant), 1..6)) {
        let rows: Vec<_> = values.into_iter().filter(|value| *value != Value::Null).map(|value| vec![value]).collect();
        let (format, types) = (format(&[("TYPE", "JSON")]), [SqlType::Variant]);
        prop_assert_eq!(load(&format, &types, &unload(&format, &types, &rows, false).unwrap()), rows);
    }
}
