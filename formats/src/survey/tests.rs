use std::sync::Arc;

use moulin_types::{Options, TextFormats, Value, format};
use proptest::prelude::*;

use super::*;
use crate::testing::seeded;
use crate::{Decoder, Shape};

fn input(bytes: &[u8]) -> Input<'static> {
    Input { bytes: Arc::new(bytes.to_vec()), name: "f", threads: 2, record_bytes_max: 1 << 20 }
}

/// Loads delimited text as `moulin load` does: a line of columns, then a line for each row that is not rejected.
fn load(text: &str, hints: &Hints, table: &[Target]) -> Result<String> {
    let mut file = input(text.as_bytes());
    let survey = Survey::of(&file, hints, table)?;
    let table = [table, &new_columns([&survey].into_iter(), table)?].concat();
    let needs_copy = survey.needs_tidy_copy(&table);
    if needs_copy {
        let mut copy = Vec::new();
        survey.write_tidy_copy(&file, &table, &mut copy)?;
        file = input(&copy);
    }
    let options: Options = survey.format(needs_copy)?;
    let (format, formats) = (FileFormat::from_options(options)?, TextFormats::standard());
    let mut decoder = Decoder::new(&format, &Shape::Positional(table.clone()), formats)?;
    let columns: Vec<_> =
        table.iter().map(|column| format!("{} {}", column.name, column.sql_type.logical_name())).collect();
    let (mut lines, mut splitter) = (vec![columns.join("|")], file.split(&format)?);
    while let Some(block) = splitter.next_block()? {
        let batch = decoder.decode(&block)?.batch;
        lines.extend((0..batch.num_rows()).map(|row| {
            let cell = |(column, array): (&Target, _)| {
                format::to_text(column.sql_type, &Value::at(column.sql_type, array, row), formats)
            };
            table
                .iter()
                .zip(batch.columns().iter().map(AsRef::as_ref))
                .map(cell)
                .collect::<Vec<_>>()
                .join("|")
        }));
    }
    Ok(lines.join("\n"))
}

fn load_new(text: &str) -> String {
    load(text, &Hints::default(), &[]).unwrap_or_else(|error| error.to_string())
}

#[test]
fn files_as_people_save_them_read_as_the_clean_one() {
    let expected = "ID FIXED|NAME TEXT|DAY DATE|SUM FIXED\n1|a, b|2024-01-02|1234.50\n2|NA|2024-12-31|\n3||2024-02-01|-0.25";
    let files = [
        "id,name,day,sum\n1,\"a, b\",2024-01-02,1234.50\n2,NA,2024-12-31,\n3,,2024-02-01,-0.25\n",
        "\u{FEFF}Id;Name;Day;Sum\r\n1;a, b;02.01.2024;1.234,50\r\n2;NA;31.12.2024;\r\n3;;01.02.2024;-0,25",
        "Sales,,,\nMade on,2024-05-06,,\n,,,\nid,name,day,sum\n1,\"a, b\",1/2/2024,\"1,234.50\"\n,,,\n\n2,NA,12/31/2024,NA\n3,,2/1/2024,-0.25\n,,,\n",
        "id\tname\tday\tsum\t\r1\ta, b\t02/01/2024\t1 234,50\t\r2\tNA\t31/12/2024\t \t\r3\t\t01/02/2024\t\u{2212}0,25\t\r",
        "id, name, day, sum\n1, \"a, b\", \"Jan 2, 2024\", 1234.50\nid, name, day, sum\n2, NA, 31 Dec 2024, NULL\n3, , 2024.02.01, -0.25\n",
        "sep=|\n\"id\"|\"name\"|\"day\"|\"sum\"\n\"1\"|\"a, b\"|\"2024-01-02\"|\"1234.50\"\n\"2\"|\"NA\"|\"2024-12-31\"|\"\"\n\"3\"|\"\"|\"2024-02-01\"|\"-0.25\"\n",
    ];
    for file in files {
        assert_eq!(load_new(file), expected, "{file:?}");
    }
}

#[test]
fn headers_are_told_from_rows() {
    assert_eq!(load_new("1,x\n2,y\n"), "C1 FIXED|C2 TEXT\n1|x\n2|y");
    assert_eq!(load_new("land,2023,2024\nno,1,2\n"), "LAND TEXT|2023 FIXED|2024 FIXED\nno|1|2");
    assert_eq!(load_new("id,2023\n1,5\n2,6\n"), "ID FIXED|2023 FIXED\n1|5\n2|6");
    assert_eq!(
        load_new(",a,A,b c\n0,x,y,z\n1,x,y,z\n"),
        "C1 FIXED|A TEXT|A_2 TEXT|b c TEXT\n0|x|y|z\n1|x|y|z"
    );
    assert_eq!(
        load_new("full name\nAda Lovelace\nAlan Turing\n"),
        "full name TEXT\nAda Lovelace\nAlan Turing"
    );
    assert!(load_new("price\n1,5\n2,5\n").contains("--delimiter"));
}

#[test]
fn a_header_that_may_be_a_row_gets_a_note() {
    let notes = |text: &str| Survey::of(&input(text.as_bytes()), &Hints::default(), &[]).unwrap().notes;
    assert!(notes("ann,paris\nbob,rome\n")[0].contains("--header-line 0"));
    assert!(notes("name,age\nbob,7\n").is_empty());
}

#[test]
fn figures_that_a_number_would_change_stay_text() {
    for values in ["555 123\n555 124", "0.1234567890123456789\n1.5e-7"] {
        assert_eq!(load_new(&format!("v\n{values}\n")), format!("V TEXT\n{values}"));
    }
    assert!(load_new("v\n0.00012345678901234567\n1.5e-7\n").starts_with("V REAL"));
}

#[test]
fn what_has_two_readings_needs_a_flag() {
    let (dates, numbers) = ("n,day\n1,01/02/2024\n", "n;sum\n1;1.234\n");
    assert!(load_new(dates).contains("--date-order"));
    assert!(load_new(numbers).contains("--decimal-mark"));
    assert!(load_new("n,sum\n1,\"1,234\"\n").contains("--decimal-mark"));
    assert!(load_new("n,ids\n1,\"1,5\"\n").contains("--decimal-mark"));
    assert_eq!(load_new("n,sum\n1,1.234\n"), "N FIXED|SUM FIXED\n1|1.234");
    assert_eq!(load_new("a;b\n1.234;0,5\n"), "A FIXED|B FIXED\n1234|0.5");
    assert_eq!(load_new("day\n13/01/2024\n01/13/2024\n"), "DAY TEXT\n13/01/2024\n01/13/2024");
    for (style, day, sum) in
        [(Style::American, "2024-01-02", "1.234"), (Style::European, "2024-02-01", "1234")]
    {
        let hints = Hints { dates: Some(style), numbers: Some(style), ..Hints::default() };
        assert!(load(dates, &hints, &[]).unwrap().ends_with(day));
        assert!(load(numbers, &hints, &[]).unwrap().ends_with(sum));
    }
}

#[test]
fn what_a_spreadsheet_adds_is_not_taken_for_data() {
    assert_eq!(load_new("n,sum\n,EUR\n1,(2.50)\n2,3.00-\n"), "N FIXED|SUM FIXED\n1|-2.50\n2|-3.00");
    assert_eq!(load_new("a, b\nx,\" y, z\"\nu, v\n"), "A TEXT|B TEXT\nx| y, z\nu|v");
    let totals = "n,sum\n1,2\nTotal:,2\n";
    assert!(load_new(totals).contains("--totals"));
    for (skips, expected) in [(true, "N FIXED|SUM FIXED\n1|2"), (false, "N TEXT|SUM FIXED\n1|2\nTotal:|2")] {
        assert_eq!(
            load(totals, &Hints { skips_totals: Some(skips), ..Hints::default() }, &[]).unwrap(),
            expected
        );
    }
    let survey = Survey::of(&input(b"a,b,c\n#REF!,$5,x\n1,$6,y\n"), &Hints::default(), &[]).unwrap();
    let because = |name, value| format!("column {name} is text because of values such as '{value}'");
    assert_eq!(survey.notes, [because("a", "#REF!"), because("b", "$5")]);
}

#[test]
fn a_value_that_its_column_would_change_stops_the_file() {
    let money = SqlType::Number { precision: 10, scale: 2 };
    let cases = [
        (money, "1.500", "1.005"),
        (money, "1.5e-1", "1.5e-3"),
        (SqlType::INTEGER, "123", "00123"),
        (SqlType::INTEGER, "+5", "+4930123"),
        (SqlType::Float, "0.00012345678901234567", "0.1234567890123456789"),
        (SqlType::Float, "123456789012345", "9007199254740993"),
        (SqlType::Date, "2024-01-02 00:00:00", "2024-01-02 10:00:00"),
        (SqlType::Date, "2024-01-02", "45293"),
        (SqlType::TIMESTAMP_NTZ, "2024-01-02T10:00:00Z", "2024-01-02T10:00:00+02:00"),
    ];
    for (sql_type, kept, changed) in cases {
        let table = [Target { name: "V".to_owned(), sql_type, nullable: true }];
        let is_refused = |text: String| {
            Survey::of(&input(text.as_bytes()), &Hints::default(), &table)
                .is_err_and(|error| error.message().contains("would change"))
        };
        for (value, expected) in [(kept, false), (changed, true)] {
            assert_eq!(is_refused(format!("v\n{value}\n")), expected, "{value}");
            assert_eq!(is_refused(format!("{{\"v\": \"{value}\"}}\n")), expected, "{value} in JSON");
        }
    }
}

#[test]
fn a_late_value_decides_the_type_on_any_thread() {
    let text = format!("a,b\n{}00123,1.005\n", "123456,7\n".repeat(300_000));
    let survey = Survey::of(&input(text.as_bytes()), &Hints::default(), &[]).unwrap();
    let types: Vec<_> =
        new_columns([&survey].into_iter(), &[]).unwrap().iter().map(|column| column.sql_type).collect();
    assert_eq!(types, [SqlType::TEXT, SqlType::Number { precision: 38, scale: 3 }]);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn amounts_read_the_same_in_either_style(cents in prop::collection::vec(-9_999_999_999_i64..9_999_999_999, 1..6)) {
        let file = |delimiter: &str, grouping: &str, mark: &str| {
            let row = |cents: &i64| {
                let whole = (cents.abs() / 100).to_string();
                let groups: Vec<_> = whole.as_bytes().rchunks(3).rev().map(|group| str::from_utf8(group).unwrap()).collect();
                let sign = if *cents < 0 { "-" } else { "" };
                format!("x{delimiter}\"{sign}{}{mark}{:02}\"\n", groups.join(grouping), cents.abs() % 100)
            };
            format!("k{delimiter}sum\n{}", cents.iter().map(row).collect::<String>())
        };
        let clean = load_new(&file(",", "", "."));
        prop_assert!(clean.starts_with("K TEXT|SUM FIXED\n"));
        for (delimiter, grouping, mark) in [(",", ",", "."), (";", ".", ","), ("\t", "\u{A0}", ","), (";", "'", ".")] {
            prop_assert_eq!(&load_new(&file(delimiter, grouping, mark)), &clean);
        }
    }

    #[test]
    fn no_text_makes_a_survey_panic(text in "([,;\t\"' \r\n./-]|[0-9]{1,4}|é|a|NA|Jan|\u{FEFF}){0,30}") {
        load_new(&text);
    }
}
