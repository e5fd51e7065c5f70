use moulin_types::{Error, ErrorCode, SqlType, TextFormats, Value};

use crate::testing::{describe, format, load, load_as, split, targets, try_format};
use crate::{BadRecord, Decoded, Decoder, Shape};

const INT: SqlType = SqlType::INTEGER;
const TEXT: SqlType = SqlType::TEXT;
const QUOTED: (&str, &str) = ("FIELD_OPTIONALLY_ENCLOSED_BY", "\"");
const HEADER: (&str, &str) = ("PARSE_HEADER", "true");

fn by_name(types: &[SqlType], case_sensitive: bool) -> Shape {
    Shape::ByName { targets: targets(types), case_sensitive }
}

#[test]
fn a_backslash_before_a_delimiter_is_named_as_the_cause_of_a_short_record() {
    let types = [INT, TEXT, INT];
    let [error] = &load("5,C:\\,9\n", &[], &types)[..] else { panic!("one record") };
    assert!(error.starts_with("1:8 100080 Number of columns in file (2) does not match"), "{error}");
    assert!(error.contains("ESCAPE_UNENCLOSED_FIELD"), "{error}");
    assert!(load("1,a,2\n5,C:\\,9\n", &[], &types)[1].contains("ESCAPE_UNENCLOSED_FIELD"));
    assert_eq!(load("5,C:\\,9\n", &[("ESCAPE_UNENCLOSED_FIELD", "NONE")], &types), ["5|C:\\|9"]);
}

#[test]
fn only_an_enclosed_empty_field_is_an_empty_string() {
    assert_eq!(load("4,,\"\",\\N\n", &[QUOTED], &[INT, TEXT, TEXT, TEXT]), ["4|NULL||NULL"]);
    assert_eq!(
        load(",1\n,\n", &[("EMPTY_FIELD_AS_NULL", "false")], &[TEXT, INT]),
        ["|1", "2:2 100038 Numeric value '' is not recognized. If it stands for NULL, add '' to NULL_IF"]
    );
}

#[test]
fn an_enclosed_line_that_looks_like_a_record_survives_every_block_boundary() {
    let (text, format) = ("1,\"p\n2,q\"\n".repeat(40), format(&[QUOTED]));
    let shape = Shape::Positional(targets(&[INT, TEXT]));
    for block_bytes in 1..=text.len() {
        let splitter = split(text.as_bytes(), &format, block_bytes).unwrap();
        assert_eq!(describe(splitter, &format, &shape).unwrap(), ["1|p\n2,q"; 40], "{block_bytes}");
    }
}

#[test]
fn quotes_are_data_unless_they_are_enabled_and_start_the_field() {
    assert_eq!(load("\"a\",5\" b\n", &[], &[TEXT, TEXT]), ["\"a\"|5\" b"]);
    assert_eq!(load("\"a\"\"b\",5\" c\n \"d\",e\n", &[QUOTED], &[TEXT, TEXT]), ["a\"b|5\" c", " \"d\"|e"]);
    assert_eq!(load(" \" d \" , e\t\n", &[QUOTED, ("TRIM_SPACE", "true")], &[TEXT, TEXT]), [" d |e"]);
    assert_eq!(load("'it''s'\n", &[("FIELD_OPTIONALLY_ENCLOSED_BY", "0x27")], &[TEXT]), ["it's"]);
}

#[test]
fn each_escape_acts_in_its_own_kind_of_field() {
    let text = r#""a\"b\\c\d",e\,f\\g\h"#;
    assert_eq!(load(text, &[QUOTED, ("ESCAPE", "\\")], &[TEXT, TEXT]), [r#"a"b\c\d|e,f\g\h"#]);
    assert_eq!(load("\"a\\\",b\\\nc\n", &[QUOTED], &[TEXT, TEXT]), ["a\\|b\nc"]);
    assert_eq!(load("\\\\N,\\N\n", &[], &[TEXT, TEXT]), ["\\N|NULL"]);
}

#[test]
fn null_if_replaces_the_default_and_applies_to_any_type() {
    let options = [QUOTED, ("NULL_IF", "-1;NULL;1900-01-01")];
    let types = [INT, TEXT, SqlType::Date];
    assert_eq!(
        load("-1,\"NULL\",1900-01-01\n-10,\\N,1900-01-02\n", &options, &types),
        ["NULL|NULL|NULL", "-10|\\N|1900-01-02"]
    );
}

#[test]
fn delimiters_may_be_long_spelled_out_or_absent() {
    for cent in ["¢", "0xC2A2", "\\xC2\\xA2", "\\302\\242", "\u{C2}\u{A2}", "0xA2"] {
        assert_eq!(load("a¢b\n", &[("FIELD_DELIMITER", cent)], &[TEXT, TEXT]), ["a|b"], "{cent}");
    }
    assert_eq!(load("a\tb\n", &[("FIELD_DELIMITER", "\\t")], &[TEXT, TEXT]), ["a|b"]);
    let long = [("FIELD_DELIMITER", "<>"), ("RECORD_DELIMITER", "END")];
    assert_eq!(load("a<b<>c\nENDd<>EN", &long, &[TEXT, TEXT]), ["a<b|c\n", "d|EN"]);
    assert_eq!(load("a,b\r\nc\n", &[("FIELD_DELIMITER", "NONE")], &[TEXT]), ["a,b", "c"]);
    assert_eq!(load("a\nb,c\n", &[("RECORD_DELIMITER", "NONE")], &[TEXT, TEXT]), ["a\nb|c\n"]);
    assert_eq!(load("a\nb\r\nc\r\n", &[("RECORD_DELIMITER", "\r\n")], &[TEXT]), ["a\nb", "c"]);
}

#[test]
fn errors_name_the_line_character_and_value() {
    let text = "id,name,day\n1,\"é\nx\",soon\n2,toolong,2024-01-01\n3,c\n4,d,2024-01-01,e\n,f,\n\\N,g,\n5,\"h\"i,\n6,j,\n7,\"k";
    let mut targets = targets(&[INT, SqlType::Varchar { length: 3 }, SqlType::Date]);
    targets[0].nullable = false;
    assert_eq!(
        load_as(text, &[QUOTED, ("SKIP_HEADER", "1")], &Shape::Positional(targets)).unwrap(),
        [
            "6|j|NULL",
            "3:4 100040 Date 'soon' is not recognized",
            "4:3 100074 User character length limit (3) exceeded by string 'toolong'",
            "5:4 100068 End of record reached while expected to parse column 'C3'",
            "6:15 100016 Field delimiter ',' found while expecting record delimiter '\\n'",
            "7:1 100088 NULL result in a non-nullable column",
            "8:1 100072 NULL result in a non-nullable column",
            "9:6 100065 Found character 'i' instead of field delimiter ','",
            "11:3 100065 Matching enclosing character '\"' not found before end of file",
        ]
    );
}

#[test]
fn ragged_and_blank_records_load_when_asked() {
    let lenient = ("ERROR_ON_COLUMN_COUNT_MISMATCH", "false");
    assert_eq!(load("1\n2,3,4\n5,6\n", &[lenient], &[INT, INT]), ["1|NULL", "2|3", "5|6"]);
    assert_eq!(load("\n1,2\r\n\r\n\n3,4", &[("SKIP_BLANK_LINES", "true")], &[INT, INT]), ["1|2", "3|4"]);
    assert_eq!(
        load("1,2\n \t \n", &[("SKIP_BLANK_LINES", "true"), ("TRIM_SPACE", "true")], &[INT, INT]),
        ["1|2"]
    );
    assert!(load("1,2\n\n", &[], &[INT, INT])[1].starts_with("2:1 100068"));
}

#[test]
fn without_multi_line_an_open_quote_spoils_one_line() {
    assert_eq!(
        load("1,\"a\n2,b\n", &[QUOTED, ("MULTI_LINE", "false")], &[INT, TEXT]),
        ["2|b", "1:5 100065 Record delimiter '\\n' found within a field, with MULTI_LINE = FALSE"]
    );
}

#[test]
fn invalid_utf8_is_rejected_or_replaced() {
    let text = b"a\xFFb\nc\n";
    assert!(
        load(text, &[], &[TEXT])[1].starts_with("1:1 100144 Invalid UTF8 detected in string 'a\u{FFFD}b'")
    );
    assert_eq!(load(text, &[("REPLACE_INVALID_CHARACTERS", "true")], &[TEXT]), ["a\u{FFFD}b", "c"]);
}

#[test]
fn the_formats_of_values_apply() {
    let options = [
        ("DATE_FORMAT", "YYYY-DD-MM"),
        ("TIME_FORMAT", "HH24.MI"),
        ("TIMESTAMP_FORMAT", "YYYY-DD-MM HH24:MI:SS"),
        ("BINARY_FORMAT", "BASE64"),
        QUOTED,
    ];
    let types = [SqlType::Date, SqlType::TIME, SqlType::TIMESTAMP_NTZ, SqlType::BYTES, SqlType::Variant];
    assert_eq!(
        load("2024-01-02,13.05,2024-01-02 03:04:05,aGk=,\"[1,2]\"\n", &options, &types),
        ["2024-02-01|13:05:00|2024-02-01 03:04:05.000|6869|[1,2]"]
    );
}

#[test]
fn a_local_timestamp_is_read_in_the_sessions_zone() {
    let session = TextFormats {
        time_zone: TextFormats::time_zone_named("Asia/Tokyo").unwrap(),
        ..TextFormats::default()
    };
    let (format, shape) = (format(&[]), Shape::Positional(targets(&[SqlType::TIMESTAMP_LTZ])));
    let mut decoder = Decoder::new(&format, &shape, &session).unwrap();
    let splitter = split(b"2024-01-01 09:00:00\n2024-01-01 00:00:00Z\n", &format, 100).unwrap();
    let (loaded, _) = crate::testing::drain(splitter, &shape, |block| decoder.decode(block)).unwrap();
    assert_eq!(loaded.rows[0], loaded.rows[1]);
}

#[test]
fn a_header_matches_fields_to_columns() {
    let text = "\u{FEFF}\"extra\nname\",c2,C1\nx,2,1\ny,oops,3\n";
    assert_eq!(
        load_as(text, &[HEADER, QUOTED], &by_name(&[INT; 3], false)).unwrap(),
        ["1|2|NULL", "4:3 100038 Numeric value 'oops' is not recognized"]
    );
    assert_eq!(load_as(text, &[HEADER, QUOTED], &by_name(&[INT; 2], true)).unwrap(), ["1|NULL", "3|NULL"]);
    let twice = load_as("c1,C1\n1,2\n", &[HEADER], &by_name(&[INT], false)).unwrap_err();
    assert_eq!(twice.message(), "Several fields of the header match column 'C1'");
    assert!(load_as("", &[], &by_name(&[INT], false)).unwrap_err().message().contains("PARSE_HEADER"));
    assert!(load_as("", &[HEADER], &Shape::Positional(targets(&[INT]))).is_err());
    assert_eq!(load_as("h\n1\n", &[HEADER], &Shape::Raw { fields: vec![1] }).unwrap(), ["1"]);
}

#[test]
fn one_decoder_follows_the_header_of_each_file() {
    let (format, shape) = (format(&[HEADER]), by_name(&[INT, INT], false));
    let mut decoder = Decoder::new(&format, &shape, TextFormats::standard()).unwrap();
    let [first, second] = ["c1,c2\n1,2\n", "c2,x,c1\n2,0,1\n"].map(|text| {
        let block = split(text.as_bytes(), &format, 100).unwrap().next_block().unwrap().unwrap();
        decoder.decode(&block).unwrap().batch
    });
    assert_eq!((first.num_rows(), &first), (1, &second));
}

#[test]
fn a_transform_gets_the_fields_it_names() {
    assert_eq!(load_as("a,b,c\nd\n", &[], &Shape::Raw { fields: vec![3, 1] }).unwrap(), ["c|a", "NULL|d"]);
    assert_eq!(load_as("a\nb\n", &[], &Shape::Raw { fields: Vec::new() }).unwrap().len(), 2);
}

fn decode(text: &str, options: &[(&str, &str)], shape: &Shape) -> (Decoder, Decoded) {
    let format = format(options);
    let block = split(text.as_bytes(), &format, 1 << 20).unwrap().next_block().unwrap().unwrap();
    let mut decoder = Decoder::new(&format, shape, TextFormats::standard()).unwrap();
    let decoded = decoder.decode(&block).unwrap();
    (decoder, decoded)
}

#[test]
fn every_bad_record_is_explained_and_any_row_can_be_traced() {
    let text = "x\n\n1,2\n".repeat(5000) + "7\n\n\n8";
    let (_, decoded) = decode(&text, &[("SKIP_BLANK_LINES", "true")], &Shape::Positional(targets(&[INT])));
    let place = |bad: BadRecord| (bad.record, bad.line, bad.byte_offset, bad.raw.to_vec(), bad.error.code());
    let expected = (0..5000).flat_map(|n| {
        [
            (2 * n, 3 * n, 7 * n, b"x\n".to_vec(), ErrorCode::BadNumber),
            (2 * n + 1, 3 * n + 2, 7 * n + 3, b"1,2\n".to_vec(), ErrorCode::UnexpectedDelimiter),
        ]
    });
    assert!(decoded.bad().map(Result::unwrap).map(place).eq(expected));
    let blamed = decoded.blame([0, 1].map(|row| (row, None, Error::cancelled())));
    assert!(blamed.map(Result::unwrap).map(place).eq([
        (10_000, 15_000, 35_000, b"7\n".to_vec(), ErrorCode::Cancelled),
        (10_001, 15_003, 35_004, b"8".to_vec(), ErrorCode::Cancelled),
    ]));
}

#[test]
fn saved_records_are_read_apart_under_their_header() {
    let (_, rejected) = decode("x,c1\n0,a\n", &[HEADER, QUOTED], &by_name(&[INT], false));
    let raw = rejected.bad().next().unwrap().unwrap().raw;
    let mut decoder =
        Decoder::new(&format(&[HEADER, QUOTED]), &by_name(&[TEXT], false), TextFormats::standard()).unwrap();
    let records: [&[u8]; 6] = [b"0,\"open", &raw, b"0,b\n0,c", b"0,\xC3", b"\xA9,d", b""];
    let decoded = decoder.decode_saved(rejected.header(), &records).unwrap();
    assert_eq!((decoded.records, &decoded.rejected[..]), (6, &[0, 2, 3, 5][..]));
    assert_eq!([0, 1].map(|row| Value::at(TEXT, decoded.batch.column(0), row)), ["a".into(), "d".into()]);
    assert!(decoded.bad().map(Result::unwrap).all(|bad| *bad.raw == *records[bad.record as usize]));
}

#[test]
fn unmatched_fields_and_missing_columns_are_reported() {
    let mut targets = targets(&[INT; 3]);
    targets[2].nullable = false;
    let (_, decoded) =
        decode("new,c1,NEW,,b\n1,2,3,4,5\n", &[HEADER], &Shape::ByName { targets, case_sensitive: false });
    assert_eq!(
        (decoded.unmatched, decoded.missing, decoded.fields_max),
        (vec!["new".into(), "b".into()], vec![2], 5)
    );
}

#[test]
fn long_text_is_cut_between_characters_when_asked() {
    let session = TextFormats { truncate_text: true, ..TextFormats::default() };
    let (format, shape) = (format(&[]), Shape::Positional(targets(&[SqlType::Varchar { length: 2 }])));
    let mut decoder = Decoder::new(&format, &shape, &session).unwrap();
    let splitter = split("éé€\nabc\na\n".as_bytes(), &format, 100).unwrap();
    let (loaded, _) = crate::testing::drain(splitter, &shape, |block| decoder.decode(block)).unwrap();
    assert_eq!(loaded.rows, ["éé", "ab", "a"].map(|text| vec![Value::from(text)]));
}

#[test]
fn a_likely_mistake_is_named_with_the_option_that_mends_it() {
    let types = [INT, TEXT, SqlType::Date];
    for (text, options, hint) in [
        (&b"1;a;2024-01-02\n"[..], &[][..], "with FIELD_DELIMITER = ';'"),
        (b"1\ta,b\t2024-01-02\n", &[], "with FIELD_DELIMITER = '\\t'"),
        (b"1|a|2024-01-02\n", &[("ERROR_ON_COLUMN_COUNT_MISMATCH", "false")], "with FIELD_DELIMITER = '|'"),
        (b"\"1\";\"a\";\"2024-01-02\"\n", &[QUOTED], "with FIELD_DELIMITER = ';'"),
        (b"1;\"a;b\";2024-01-02\n", &[], "with FIELD_DELIMITER = ';' FIELD_OPTIONALLY_ENCLOSED_BY = '\"'"),
        (b"1,\"a,b\",2024-01-02\n", &[], "with FIELD_OPTIONALLY_ENCLOSED_BY = '\"'"),
        (b"\"1\",a,2024-01-02\n", &[], "set FIELD_OPTIONALLY_ENCLOSED_BY = '\"'"),
        (b"1,\"a\nb\",2024-01-02\n", &[], "set FIELD_OPTIONALLY_ENCLOSED_BY = '\"'"),
        (b"1, \"a,b\",2024-01-02\n", &[QUOTED], "with TRIM_SPACE = TRUE"),
        (b"1,\"a\\\"b\",2024-01-02\n", &[QUOTED], r"with ESCAPE = '\\'"),
        (b"id,name,day\n", &[], "set SKIP_HEADER = 1"),
        (b"Report\nc1,c2,c3\n", &[("SKIP_HEADER", "1")], "set SKIP_HEADER = 2"),
        (b"Sales report\n", &[], "set SKIP_HEADER to their number of lines"),
        (b"Sales report,,\n", &[], "set SKIP_HEADER to their number of lines"),
        (b"\n", &[], "SKIP_BLANK_LINES = TRUE"),
        (b"1,a,2024-01-02,\n", &[], "set ERROR_ON_COLUMN_COUNT_MISMATCH = FALSE"),
        (b"1,a,2024-01-02\r2,b,2024-01-02\r", &[], r"RECORD_DELIMITER = '\r'"),
        (b"1,caf\xE9,2024-01-02\n", &[], "set ENCODING"),
        (b"NULL,a,2024-01-02\n", &[], "add 'NULL' to NULL_IF"),
        (b"1,a,31.01.2024\n", &[], "with DATE_FORMAT = 'DD.MM.YYYY'"),
        (b"1,a,02-01-2024\n", &[], "with DATE_FORMAT = 'DD-MM-YYYY' or 'MM-DD-YYYY'"),
        (b"1,a,20240102\n", &[], "with DATE_FORMAT = 'YYYYMMDD'"),
        (b"1,a,45293\n", &[], "spreadsheet"),
        (b"  \n", &[], "SKIP_BLANK_LINES = TRUE TRIM_SPACE = TRUE"),
        (b"1,a,31/01/24\n", &[], "with DATE_FORMAT = 'DD/MM/YY'"),
        (b"\"1,5\",a,2024-01-02\n", &[QUOTED], "REPLACE in a transform"),
        (b"{\"id\":1,\"name\":\"a\",\"day\":null}\n", &[], "set TYPE = JSON"),
        (b"<?xml version=\"1.0\"?>\n", &[], "set TYPE = XML"),
    ] {
        let error = &load(text, options, &types)[0];
        assert!(error.contains(hint), "{error}");
    }
}

#[test]
fn a_misread_header_does_not_load_as_nulls() {
    for (text, hint) in [
        ("c1;c2\n1;2\n", "FIELD_DELIMITER = ';'"),
        ("\"c1\",\"c2\"\n1,2\n", "FIELD_OPTIONALLY_ENCLOSED_BY"),
        ("c1, c2\n1, 2\n", "TRIM_SPACE = TRUE"),
        ("Report,\n,\nc1,c2\n1,2\n", "Line 3 does"),
        ("{\"c1\":1}\n{\"c1\":2}\n", "TYPE = JSON"),
    ] {
        let format = format(&[HEADER]);
        let splitter = split(text.as_bytes(), &format, 1 << 20).unwrap();
        let error = describe(splitter, &format, &by_name(&[INT; 2], false)).unwrap_err();
        assert!(error.message().contains(hint), "{error}");
    }
}

#[test]
fn wrong_options_are_refused_by_name() {
    for (options, named) in [
        (&[("TYPE", "custom")][..], "CUSTOM"),
        (&[("TYPE", "TSV")], "TYPE"),
        (&[("STRIP_OUTER_ARRAY", "true")], "STRIP_OUTER_ARRAY"),
        (&[("COMPRESSION", "LZO")], "COMPRESSION"),
        (&[("ENCODING", "IBM420")], "IBM420"),
        (&[("VALIDATE_UTF8", "false")], "VALIDATE_UTF8"),
        (&[("ESCAPE", "ab")], "ESCAPE"),
        (&[("FIELD_OPTIONALLY_ENCLOSED_BY", "|")], "FIELD_OPTIONALLY_ENCLOSED_BY"),
        (&[("FIELD_DELIMITER", "123456789012345678901")], "FIELD_DELIMITER"),
        (&[("FIELD_DELIMITER", "aa"), ("RECORD_DELIMITER", "aab")], "RECORD_DELIMITER"),
        (&[("FIELD_DELIMITER", "\\")], "ESCAPE_UNENCLOSED_FIELD"),
        (&[HEADER, ("SKIP_HEADER", "1")], "SKIP_HEADER"),
    ] {
        let error = try_format(options).unwrap_err();
        assert!(error.message().contains(named) && error.code() != ErrorCode::Internal, "{error}");
    }
}

#[test]
fn properties_show_values_beside_defaults() {
    let properties = format(&[("FIELD_DELIMITER", "\t"), ("SKIP_HEADER", "2")]).properties();
    let row = |name| {
        let property = properties.iter().find(|property| property.name == name).unwrap();
        format!("{} {} {}", property.value.type_name(), property.value, property.default)
    };
    assert_eq!(row("FIELD_DELIMITER"), "String \\t ,");
    assert_eq!(row("SKIP_HEADER"), "Integer 2 0");
    assert_eq!(row("NULL_IF"), r"List [\\N] [\\N]");
    assert_eq!(row("FIELD_OPTIONALLY_ENCLOSED_BY"), "String NONE NONE");
}
