use moulin_types::cast::{CastMode, cast_value};
use moulin_types::variant::{PathStep, VariantColumn};
use moulin_types::{OptionValue, Options, SqlType, TextFormats, Value, format};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{Decoder, FileFormat, Limits, Shape, Splitter, Target};

/// Rows as text, and each bad record as `line:character message`.
#[derive(Debug, Default, PartialEq)]
struct Loaded {
    rows: Vec<String>,
    errors: Vec<String>,
}

fn target(name: &str, sql_type: SqlType) -> Target {
    Target { name: name.to_owned(), sql_type, nullable: true }
}

fn whole() -> Shape {
    Shape::Positional(vec![target("V", SqlType::Variant)])
}

fn by_name(targets: Vec<Target>) -> Shape {
    Shape::ByName { targets, case_sensitive: false }
}

fn split(text: &[u8], options: &str, block_bytes: usize) -> (FileFormat, Splitter) {
    let mut parsed = Options::default();
    for (key, value) in
        format!("TYPE=JSON {options}").split_whitespace().filter_map(|pair| pair.split_once('='))
    {
        parsed.insert(key, OptionValue::Word(value.to_owned())).unwrap();
    }
    let format = FileFormat::from_options(parsed).unwrap();
    let limits = Limits { block_bytes, record_bytes_max: 1 << 20 };
    let splitter =
        Splitter::open(Box::new(std::io::Cursor::new(text.to_owned())), "a.json", &format, limits).unwrap();
    (format, splitter)
}

fn show(sql_type: SqlType, value: &Value) -> String {
    if *value == Value::Null {
        "NULL".to_owned()
    } else {
        format::to_text(sql_type, value, TextFormats::standard())
    }
}

fn drain((format, mut splitter): (FileFormat, Splitter), shape: &Shape) -> Loaded {
    let (Shape::Positional(targets) | Shape::ByName { targets, .. } | Shape::Members(targets)) = shape else {
        unreachable!()
    };
    let mut decoder = Decoder::new(&format, shape, TextFormats::standard()).unwrap();
    let (mut loaded, mut first_line) = (Loaded::default(), 1);
    while let Some(block) = splitter.next_block().unwrap() {
        let decoded = decoder.decode(&block).unwrap();
        loaded.rows.extend((0..decoded.batch.num_rows()).map(|row| {
            let cells = targets.iter().zip(decoded.batch.columns());
            let cells =
                cells.map(|(target, column)| show(target.sql_type, &Value::at(target.sql_type, column, row)));
            cells.collect::<Vec<_>>().join("|")
        }));
        loaded.errors.extend(
            decoded
                .bad()
                .map(Result::unwrap)
                .map(|bad| format!("{}:{} {}", first_line + bad.line, bad.character, bad.error)),
        );
        first_line += decoded.lines;
    }
    loaded
}

/// Also checks that no block size changes the outcome.
fn load(text: impl AsRef<[u8]>, options: &str, shape: &Shape) -> Loaded {
    let text = text.as_ref();
    let loaded = drain(split(text, options, 1 << 20), shape);
    for block_bytes in 1..text.len().min(120) {
        let cut = drain(split(text, options, block_bytes), shape);
        assert_eq!(cut, loaded, "blocks of {block_bytes} in {:?}", String::from_utf8_lossy(text));
    }
    loaded
}

#[test]
fn values_may_share_lines_span_lines_or_have_commas_between() {
    let loaded = load(
        "\u{feff}{\"a\":1}{\"a\":2},\r\n{\n\"a\":[\n{\"b\":\"}\\\"\"}\n]\n}\n\n7, \"x\"\n[1]",
        "",
        &whole(),
    );
    assert_eq!(loaded.rows, [r#"{"a":1}"#, r#"{"a":2}"#, r#"{"a":[{"b":"}\""}]}"#, "7", "x", "[1]"]);
    assert_eq!(loaded.errors, [""; 0]);
}

#[test]
fn outer_arrays_are_stripped_one_level_and_must_close() {
    let strip = "STRIP_OUTER_ARRAY=TRUE";
    assert_eq!(
        load("[{\"a\":1},\n[2],3]\n[]\n[4]{}", strip, &whole()).rows,
        [r#"{"a":1}"#, "[2]", "3", "4", "{}"]
    );
    assert_eq!(
        load("[{},\n{},", strip, &whole()).errors,
        ["2:1 Error parsing JSON: the outer array is not closed"]
    );
}

#[test]
fn a_malformed_line_takes_no_good_line_with_it() {
    let bad_lines = [
        r#"{"a":"x"#,
        r#"{"a":1"#,
        r#"{"a":"#,
        r#"{"a":1,"#,
        r#"{"a":[1,"#,
        "Error 404 {}",
        r#"{"a":x}"#,
        r#"{"a" 1}"#,
    ];
    for bad in bad_lines {
        for shape in [whole(), by_name(vec![target("A", SqlType::Variant)])] {
            let loaded = load(format!("{{\"a\":1}}\n{bad}\n{{\"a\":2}}\n{{\"a\":3}}\n"), "", &shape);
            assert_eq!((loaded.rows.len(), loaded.errors.len()), (3, 1), "{bad}");
            assert!(loaded.errors[0].starts_with("2:"), "{loaded:?}");
        }
    }
}

#[test]
fn no_part_of_a_malformed_document_becomes_a_row() {
    for text in [
        "[\n{\"a\":1},\n{\"a\":x},\n{\"a\":3}\n]",
        "[\n{\"a\":1},\n{\"a\":2}",
        "{\"l\":[\n{\"a\":1},\n{\"a\":2}\n",
    ] {
        let loaded = load(text, "", &whole());
        assert_eq!((loaded.rows.len(), loaded.errors.len()), (0, 1), "{text}");
    }
}

#[test]
fn members_match_columns_in_any_order_and_case() {
    let shape = by_name(vec![
        target("ID", SqlType::INTEGER),
        target("AT", SqlType::Date),
        target("TAGS", SqlType::Array),
    ]);
    let text = r#"{"id":1,"at":"2024-02-29","tags":["a"],"other":{"id":9}}
{ "Tags" : null , "ID" : "2.5" }
{}
{"id":"x"}
{"id":1,"ID":2}
[{"id":1}]"#;
    let loaded = load(text, "", &shape);
    assert_eq!(loaded.rows, [r#"1|2024-02-29|["a"]"#, "3|NULL|NULL", "NULL|NULL|NULL"]);
    assert_eq!(loaded.errors[0], "4:7 Numeric value 'x' is not recognized");
    assert!(
        loaded.errors[1].contains("duplicate object attribute")
            && loaded.errors[2].contains("STRIP_OUTER_ARRAY")
    );
}

#[test]
fn options_change_what_is_accepted() {
    let shape = by_name(vec![Target { nullable: false, ..target("A", SqlType::TEXT) }]);
    let outcome = |text: &[u8], options| {
        let loaded = load(text, options, &shape);
        loaded.errors.into_iter().chain(loaded.rows).next().unwrap()
    };
    assert_eq!(outcome(br#"{"a":1,"a":2}"#, "ALLOW_DUPLICATE=TRUE"), "2");
    assert_eq!(outcome(br#"{"a":" x "}"#, "TRIM_SPACE=TRUE"), "x");
    assert_eq!(outcome(br#"{"a":"x"}"#, "NULL_IF=x"), "1:1 NULL result in a non-nullable column");
    assert_eq!(outcome(br#"{"b":"x"}"#, ""), "1:1 NULL result in a non-nullable column");
    assert_eq!(
        outcome(b"{\"a\":\n1}", "MULTI_LINE=FALSE"),
        "1:6 Error parsing JSON: incomplete value. If records span lines, set MULTI_LINE = TRUE"
    );
    assert!(outcome(b"id,name\n", "").ends_with("set TYPE = CSV"));
    assert_eq!(outcome(b"{\"a\":\"\xff\"}", "REPLACE_INVALID_CHARACTERS=TRUE"), "\u{fffd}");
    assert!(outcome(b"{\"a\":\"\xff\"}", "").starts_with("1:7 Invalid UTF8"));
}

#[test]
fn saved_records_are_read_apart_and_report_their_own_keys() {
    let shape =
        by_name(["A", "B"].map(|name| Target { nullable: false, ..target(name, SqlType::INTEGER) }).into());
    let mut decoder = Decoder::new(&split(b"", "", 1).0, &shape, TextFormats::standard()).unwrap();
    let records: [&[u8]; 5] =
        [br#"{"a":"#, br#"{"a":1,"b":2,"Another_key":3,"another_KEY":4}"#, b"", b"{} {}", b"{}"];
    for _ in 0..2 {
        let decoded = decoder.decode_saved(None, &records).unwrap();
        assert_eq!((decoded.records, &decoded.rejected[..]), (5, &[0, 2, 3, 4][..]));
        assert!(decoded.bad().map(Result::unwrap).all(|bad| *bad.raw == *records[bad.record as usize]));
        assert_eq!((decoded.unmatched, decoded.missing), (vec!["Another_key".to_owned()], vec![0, 1]));
    }
    let decoded = decoder.decode_saved(None, &[br#"{"a":null,"b":1}"#]).unwrap();
    assert_eq!((decoded.rejected.len(), decoded.unmatched.len(), decoded.missing.len()), (1, 0, 0));
}

#[test]
fn a_grown_file_resumes_only_after_a_whole_record() {
    let resumed = |old: &str, added: &str| {
        let (format, mut splitter) = split(format!("{old}{added}").as_bytes(), "", 8);
        splitter.skip_to(old.len() as u64).unwrap().then(|| drain((format, splitter), &whole()).rows)
    };
    assert_eq!(resumed("{\"a\":1}\n{\"a\":2}\n", "{}\n").unwrap(), ["{}"]);
    assert_eq!(resumed("{\"a\":1}", "[2]").unwrap(), ["[2]"]);
    assert_eq!(resumed("1", "\n2").unwrap(), ["2"]);
    assert_eq!(resumed("1", "2\n"), None);
    assert_eq!(resumed("{}\n{\"a\":", "1}\n"), None);
}

const MEMBER: &str = r#" ?"(a|b|a_key_longer_than_one_vector|other)": ?(null|true|-?[1-9][0-9]{0,19}(\.[0-9]{1,18})?(e-?[0-9])?|"(7|2024-01-02|\\u00e9|[a-zé]{0,20})"|\[1\]|\{"a":\[\]\})"#;

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_bytes_give_the_same_outcome_at_every_block_size(
        pieces in prop::collection::vec(r#"\{"a":1\}|\{"a":|\n|\n|\n\{|[\[\]{}",:'\\1xé ]"#, 0..14),
        options in "(STRIP_OUTER_ARRAY=TRUE)? (MULTI_LINE=FALSE)?",
    ) {
        let as_variants = load(pieces.concat(), &options, &whole());
        let as_columns = load(pieces.concat(), &options, &by_name(vec![target("A", SqlType::Variant)]));
        prop_assert_eq!(as_variants.rows.len() + as_variants.errors.len(), as_columns.rows.len() + as_columns.errors.len());
    }

    /// The reference parses each record whole and casts its members.
    #[test]
    fn typed_columns_equal_casts_of_the_parsed_record(
        records in prop::collection::vec(prop::collection::vec(MEMBER, 0..4), 0..12),
        types in prop::array::uniform3(prop::sample::select(&[
            SqlType::INTEGER, SqlType::Number { precision: 9, scale: 2 }, SqlType::Float, SqlType::Boolean, SqlType::Date,
            SqlType::Varchar { length: 15 }, SqlType::TIMESTAMP_NTZ, SqlType::Variant, SqlType::Array, SqlType::Object,
        ][..])),
    ) {
        let targets: Vec<_> = ["a", "b", "a_key_longer_than_one_vector"].into_iter().zip(types).map(|(name, sql_type)| target(name, sql_type)).collect();
        let lines = records.iter().map(|members| format!("{{{}}}\n", members.join(",")));
        let parsed: Vec<_> = lines.filter_map(|line| Some((moulin_types::json::parse(&line).ok()??, line))).collect();
        let expected: Vec<_> = parsed.iter().filter_map(|(record, _)| {
            let cells = targets.iter().map(|Target { name, sql_type, .. }| {
                let member = record.as_variant().at_path(&[PathStep::Key(name.clone())]);
                let value = member.map_or(Value::Null, |member| Value::Variant(member.into()));
                let cast = cast_value(&value, SqlType::Variant, *sql_type, TextFormats::standard(), CastMode::Strict);
                Some(show(*sql_type, &cast.ok()?))
            });
            Some(cells.collect::<Option<Vec<_>>>()?.join("|"))
        }).collect();
        let text: String = parsed.iter().map(|(_, line)| line.as_str()).collect();
        let loaded = load(text, "", &by_name(targets));
        prop_assert_eq!(loaded.rows.len() + loaded.errors.len(), parsed.len());
        prop_assert_eq!(loaded.rows, expected);
    }

    /// The reference is the same text as `$1`, cast. Keys repeat, and some records are no objects.
    #[test]
    fn members_equal_casts_of_the_whole_record(
        records in prop::collection::vec((prop::collection::vec(MEMBER, 0..4), 0..9), 0..8),
        types in prop::array::uniform4(prop::sample::select(&[
            SqlType::INTEGER, SqlType::Float, SqlType::Boolean, SqlType::Date, SqlType::Varchar { length: 15 },
            SqlType::Variant, SqlType::Array, SqlType::Object,
        ][..])),
        options in "(ALLOW_DUPLICATE=TRUE)? (STRIP_NULL_VALUES=TRUE)? (NULL_IF=7)?",
    ) {
        let line = |(members, kind): &(Vec<String>, i32)| match kind {
            0 => "[1]\n".to_owned(),
            _ => format!("{{{}}}\n", members.join(",")),
        };
        let text: String = records.iter().map(line).collect();
        let targets: Vec<_> = ["a", "b", "a", "A"].into_iter().zip(types).map(|(name, sql_type)| target(name, sql_type)).collect();
        let (format, mut splitter) = split(text.as_bytes(), &options, 1 << 20);
        let (mut rows, mut errors) = (Vec::new(), Vec::new());
        if let Some(block) = splitter.next_block()? {
            let parsed = Decoder::new(&format, &whole(), TextFormats::standard())?.decode(&block)?;
            errors.extend(parsed.bad().map(|bad| bad.unwrap().error.to_string()));
            for record in VariantColumn::new(parsed.batch.column(0)).iter().flatten() {
                let cells = targets.iter().map(|Target { name, sql_type, .. }| {
                    let member = record.at_path(&[PathStep::Key(name.clone())]);
                    let value = member.map_or(Value::Null, |member| Value::Variant(member.into()));
                    Ok(show(*sql_type, &cast_value(&value, SqlType::Variant, *sql_type, TextFormats::standard(), CastMode::Strict)?))
                });
                match cells.collect::<moulin_types::Result<Vec<_>>>() {
                    Ok(cells) => rows.push(cells.join("|")),
                    Err(error) => errors.push(error.to_string()),
                }
            }
        }
        let loaded = load(text, &options, &Shape::Members(targets));
        let mut messages: Vec<_> = loaded.errors.iter().map(|error| error.split_once(' ').unwrap().1).collect();
        messages.sort_unstable();
        errors.sort_unstable();
        prop_assert_eq!(loaded.rows, rows);
        prop_assert_eq!(messages, errors);
    }
}
