use proptest::prelude::*;

use super::*;
use crate::testing::seeded;
use crate::{ColumnBuilder, Form, FormatModel, TimestampKind, form};

const fn number(precision: u8, scale: u8) -> SqlType {
    SqlType::Number { precision, scale }
}

/// Casts text through each type in turn, and back to text.
fn through(text: &str, types: &[SqlType], formats: &TextFormats) -> Result<String> {
    let (mut value, mut from) = (Value::from(text), SqlType::TEXT);
    for to in types {
        assert!(can_cast(from, *to));
        (value, from) = (cast_value(&value, from, *to, formats, CastMode::Strict)?, *to);
    }
    Ok(format::to_text(from, &value, formats))
}

fn from_json(json: &str, to: SqlType) -> Result<String> {
    let (variant, formats) =
        (Value::Variant(crate::json::parse(json).unwrap().unwrap()), TextFormats::standard());
    Ok(format::to_text(to, &cast_value(&variant, SqlType::Variant, to, formats, CastMode::Strict)?, formats))
}

#[test]
fn gives_snowflakes_answers() {
    let cases: &[(&str, &[SqlType], &str)] = &[
        ("2.5", &[number(2, 1), SqlType::INTEGER], "3"),
        ("-2.5", &[SqlType::Float, SqlType::INTEGER], "-3"),
        ("1", &[SqlType::Float], "1"),
        ("1e20", &[SqlType::Float], "1e+20"),
        ("16777217", &[SqlType::INTEGER, SqlType::Float], "16777217"),
        ("-0.05", &[number(5, 3)], "-0.050"),
        ("yes", &[SqlType::Boolean, number(3, 1)], "1.0"),
        ("2026-03-01 10:00:00+02:00", &[SqlType::TIMESTAMP_NTZ], "2026-03-01 10:00:00.000"),
        ("2026-03-01 10:00:00+02:00", &[SqlType::TIMESTAMP_TZ], "2026-03-01 10:00:00.000 +0200"),
        ("2026-03-01 01:00:00+02:00", &[SqlType::TIMESTAMP_TZ, SqlType::Date], "2026-03-01"),
        ("1969-12-31 23:59:59.9", &[SqlType::TIMESTAMP_NTZ, SqlType::TIME], "23:59:59"),
        ("20260301", &[SqlType::Date], "1970-08-23"),
        ("31536000000", &[SqlType::INTEGER, SqlType::TIMESTAMP_NTZ], "2969-05-03 00:00:00.000"),
        ("cafe", &[SqlType::BYTES], "CAFE"),
        ("{}", &[SqlType::Variant, SqlType::Array], "[\"{}\"]"),
    ];
    for (text, types, expected) in cases {
        assert_eq!(through(text, types, TextFormats::standard()).as_deref(), Ok(*expected), "{text}");
    }
}

#[test]
fn local_timestamps_follow_the_session_zone() {
    let time_zone = TextFormats::time_zone_named("America/Los_Angeles").unwrap();
    let formats = TextFormats { time_zone, ..TextFormats::default() };
    let cast = |text, types: &[SqlType]| through(text, types, &formats).unwrap();
    assert_eq!(cast("2026-07-01 03:00:00Z", &[SqlType::TIMESTAMP_LTZ]), "2026-06-30 20:00:00.000 -0700");
    assert_eq!(cast("2026-07-01 03:00:00Z", &[SqlType::TIMESTAMP_LTZ, SqlType::Date]), "2026-06-30");
    assert_eq!(cast("2026-01-01", &[SqlType::Date, SqlType::TIMESTAMP_TZ]), "2026-01-01 00:00:00.000 -0800");
    assert_eq!(
        cast("0", &[SqlType::INTEGER, SqlType::Variant, SqlType::TIMESTAMP_NTZ]),
        "1969-12-31 16:00:00.000"
    );
    assert_eq!(cast("0", &[SqlType::INTEGER, SqlType::TIMESTAMP_NTZ]), "1970-01-01 00:00:00.000");
}

#[test]
fn failures_carry_snowflakes_codes() {
    let code = |text, to| through(text, &[to], TextFormats::standard()).unwrap_err().code().number();
    assert_eq!(code("x", SqlType::INTEGER), 100_038);
    assert_eq!(code("100", number(2, 0)), 100_039);
    assert_eq!(code("x", SqlType::Boolean), 100_037);
    assert_eq!(code("x", SqlType::Date), 100_040);
    assert_eq!(code("x", SqlType::TIMESTAMP_NTZ), 100_035);
    assert_eq!(code("abcd", SqlType::Varchar { length: 3 }), 100_078);
    assert!(through("ééé", &[SqlType::Varchar { length: 3 }], TextFormats::standard()).is_ok());
}

#[test]
fn variants_convert_by_what_they_hold() {
    assert_eq!(from_json("\"8\"", SqlType::INTEGER).as_deref(), Ok("8"));
    assert_eq!(from_json("true", SqlType::INTEGER).as_deref(), Ok("1"));
    assert_eq!(from_json("null", SqlType::TEXT).as_deref(), Ok(""));
    assert_eq!(from_json("{\"a\": [1]}", SqlType::TEXT).as_deref(), Ok("{\"a\":[1]}"));
    assert_eq!(
        from_json("\"x\"", SqlType::INTEGER).unwrap_err().message(),
        "Failed to cast variant value \"x\" to FIXED"
    );
    assert!(from_json("[]", SqlType::Object).is_err());
}

#[test]
fn models_write_every_element() {
    let formats = TextFormats::standard();
    let value = cast_value(
        &"2024-02-09 00:07:08.123456789-03:30".into(),
        SqlType::TEXT,
        SqlType::TIMESTAMP_TZ,
        formats,
        CastMode::Strict,
    );
    let model =
        FormatModel::parse("dy, DD Mon yyyy YY MMMM MM HH HH12:MI:SS.FF2 AM FF \"MM\" TZH:TZM").unwrap();
    let mut text = String::new();
    format::write_temporal(&mut text, SqlType::TIMESTAMP_TZ, &value.unwrap(), &model, formats);
    assert_eq!(text, "Fri, 09 Feb 2024 24 February 02 00 12:07:08.12 AM 123456789 MM -03:30");
}

fn any_type() -> impl Strategy<Value = SqlType> {
    let kinds = prop::sample::select(&[TimestampKind::Ntz, TimestampKind::Ltz, TimestampKind::Tz][..]);
    prop_oneof![
        3 => (1_u8..=38, 0_u8..38).prop_map(|(precision, scale)| number(precision, scale % precision)),
        2 => (kinds, 0_u8..=9).prop_map(|(kind, scale)| SqlType::Timestamp { kind, scale }),
        1 => (1_u32..40).prop_map(|length| SqlType::Varchar { length }),
        3 => prop::sample::select(&[SqlType::Float, SqlType::Boolean, SqlType::Date, SqlType::TIME, SqlType::Variant][..]),
    ]
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn columns_in_either_form_cast_as_their_values_do(
        from in any_type(),
        to in any_type(),
        wide in any::<bool>(),
        texts in prop::collection::vec("-?[0-9]{1,20}(\\.[0-9]{1,9})?|[01]|[19]99[0-9]-01-1[0-9] 10:11:12(\\.[0-9]{1,9})?(\\+02:00)?", 0..6),
    ) {
        let formats = TextFormats::standard();
        let mut builder = ColumnBuilder::new(from, formats, 0);
        for text in &texts {
            builder.append_str(text).unwrap_or_else(|_| builder.append_null());
        }
        let array = builder.finish();
        let array = if wide { form::to_form(from, &array, Form::Wide).unwrap() } else { array };
        let to = if can_cast(from, to) { to } else { SqlType::TEXT };
        let cast = cast_array(&array, from, to, to.safe_form(), formats, CastMode::Try).unwrap();
        prop_assert_eq!(cast.data_type(), &to.arrow_type(to.safe_form()));
        for row in 0..array.len() {
            let expected = cast_value(&Value::at(from, &array, row), from, to, formats, CastMode::Try).unwrap();
            prop_assert_eq!(Value::at(to, &cast, row), expected);
        }
    }
}
