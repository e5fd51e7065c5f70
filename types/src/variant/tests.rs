use arrow::array::{ArrayRef, AsArray};
use proptest::prelude::*;
use serde_json::Value as Json;

use super::*;
use crate::testing::{any_json, seeded};
use crate::{ColumnBuilder, SqlType, TextFormats, Timestamp, Value};

fn column<T: AsRef<str>>(texts: impl IntoIterator<Item = T>) -> ArrayRef {
    let mut builder = ColumnBuilder::new(SqlType::Variant, TextFormats::standard(), 0);
    texts.into_iter().for_each(|text| builder.append_str(text.as_ref()).unwrap());
    builder.finish()
}

fn printed(array: &ArrayRef) -> Vec<Option<String>> {
    let print = |variant| to_json(variant, JsonStyle::Compact, TextFormats::standard());
    VariantColumn::new(array).iter().map(|row| row.map(print)).collect()
}

/// As the Apache implementation reads it, after its full validation.
fn apache_json(variant: &parquet_variant::Variant) -> Json {
    use parquet_variant::Variant::*;
    match variant {
        Null => Json::Null,
        BooleanTrue | BooleanFalse => variant.as_boolean().into(),
        String(_) | ShortString(_) => variant.as_string().into(),
        Object(object) => object.iter().map(|(key, member)| (key, apache_json(&member))).collect(),
        List(list) => list.iter().map(|element| apache_json(&element)).collect(),
        _ => variant.as_int64().unwrap().into(),
    }
}

#[test]
fn paths_find_members_and_give_null_elsewhere() {
    let long = r#""a string too long to be held inline""#;
    let array = column([
        &format!(r#"{{"a":{{"b c":[null,{long}]}}}}"#),
        r#"{"a":{"b c":[1,undefined]}}"#,
        r#"{"A":1}"#,
        "7",
        "",
    ]);
    let at = |path| printed(&get_path(&array, &parse_path(path).unwrap()));
    assert_eq!(at("a.\"b c\"[1]"), [Some(long.to_owned()), None, None, None, None]);
    assert_eq!(at("['a']['b c'][0]")[..2], [Some("null".to_owned()), Some("1".to_owned())]);
    for path in ["", "a..b", "a[x]", "a[1", "a.\"b"] {
        assert!(parse_path(path).is_err(), "{path}");
    }
}

#[test]
fn keys_sort_each_kind_naturally_and_equate_equal_values() {
    let ascending = [
        "false",
        "true",
        "-Infinity",
        "-1e30",
        "-10.5",
        "-10",
        "-2",
        "0",
        "1e-9",
        "0.5",
        "9",
        "10",
        "10.01",
        "1e30",
        "NaN",
        r#""""#,
        r#""a""#,
        r#""a\u0000""#,
        r#""ab""#,
        "{}",
        r#"{"a":1}"#,
        "[]",
        "[1]",
        "[1,2]",
        "[2]",
    ];
    let keys = canonical_key(&column(ascending));
    assert!(keys.as_binary_view().iter().is_sorted_by(|left, right| left < right));

    let left = canonical_key(&column(["100", "0", r#"{"a":1,"b":[0.5]}"#]));
    let right = canonical_key(&column(["1e2", "-0e0", r#"{"b":[5e-1],"a":1.0}"#]));
    assert_eq!(&left, &right);
}

#[test]
fn every_sql_value_comes_back_out() {
    let far = 253_402_300_799_999_999_999;
    let timestamp = |nanos, offset_minutes| Value::Timestamp(Timestamp { nanos, offset_minutes });
    let mut values = vec![
        (SqlType::Number { precision: 38, scale: 30 }, Value::Number(-1)),
        (SqlType::INTEGER, Value::Number(10_i128.pow(37))),
        (SqlType::Float, Value::Float(0.1)),
        (SqlType::BYTES, Value::Binary(vec![0, 255])),
        (SqlType::Date, Value::Date(-1)),
        (SqlType::TIME, Value::Time(1000)),
        (SqlType::TIME, Value::Time(1)),
        (SqlType::TIMESTAMP_TZ, timestamp(-far, -90)),
    ];
    for sql_type in [SqlType::TIMESTAMP_NTZ, SqlType::TIMESTAMP_LTZ] {
        values.extend([-1000, -1, far].map(|nanos| (sql_type, timestamp(nanos, 0))));
    }
    for (sql_type, value) in values {
        let owned = VariantBuf::from_value(sql_type, &value);
        assert!(parquet_variant::Variant::try_new(&owned.metadata, &owned.value).is_ok());
        let VariantValue::Scalar(back) = owned.as_variant().get() else { panic!("{value:?}") };
        assert_eq!((back.sql_type, back.value), (sql_type, value));
    }
}

#[test]
fn rows_stay_right_when_the_key_table_is_emptied() {
    let texts: Vec<_> = (0..40_000).map(|row| format!(r#"{{"id":{row},"key {row}":1}}"#)).collect();
    assert_eq!(printed(&column(&texts)), texts.into_iter().map(Some).collect::<Vec<_>>());
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn the_apache_reader_sees_the_same_documents(documents in prop::collection::vec(any_json(), 1..5)) {
        let array = column(documents.iter().map(Json::to_string));
        for (row, expected) in VariantColumn::new(&array).iter().flatten().zip(&documents) {
            let nested = VariantBuf::array_of([Some(row)]);
            let apache = parquet_variant::Variant::try_new(row.metadata, row.value).unwrap();
            prop_assert_eq!(&apache_json(&apache), expected);
            let apache = parquet_variant::Variant::try_new(&nested.metadata, &nested.value).unwrap();
            prop_assert_eq!(&apache_json(&apache)[0], expected);
            for (key, member) in expected.as_object().into_iter().flatten().take(8) {
                let found = row.at_path(&[PathStep::Key(key.clone())]).unwrap();
                let apache = parquet_variant::Variant::try_new(found.metadata, found.value_bytes()).unwrap();
                prop_assert_eq!(&apache_json(&apache), member);
            }
        }
    }
}
