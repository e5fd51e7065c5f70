//! The readers against other writers. `integration/tests/test_columnar_*.py` covers each type and codec.

use std::io::Cursor;
use std::sync::Arc;

use ::parquet::arrow::ArrowWriter;
use ::parquet::basic::{Compression, Encoding};
use ::parquet::file::properties::{WriterProperties, WriterVersion};
use arrow::array::{ArrayRef, AsArray, Int64Array, ListArray, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use moulin_types::variant::{JsonStyle, VariantColumn, VariantWriter, to_json};
use moulin_types::{SqlType, TextFormats, TimestampKind};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use serde_json::json;

use super::fit::{Fitter, Flaws};
use super::meaning::{MICROS, MILLIS, Meaning, NANOS};
use super::scribe::Style;
use super::values::{Kind, Stored, Values};
use super::*;
use crate::testing::{format, seeded, split};
use crate::{Decoder, Shape};

type Row = (Option<i64>, Option<String>, Option<Vec<Option<i64>>>);

fn integer() -> impl Strategy<Value = i64> {
    (any::<i64>(), 0..64u32).prop_map(|(bits, shift)| bits >> shift)
}

fn rows() -> impl Strategy<Value = Vec<Row>> {
    let row =
        (option::of(integer()), option::of("[abé]{0,15}"), option::of(vec(option::of(integer()), 0..4)));
    vec((row, prop_oneof![4 => Just(1), 1 => 1..30usize]), 0..40)
        .prop_map(|runs| runs.into_iter().flat_map(|(row, times)| vec![row; times]).collect())
}

fn expected(rows: &[Row]) -> Vec<String> {
    rows.iter().map(|(a, b, c)| json!({"a": a, "b": b, "c": c}).to_string()).collect()
}

/// `style` picks among dictionaries, page versions, encodings and codecs.
fn parquet_file(rows: &[Row], style: u8, page_rows: usize, group_rows: usize) -> Vec<u8> {
    let columns: [(_, ArrayRef); 3] = [
        ("a", Arc::new(Int64Array::from_iter(rows.iter().map(|row| row.0)))),
        ("b", Arc::new(StringArray::from_iter(rows.iter().map(|row| row.1.clone())))),
        (
            "c",
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(rows.iter().map(|row| row.2.clone()))),
        ),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut properties = WriterProperties::builder()
        .set_dictionary_enabled(style & 1 == 1)
        .set_dictionary_page_size_limit(100)
        .set_writer_version(
            [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0][usize::from(style >> 1 & 1)],
        )
        .set_write_batch_size(page_rows)
        .set_data_page_row_count_limit(page_rows)
        .set_max_row_group_row_count(Some(group_rows));
    if style & 4 != 0 {
        properties = properties
            .set_column_encoding("a".into(), Encoding::BYTE_STREAM_SPLIT)
            .set_column_encoding("b".into(), Encoding::DELTA_LENGTH_BYTE_ARRAY);
    }
    if style & 8 != 0 {
        properties = properties.set_compression(Compression::SNAPPY);
    }
    if style & 12 == 8 {
        properties = properties.set_column_encoding("b".into(), Encoding::PLAIN);
    }
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn long(number: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::encode_varint((number << 1 ^ number >> 63).cast_unsigned(), &mut bytes);
    bytes
}

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&long(bytes.len() as i64), bytes].concat()
}

/// Written from the specification, with arrays in the form that gives their size.
fn avro_file(rows: &[Row], piece_rows: usize) -> Vec<u8> {
    let schema = r#"{"type": "record", "name": "r", "fields": [{"name": "a", "type": ["null", "long"]},
        {"name": "b", "type": ["null", "string"]},
        {"name": "c", "type": ["null", {"type": "array", "items": ["null", "long"]}]}]}"#;
    let optional = |value: Option<Vec<u8>>| value.map_or(vec![0], |bytes| [vec![2], bytes].concat());
    let array = |items: &Vec<Option<i64>>| match items
        .iter()
        .flat_map(|item| optional(item.map(long)))
        .collect::<Vec<_>>()
    {
        bytes if bytes.is_empty() => vec![0],
        bytes => [long(-(items.len() as i64)), counted(&bytes), vec![0]].concat(),
    };
    let record = |(a, b, c): &Row| {
        [a.map(long), b.as_ref().map(|b| counted(b.as_bytes())), c.as_ref().map(array)].map(optional).concat()
    };
    let mut file =
        [b"Obj\x01\x02".to_vec(), counted(b"avro.schema"), counted(schema.as_bytes()), vec![0], vec![7; 16]]
            .concat();
    for piece in rows.chunks(piece_rows) {
        file.extend(
            [long(piece.len() as i64), counted(&Vec::from_iter(piece.iter().flat_map(record))), vec![7; 16]]
                .concat(),
        );
    }
    file
}

/// Each record as JSON. The blocks are decoded last first, on two threads.
fn read(file: &[u8], type_name: &str, block_bytes: usize) -> Result<Vec<String>> {
    let options = [("TYPE", type_name), ("USE_VECTORIZED_SCANNER", "true")];
    let format = format(&options[..if type_name == "PARQUET" { 2 } else { 1 }]);
    let mut splitter = split(file, &format, block_bytes)?;
    let blocks: Vec<_> = std::iter::from_fn(|| splitter.next_block().transpose()).collect::<Result<_>>()?;
    let decode = |block| {
        let decoded =
            Decoder::new(&format, &Shape::Raw { fields: vec![1] }, TextFormats::standard())?.decode(block)?;
        let records = VariantColumn::new(decoded.batch.column(0));
        Ok(records
            .iter()
            .flatten()
            .map(|record| to_json(record, JsonStyle::Compact, TextFormats::standard()))
            .collect())
    };
    std::thread::scope(|scope| {
        scope.spawn(|| blocks.iter().rev().step_by(2).for_each(|block| drop(decode(block))));
        Ok(blocks.iter().map(decode).collect::<Result<Vec<Vec<_>>>>()?.concat())
    })
}

fn meanings() -> impl Strategy<Value = Meaning> {
    let timestamp = |(kind, unit)| Meaning::Timestamp { kind, unit };
    let (kinds, units) =
        (vec![TimestampKind::Ntz, TimestampKind::Ltz], prop::sample::select(vec![MILLIS, MICROS, NANOS]));
    let others = [
        Meaning::Unsigned32,
        Meaning::Unsigned64,
        Meaning::Float32,
        Meaning::Float64,
        Meaning::Date,
        Meaning::Boolean,
    ];
    prop_oneof![
        (0..20u32).prop_map(|scale| Meaning::Decimal { precision: 19, scale }),
        (prop::sample::select(kinds), units.clone()).prop_map(timestamp),
        units.prop_map(|unit| Meaning::Time { unit }),
        prop::sample::select(others.to_vec()),
    ]
}

fn column_types() -> Vec<SqlType> {
    let numbers =
        [(38, 0), (38, 20), (9, 2), (18, 0)].map(|(precision, scale)| SqlType::Number { precision, scale });
    let millis = SqlType::Timestamp { kind: TimestampKind::Ntz, scale: 3 };
    let times = [
        SqlType::TIMESTAMP_NTZ,
        SqlType::TIMESTAMP_LTZ,
        SqlType::TIMESTAMP_TZ,
        millis,
        SqlType::Time { scale: 2 },
    ];
    [&numbers[..], &times, &[SqlType::Float, SqlType::Date, SqlType::Boolean]].concat()
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn parquet_rows_do_not_depend_on_pages_groups_or_blocks(
        rows in rows(), style in 0..16u8, page_rows in 1..50usize, group_rows in 1..200usize, block_bytes in 1..2000usize,
    ) {
        prop_assert_eq!(read(&parquet_file(&rows, style, page_rows, group_rows), "PARQUET", block_bytes)?, expected(&rows));
    }

    /// The reference is the `snap` crate and the specification of PLAIN.
    #[test]
    fn a_stored_page_is_the_values_of_its_block(
        texts in vec(option::weighted(0.9, "[abé]{8,30}"), 60..150), is_v2: bool, page_rows in 20..50usize, wanted in 0..3usize,
    ) {
        let rows: Vec<Row> = texts.into_iter().map(|text| (None, text.map(|text| text.repeat(3)), None)).collect();
        let format = format(&[("TYPE", "PARQUET")]);
        let mut splitter = split(&parquet_file(&rows, 8 + 2 * u8::from(is_v2), page_rows, 1000), &format, 1 << 20)?;
        let shape = Shape::Members(vec![Target { name: "b".into(), sql_type: SqlType::TEXT, nullable: true }]);
        // The blocks before it are dropped unread.
        let Some(block) = std::iter::from_fn(|| splitter.next_block().unwrap()).nth(wanted) else { return Ok(()) };
        let decoded = Decoder::new(&format, &shape, TextFormats::standard())?.decode(&block)?;
        let rows = rows.chunks(page_rows).nth(wanted).unwrap();
        let (column, texts) = (decoded.batch.column(0), rows.iter().map(|row| row.1.as_deref()));
        prop_assert!(column.as_string_view().iter().eq(texts.clone()));
        if rows.len() == page_rows {
            let [page] = &decoded.stored_pages[..] else { panic!("no stored page") };
            prop_assert!(page.holds(column) && !page.holds(&column.slice(1, rows.len() - 1)) && page.has_levels != is_v2);
            let plain = snap::raw::Decoder::new().decompress_vec(&page.bytes)?;
            let values = texts.flatten().flat_map(|text| [&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat());
            let levels = if is_v2 { 0 } else { 4 + usize::from(plain[0]) };
            prop_assert_eq!((plain.len(), &plain[levels..]), (page.plain_bytes, &Vec::from_iter(values)[..]));
        }
    }

    #[test]
    fn avro_rows_do_not_depend_on_pieces_or_blocks(rows in rows(), piece_rows in 1..100usize, block_bytes in 1..600usize) {
        prop_assert_eq!(read(&avro_file(&rows, piece_rows), "AVRO", block_bytes)?, expected(&rows));
    }

    #[test]
    fn damage_is_a_fault_of_the_file_and_no_panic(rows in rows(), style in 0..16u8, damage in vec(any::<(prop::sample::Index, u8)>(), 5)) {
        for (type_name, file) in [("PARQUET", parquet_file(&rows, style, 20, 100)), ("AVRO", avro_file(&rows, 50))] {
            for (at, byte) in &damage {
                let mut file = file.clone();
                *at.get_mut(&mut file) = *byte;
                if let Err(error) = read(&file, type_name, 300) {
                    prop_assert!(!error.is_transient() && error.code() != ErrorCode::Internal && error != Error::from(PANICKED), "{error}");
                }
            }
        }
    }

    #[test]
    fn kernels_give_what_casting_a_variant_gives(meaning in meanings(), words in vec(integer(), 1..3), is_utc: bool) {
        let (rows, mut formats) = (words.len(), TextFormats::default());
        formats.time_zone = TextFormats::time_zone_named(if is_utc { "UTC" } else { "Asia/Kolkata" })?;
        let (style, scratch) = (Style::default(), VariantWriter::default());
        let (trim_space, null_if, keeps_json_null, is_cast) = (false, Vec::new(), false, true);
        let mut fitter = Fitter { style, formats, trim_space, null_if, keeps_json_null, is_cast, scratch, rounded: Vec::new() };
        let mut fit = |values: &Values, sql_type| {
            let (target, mut flaws) = (Target { name: String::new(), sql_type, nullable: true }, Flaws::new());
            (fitter.fit(values, rows, (0, &target), &mut flaws).unwrap(), flaws)
        };
        let stored = Values::new(None, Kind::Scalars(meaning, Stored::Words(words.into())));
        let variants = Values::of_variants(&fit(&stored, SqlType::Variant).0);
        for sql_type in column_types() {
            let [direct, cast] = [&stored, &variants].map(|values| {
                let (array, flaws) = fit(values, sql_type);
                format!("{:?}", (Vec::from_iter((0..rows).map(|row| moulin_types::Value::at(sql_type, &array, row))), flaws))
            });
            prop_assert_eq!(direct, cast, "{}", sql_type);
        }
    }
}

#[test]
fn a_failure_to_read_is_not_blamed_on_the_file() {
    struct Flaky(Vec<u8>);
    impl ReadAt for Flaky {
        fn size(&self) -> u64 {
            self.0.size()
        }

        fn read_at(&self, buffer: &mut [u8], offset: u64) -> std::io::Result<usize> {
            if offset == 4 {
                Err(std::io::ErrorKind::ConnectionReset.into())
            } else {
                self.0.read_at(buffer, offset)
            }
        }
    }
    let (format, shape) = (format(&[("TYPE", "PARQUET")]), Shape::Raw { fields: vec![1] });
    let file = Arc::new(Flaky(parquet_file(&[(Some(1), None, None)], 0, 1, 1)));
    let limits = Limits::new(&format, &shape, 1 << 20);
    let mut splitter =
        crate::Splitter::open_file(Box::new(Cursor::new([])), file, "", &format, limits).unwrap();
    let block = splitter.next_block().unwrap().unwrap();
    let error = Decoder::new(&format, &shape, TextFormats::standard()).unwrap().decode(&block).unwrap_err();
    assert!(error.is_transient(), "{error}");
}

#[test]
fn a_lone_datum_is_bounded_in_depth_and_size() {
    let json_of = |schema: &str, referenced: &[&str], mut datum: &[u8]| {
        let (schema, mut writer) = (AvroSchema::parse(schema, referenced)?, VariantWriter::default());
        let variant = writer.build(|writer| schema.write_datum(&mut datum, writer))?;
        Ok::<_, Error>(to_json(variant.unwrap(), JsonStyle::Compact, TextFormats::standard()))
    };
    let link =
        r#"{"type": "record", "name": "a.link", "fields": [{"name": "next", "type": ["null", "link"]}]}"#;
    assert_eq!(json_of(r#""a.link""#, &[link], &[2, 0]).unwrap(), r#"{"next":{"next":null}}"#);
    assert!(json_of(link, &[], &[vec![2; 500], vec![0]].concat()).is_ok());
    assert_eq!(json_of(link, &[], &[2; 10_000]).unwrap_err().code(), ErrorCode::LimitExceeded);
    let error = json_of(r#"{"type": "array", "items": "null"}"#, &[], &long(1 << 50)).unwrap_err();
    assert!(error.message().contains("memory limit"), "{error}");
}
