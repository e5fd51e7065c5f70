use proptest::prelude::*;

use super::*;
use crate::TextFormats;
use crate::testing::{any_json, seeded};
use crate::variant::{JsonStyle, to_json};

fn reprint(text: &str, rules: JsonRules) -> Result<String, JsonFault> {
    let mut writer = VariantWriter::default();
    let parsed = writer.build(|writer| JsonReader::new(text, rules).document_into(writer))?;
    Ok(parsed.map_or("SQL NULL".to_owned(), |variant| {
        to_json(variant, JsonStyle::Compact, TextFormats::standard())
    }))
}

#[test]
fn takes_what_snowflake_takes() {
    let cases = [
        ("{b: 'x\\'', 'a': TRUE,}", r#"{"a":true,"b":"x'"}"#),
        (r#"{"b":1,"":2}"#, r#"{"":2,"b":1}"#),
        ("[1,,undefined,]", "[1,undefined,undefined,undefined]"),
        ("[1.50, 2.0, -0, 007, 1.5e3, NaN, -Infinity]", "[1.5,2,0,7,1.500000000000000e+03,NaN,-Infinity]"),
        ("[12345678901234567890123456789012345678]", "[12345678901234567890123456789012345678]"),
        ("1361129467683753853853498429727072845824", "1.361129467683754e+39"),
        ("3.0000000000000004e-1", "3.0000000000000004e-01"),
        (r#""\ud83d\ude00\u00e9\/""#, "\"😀é/\""),
        (" ", "SQL NULL"),
        ("undefined", "SQL NULL"),
    ];
    for (text, expected) in cases {
        assert_eq!(reprint(text, JsonRules::default()).as_deref(), Ok(expected), "{text}");
    }
}

#[test]
fn names_what_is_wrong() {
    let too_deep = "[".repeat(DEPTH_MAX + 1);
    let cases = [
        ("{\"a\":1", JsonFault::Incomplete),
        ("\"a\nb\"", JsonFault::UnterminatedString),
        (r#""\ud83d""#, JsonFault::BadEscape),
        (r#""\x""#, JsonFault::BadEscape),
        ("1.2.3", JsonFault::BadNumber),
        ("nullx", JsonFault::UnknownKeyword),
        ("{\"a\" 1}", JsonFault::MissingColon),
        ("[1 2]", JsonFault::MissingComma),
        ("{\"a\":1,\"b\":2,\"a\":3}", JsonFault::DuplicateKey),
        ("1 2", JsonFault::TrailingText),
        (&too_deep, JsonFault::TooDeep),
    ];
    for (text, expected) in cases {
        assert_eq!(reprint(text, JsonRules::default()), Err(expected), "{text}");
    }
}

#[test]
fn follows_the_file_format_rules() {
    let rules = JsonRules { allow_duplicate: true, strip_null_values: true, enable_octal: true };
    let text = r#"{"a":1,"n":null,"l":[null,3],"a":017,"z":0}"#;
    assert_eq!(reprint(text, rules).as_deref(), Ok(r#"{"a":15,"l":[undefined,3],"z":0}"#));
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn prints_what_serde_json_wrote(json in any_json()) {
        let parsed = parse(&format!("{json:#}")).unwrap().unwrap();
        let print = |style| to_json(parsed.as_variant(), style, TextFormats::standard());
        prop_assert_eq!(&serde_json::from_str::<serde_json::Value>(&print(JsonStyle::Compact)).unwrap(), &json);
        prop_assert_eq!(print(JsonStyle::Indented).lines().count(), format!("{json:#}").lines().count());
    }

    #[test]
    fn numbers_keep_every_digit(text in "-?[1-9][0-9]{0,21}(\\.[0-9]{0,14}[1-9])?", padding in 0_usize..12) {
        prop_assert_eq!(reprint(&format!("{text}{:padding$}", ""), JsonRules::default()), Ok(text));
    }

    #[test]
    fn whatever_serde_json_accepts_is_accepted(text in r#"[\[\]{}",:\\u0-9.ée -]{0,12}"#) {
        let ours = reprint(&text, JsonRules { allow_duplicate: true, ..JsonRules::default() });
        prop_assert!(ours.is_ok() || serde_json::from_str::<serde_json::Value>(&text).is_err());
    }
}
