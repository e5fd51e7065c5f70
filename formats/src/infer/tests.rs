use std::io::Cursor;

use moulin_types::{ColumnBuilder, SqlType, TextFormats, Value, format};
use proptest::prelude::*;

use super::*;
use crate::testing::{format, seeded};
use crate::{Limits, Splitter};

fn infer(options: &[(&str, &str)], text: &str, fit: Fit, block_bytes: usize) -> Vec<String> {
    let (format, limits) = (format(options), Limits { block_bytes, record_bytes_max: 1 << 20 });
    let mut splitter = Splitter::open(Box::new(Cursor::new(text.to_owned())), "f", &format, limits).unwrap();
    let mut whole = Inference::new(&format, false, TextFormats::standard());
    while let Some(block) = splitter.next_block().unwrap() {
        let mut part = Inference::new(&format, false, TextFormats::standard());
        part.add_block(&block).unwrap();
        whole.merge(part).unwrap();
    }
    whole.columns(fit).iter().map(|column| format!("{} {}", column.name, column.sql_type)).collect()
}

fn type_of(values: &[&str], fit: Fit) -> SqlType {
    let mut profile = Profile::default();
    values.iter().for_each(|value| profile.add(Kind::of_field(value.as_bytes(), TextFormats::standard())));
    profile.sql_type(fit)
}

#[test]
fn a_type_holds_every_value_of_its_column() {
    let number = |precision, scale| SqlType::Number { precision, scale };
    let cases: [(&[&str], SqlType); 17] = [
        (&["1", "-250"], number(3, 0)),
        (&["100", "0.125"], number(6, 3)),
        (&["12345678901234567890123456789012345678"], number(38, 0)),
        (&["123456789012345678901234567890123456789"], SqlType::TEXT),
        (&["123", "00123"], SqlType::TEXT),
        (&["+4915112345"], SqlType::TEXT),
        (&["12E3"], SqlType::TEXT),
        (&["1.5", "1e-05", "NaN"], SqlType::Float),
        (&["1e-05", "9007199254740993"], SqlType::TEXT),
        (&["Nan"], SqlType::TEXT),
        (&["TRUE", "false"], SqlType::Boolean),
        (&["Y", "N"], SqlType::TEXT),
        (&["2024-02-29"], SqlType::Date),
        (&["2023-02-29"], SqlType::TEXT),
        (&["2024-02-29", "2024-02-29T10:00:00"], SqlType::TIMESTAMP_NTZ),
        (&["10:30", "23:59:59.5"], SqlType::TIME),
        (&["2:1"], SqlType::TEXT),
    ];
    for (values, expected) in cases {
        assert_eq!(type_of(values, Fit::Tight), expected, "{values:?}");
    }
    assert_eq!(type_of(&["2024-02-29T10:00:00+02:00"], Fit::Tight), SqlType::TIMESTAMP_NTZ);
    assert_eq!(type_of(&["2024-02-29T10:00:00+02:00"], Fit::Roomy), SqlType::TIMESTAMP_TZ);
    assert_eq!(type_of(&["1.5"], Fit::Roomy), number(38, 1));
}

#[test]
fn columns_come_in_the_files_order_at_any_block_size() {
    let json = "{\"z\": 1, \"a\": \"7\", \"n\": null}\n{broken\n{\"z\": 10.5, \"o\": {\"a\": 1}, \"m\": [1]}\n{\"m\": 2}\n";
    let csv = "z,a\n1,\\N\nragged\n22,2024-01-02\n";
    for block_bytes in [1, 1 << 16] {
        assert_eq!(
            infer(&[("TYPE", "JSON"), ("MULTI_LINE", "FALSE")], json, Fit::Tight, block_bytes),
            ["z NUMBER(3,1)", "a VARCHAR(16777216)", "n NULL", "o OBJECT", "m VARIANT"]
        );
        assert_eq!(
            infer(&[("PARSE_HEADER", "TRUE")], csv, Fit::Tight, block_bytes),
            ["z NUMBER(2,0)", "a DATE"]
        );
    }
    let ragged = [("ERROR_ON_COLUMN_COUNT_MISMATCH", "FALSE")];
    assert_eq!(infer(&ragged, "1\n2,true\n", Fit::Tight, 64), ["c1 NUMBER(1,0)", "c2 BOOLEAN"]);
}

#[test]
fn a_declared_column_is_not_null_only_if_every_file_says_so() {
    let column = |name: &str, precision, scale| Target {
        name: name.to_owned(),
        sql_type: SqlType::Number { precision, scale },
        nullable: false,
    };
    let mut inference = Inference::new(&FileFormat::default(), true, TextFormats::standard());
    inference.add_declared(&[column("a", 5, 0), column("b", 1, 0)]).unwrap();
    inference.add_declared(&[column("A", 3, 2)]).unwrap();
    assert_eq!(
        inference.columns(Fit::Tight),
        [column("A", 7, 2), Target { nullable: true, ..column("B", 1, 0) }]
    );
}

proptest! {
    #![proptest_config(seeded(500))]

    /// A NUMBER gives back the digits that were written, but for zeros after the point.
    #[test]
    fn inferred_numbers_keep_their_digits(values in prop::collection::vec("-?[0-9]{1,24}(\\.[0-9]{1,20})?", 1..4)) {
        let sql_type = type_of(&values.iter().map(String::as_str).collect::<Vec<_>>(), Fit::Tight);
        let bare = |text: &str| {
            let text = if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text };
            if text == "-0" { "0" } else { text }.to_owned()
        };
        for value in &values {
            let mut builder = ColumnBuilder::new(sql_type, TextFormats::standard(), 1);
            builder.append_str(value).unwrap();
            let stored = Value::at(sql_type, &builder.finish(), 0);
            prop_assert_eq!(bare(&format::to_text(sql_type, &stored, TextFormats::standard())), bare(value));
        }
    }
}
