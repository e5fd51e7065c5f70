use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Int64Array, RecordBatch, StringViewArray};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use moulin_types::form::{to_form, wide_array};
use moulin_types::{Form, Result, SqlType, StoredPage};
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use tempfile::TempDir;

mod picked;

use super::testing::{Random, TYPES, array};
use super::writer::Limits;
use super::*;
use crate::{Column, TableSchema};

struct Table {
    dir: TempDir,
    files: Arc<PartitionFiles>,
    schema: TableSchema,
}

impl Table {
    /// Field ids run against the order of the columns.
    fn new(types: &[SqlType]) -> Self {
        let dir = TempDir::new().unwrap();
        let files = Arc::new(PartitionFiles::open(dir.path().to_owned()).unwrap());
        let columns = types.iter().enumerate().map(|(index, &sql_type)| {
            Column::new((types.len() - index) as u32, format!("C{index}"), sql_type)
        });
        Self { dir, files, schema: TableSchema { columns: columns.collect() } }
    }

    fn writer(&self) -> PartitionWriter {
        PartitionWriter::new(self.files.clone(), &self.schema)
    }

    fn write(&self, batches: impl IntoIterator<Item = Vec<ArrayRef>>) -> Vec<NewPartition> {
        let mut writer = self.writer();
        batches.into_iter().for_each(|arrays| writer.write(&batch(arrays)).unwrap());
        writer.finish().unwrap()
    }

    fn wanted(&self, index: usize, form: Form) -> WantedColumn {
        let Column { field_id, sql_type, .. } = self.schema.columns[index];
        WantedColumn { field_id, sql_type, form }
    }

    fn read(&self, partition: &NewPartition, wanted: WantedColumn) -> Result<ArrayRef> {
        let reader = PartitionReader::open(&self.files, &partition.data, partition.checksum, &[wanted], 700)?;
        Ok(joined(reader.map(|batch| Ok(batch?.1.remove(0))).collect::<Result<_>>()?))
    }

    fn bytes(&self, partition: &NewPartition) -> Bytes {
        match &partition.data {
            PartitionData::Inline(bytes) => bytes.clone(),
            PartitionData::File(key) => fs::read(self.files.path(key)).unwrap().into(),
        }
    }

    fn footer(&self, partition: &NewPartition) -> ParquetMetaData {
        ParquetMetaDataReader::new().parse_and_finish(&self.bytes(partition)).unwrap()
    }

    fn file_count(&self) -> usize {
        fs::read_dir(self.dir.path()).unwrap().count()
    }
}

fn batch(arrays: Vec<ArrayRef>) -> RecordBatch {
    RecordBatch::try_from_iter(arrays.into_iter().map(|array| ("", array))).unwrap()
}

fn joined(arrays: Vec<ArrayRef>) -> ArrayRef {
    concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap()
}

fn numbers(values: impl IntoIterator<Item = i128>) -> ArrayRef {
    wide_array(Decimal128Array::from_iter_values(values))
}

fn random_numbers(rows: usize) -> ArrayRef {
    let mut random = Random::new(7);
    Arc::new(Int64Array::from_iter_values((0..rows).map(|_| (random.next() >> 8) as i64)))
}

/// Checks a column's statistics against its values, which are in their wide form.
fn check_stats(stats: &ColumnStats, sql_type: SqlType, values: &ArrayRef) {
    assert_eq!(stats.nulls, values.null_count() as u64);
    if sql_type.has_two_forms() {
        assert_eq!(stats.wide, to_form(sql_type, values, Form::Narrow).is_err());
    }
    let integers: Vec<i128> = match values.data_type() {
        DataType::Struct(_) => return assert_eq!(stats.bounds, None),
        DataType::Float64 => {
            let mut values: Vec<f64> = values.as_primitive::<Float64Type>().iter().flatten().collect();
            values.sort_by(f64::total_cmp);
            let Some(Bounds::Float(min, max)) = stats.bounds else {
                return assert!(values.is_empty() || values.iter().any(|value| value.is_nan()));
            };
            let (bounds, ends) = ([min, max].map(f64::from_bits), [values[0], values[values.len() - 1]]);
            assert!(bounds[0].total_cmp(&ends[0]).is_le() && bounds[1].total_cmp(&ends[1]).is_ge());
            return assert_eq!(bounds, ends);
        }
        DataType::Utf8View | DataType::BinaryView => {
            let values = cast(values, &DataType::BinaryView).unwrap();
            let values: BTreeSet<&[u8]> = values.as_binary_view().iter().flatten().collect();
            let (min, max) = match &stats.bounds {
                Some(Bounds::Text(min, max)) => (min.as_bytes(), max.as_bytes()),
                Some(Bounds::Binary(min, max)) => (&min[..], &max[..]),
                _ => return assert!(values.last().is_none_or(|max| max.len() > 16 && max[0] >= 0xF4)),
            };
            let (least, greatest) = (*values.first().unwrap(), *values.last().unwrap());
            assert!(least.starts_with(min) && min.len() >= least.len().min(13), "{min:?} for {least:?}");
            return assert!(if greatest.len() <= 16 {
                max == greatest
            } else {
                max > greatest && max.len() <= 17
            });
        }
        DataType::Decimal128(..) => values.as_primitive::<Decimal128Type>().iter().flatten().collect(),
        _ => {
            let values = cast(values, &DataType::Int64).unwrap();
            values.as_primitive::<Int64Type>().iter().flatten().map(i128::from).collect()
        }
    };
    let expected =
        integers.iter().min().zip(integers.iter().max()).map(|(&min, &max)| Bounds::Integer(min, max));
    assert_eq!(stats.bounds, expected);
}

#[test]
fn every_type_form_and_null_pattern_reads_back_within_its_bounds() {
    let mut encodings = HashSet::new();
    for seed in 0..300 {
        let mut random = Random::new(seed);
        let types = [TYPES[seed as usize % TYPES.len()], random.pick(&TYPES)];
        let table = Table::new(&types);
        let limits = Limits {
            partition_bytes: random.pick(&[20_000, 1 << 20, 1 << 20]),
            partition_rows: random.pick(&[1000, 1 << 20, 1 << 20]),
            inline_bytes: 64 << 10,
        };
        let mut writer = PartitionWriter::with_limits(table.files.clone(), &table.schema, limits);
        let mut input = Vec::new();
        for _ in 0..=random.below(5) {
            let rows = random.pick(&[0, 1, 2, 64, 65, 257, 513, 600, 1025]) + usize::from(input.is_empty());
            let arrays = types.map(|sql_type| array(sql_type, rows, &mut random));
            writer.write(&batch(arrays.to_vec())).unwrap();
            input.push(arrays);
        }
        let partitions = writer.finish().unwrap();

        for (index, sql_type) in types.into_iter().enumerate() {
            let widen = |array: &ArrayRef| to_form(sql_type, array, Form::Wide).unwrap();
            let expected = joined(input.iter().map(|arrays| widen(&arrays[index])).collect());
            let mut row = 0;
            for partition in &partitions {
                let expected = expected.slice(row, partition.rows as usize);
                let stats = partition.stats.column(table.schema.columns[index].field_id).unwrap();
                for form in [if stats.wide { Form::Wide } else { Form::Narrow }, Form::Wide] {
                    let read = table.read(partition, table.wanted(index, form)).unwrap();
                    assert_eq!(*read.data_type(), sql_type.arrow_type(form));
                    assert!(widen(&read).to_data() == expected.to_data(), "seed {seed}, {sql_type}");
                }
                check_stats(stats, sql_type, &expected);
                row += expected.len();
            }
            assert_eq!(row, expected.len(), "seed {seed}");
        }
        for partition in &partitions {
            assert_eq!(partition.bytes, table.bytes(partition).len() as u64);
            let json = serde_json::to_string(&partition.stats).unwrap();
            assert_eq!(serde_json::from_str::<PartitionStats>(&json).unwrap(), partition.stats);
            for chunk in table.footer(partition).row_group(0).columns() {
                let compressed = chunk.compressed_size() != chunk.uncompressed_size();
                encodings.extend(chunk.encodings().map(|encoding| (encoding, compressed)));
            }
        }
    }
    let whole = Encoding::DELTA_LENGTH_BYTE_ARRAY;
    assert!(
        encodings.is_superset(&[(Encoding::RLE_DICTIONARY, false), (whole, false), (whole, true)].into())
    );
}

#[test]
fn numbers_take_the_narrowest_decimal_that_holds_them() {
    let nines = |digits| 10i128.pow(digits) - 1;
    for (scale, value, physical, precision) in [
        (0, -nines(9), Physical::INT32, 9),
        (0, nines(9) + 1, Physical::INT64, 18),
        (10, 1, Physical::INT64, 18),
        (2, -nines(18), Physical::INT64, 18),
        (0, i64::MIN.into(), Physical::FIXED_LEN_BYTE_ARRAY, 21),
        (0, nines(21) + 1, Physical::FIXED_LEN_BYTE_ARRAY, 38),
        (22, 1, Physical::FIXED_LEN_BYTE_ARRAY, 38),
    ] {
        let table = Table::new(&[SqlType::Number { precision: 38, scale }]);
        let footer = table.footer(&table.write([vec![numbers([0, value])]])[0]);
        let leaf = footer.file_metadata().schema_descr().column(0);
        assert_eq!((leaf.physical_type(), leaf.type_precision()), (physical, precision), "{value}");
        assert_eq!(leaf.type_scale(), i32::from(scale));
    }
}

#[test]
fn columns_that_take_turns_at_being_wide_do_not_make_a_partition_each_time() {
    let table = Table::new(&[SqlType::INTEGER; 2]);
    let batches = (0..20)
        .map(|turn| [0, 1].map(|column| numbers([i128::from(turn % 2 == column) << 100; 600])).to_vec());
    assert_eq!(table.write(batches).len(), 2);
}

#[test]
fn a_timestamp_has_companions_only_where_needed_and_under_unused_names() {
    let mut table = Table::new(&[SqlType::TIMESTAMP_NTZ, SqlType::INTEGER]);
    table.schema.columns[1].name = "C0$NANOS".into();
    for (nanos, expected) in [(1000, &["C0", "C0$NANOS"][..]), (-1, &["C0", "C0$NANOS_", "C0$NANOS"])] {
        let footer = table.footer(&table.write([vec![numbers([nanos]), numbers([1])]])[0]);
        let leaves = footer.file_metadata().schema_descr().columns();
        assert_eq!(leaves.iter().map(|leaf| leaf.name()).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_column_that_the_partition_lacks_is_null_and_no_columns_still_count_rows() {
    let table = Table::new(&[SqlType::INTEGER]);
    let partition = &table.write([vec![numbers(0..3)]])[0];
    for sql_type in TYPES {
        let read = table.read(partition, WantedColumn { field_id: 9, sql_type, form: Form::Narrow }).unwrap();
        assert_eq!(
            (read.len(), read.null_count(), read.data_type()),
            (3, 3, &sql_type.arrow_type(Form::Narrow))
        );
    }
    let reader = PartitionReader::open(&table.files, &partition.data, partition.checksum, &[], 2).unwrap();
    assert_eq!(reader.map(|batch| batch.unwrap().0).collect::<Vec<_>>(), [2, 1]);
}

#[test]
fn a_trickle_of_rows_is_one_small_inline_partition() {
    let table = Table::new(&[SqlType::INTEGER]);
    assert!(table.write([vec![numbers([])]]).is_empty());
    let partitions = table.write((0..5000).map(|row| vec![numbers([row])]));
    assert!(matches!(
        &partitions[..],
        [NewPartition { data: PartitionData::Inline(_), rows: 5000, bytes: ..1500, .. }]
    ));
    assert_eq!(table.file_count(), 0);
}

#[test]
fn views_that_share_one_big_value_do_not_make_one_big_partition() {
    let table = Table::new(&[SqlType::TEXT]);
    let mut random = Random::new(3);
    let value: String = (0..2 << 20).map(|_| char::from(random.below(128) as u8)).collect();
    let one = StringViewArray::from_iter_values([&value]);
    let shared = arrow::compute::take(&one, &Int64Array::from(vec![0; 16]), None).unwrap();
    let partitions = table.write([vec![shared]]);
    assert_eq!(partitions.iter().map(|partition| partition.rows).sum::<u64>(), 16);
    assert!(partitions.iter().all(|partition| partition.bytes < 21 << 20));
    let read = table.read(&partitions[1], table.wanted(0, Form::Narrow)).unwrap();
    assert!(read.as_string_view().iter().all(|read| read == Some(&value)));
}

#[test]
fn a_dictionary_that_fills_up_gives_way_to_whole_values() {
    let table = Table::new(&[SqlType::TEXT]);
    let text: ArrayRef =
        Arc::new(StringViewArray::from_iter_values((0..210_000).map(|row| format!("value {}", row / 3))));
    let partition = &table.write([vec![text.clone()]])[0];
    assert!(table.read(partition, table.wanted(0, Form::Narrow)).unwrap().to_data() == text.to_data());
    let chunk = table.footer(partition).row_group(0).column(0).clone();
    assert_eq!(chunk.compression(), Compression::SNAPPY);
    let encodings: Vec<_> = chunk.encodings().collect();
    assert!(
        encodings.contains(&Encoding::RLE_DICTIONARY)
            && encodings.contains(&Encoding::DELTA_LENGTH_BYTE_ARRAY)
    );
}

#[test]
fn numbers_with_few_values_take_a_dictionary_until_they_have_many() {
    for (sql_type, unit) in [(SqlType::INTEGER, 100), (SqlType::INTEGER, 1 << 30), (SqlType::Float, 3)] {
        let (table, mut random) = (Table::new(&[sql_type]), Random::new(8));
        let mut page = |distinct| {
            let values =
                (0..4000).map(|row| (row % 9 > 0).then(|| (random.below(distinct) as i64 - 7) * unit));
            cast(&Int64Array::from_iter(values), &sql_type.arrow_type(Form::Narrow)).unwrap()
        };
        let pages = [page(16), page(16), page(1_000_000), page(16)];
        // Four bits a value, one for each row's level, and the footer.
        assert!(table.write(pages[..2].iter().map(|page| vec![page.clone()]))[0].bytes < 8000 * 5 / 8 + 500);
        let partition = &table.write(pages.iter().map(|page| vec![page.clone()]))[0];
        let read = table.read(partition, table.wanted(0, Form::Narrow)).unwrap();
        assert!(read.to_data() == joined(pages.to_vec()).to_data(), "{sql_type}");
    }
}

#[test]
fn text_is_compressed_whatever_the_size_of_its_batches() {
    let mut random = Random::new(9);
    let words = ["quick ", "brown ", "foxes ", "jump ", "over ", "lazy ", "dogs "];
    let texts = (0..42_000).map(|_| (0..9).map(|_| random.pick(&words)).collect::<String>());
    let (table, texts) = (Table::new(&[SqlType::TEXT]), StringViewArray::from_iter_values(texts));
    for rows in [8000, 8200, 8205] {
        let partition =
            &table.write((0..5).map(|batch| vec![Arc::new(texts.slice(batch * rows, rows)) as _]))[0];
        assert!(partition.bytes < 5 * rows as u64 * 24, "batches of {rows}: {} bytes", partition.bytes);
    }
}

#[test]
fn a_chunk_keeps_the_codec_of_its_first_compressed_page() {
    let (table, mut random) = (Table::new(&[SqlType::TEXT]), Random::new(10));
    let words = ["quick ", "brown ", "foxes ", "jump ", "over ", "lazy ", "dogs "];
    let mut texts = |rows: usize, count| {
        let text = |row| (0..count).map(|_| random.pick(&words)).collect::<String>() + &format!("{row}");
        StringViewArray::from_iter_values((0..rows).map(text))
    };
    let (repeated, long, short) =
        (StringViewArray::from(vec!["same"; 8192]), texts(2000, 300), texts(8192, 3));
    let plain = short
        .iter()
        .flatten()
        .flat_map(|text| [&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat());
    let plain = Vec::from_iter(plain);
    let bytes = snap::raw::Encoder::new().compress_vec(&plain).unwrap().into();
    let page = [StoredPage {
        values: short.clone().to_binary_view(),
        bytes,
        plain_bytes: plain.len(),
        has_levels: false,
    }];

    let zstd = Compression::ZSTD(Default::default());
    let (many, more) = (texts(8192, 3), texts(40_000, 3));
    for (inputs, codec) in [
        ([&repeated, &long, &many, &more, &short], zstd),
        ([&repeated, &more, &many, &short, &long], Compression::SNAPPY),
    ] {
        let (inputs, mut writer) = (inputs.map(|input| Arc::new(input.clone()) as ArrayRef), table.writer());
        inputs.iter().for_each(|input| writer.write_adopting(&batch(vec![input.clone()]), &page).unwrap());
        let partition = &writer.finish().unwrap()[0];
        assert_eq!(table.footer(partition).row_group(0).column(0).compression(), codec);
        let read = table.read(partition, table.wanted(0, Form::Narrow)).unwrap();
        assert!(read.to_data() == joined(inputs.to_vec()).to_data());
    }
}

#[test]
fn nearly_equal_documents_are_not_stored_far_smaller_than_they_are() {
    let table = Table::new(&[SqlType::TEXT]);
    let documents = (0..200).map(|row| format!("{row}{}", "the same again ".repeat(1000)));
    let partition = &table.write([vec![Arc::new(StringViewArray::from_iter_values(documents)) as _]])[0];
    assert!(partition.bytes > 200 * 15_000 / 22, "{} bytes", partition.bytes);
}

#[test]
fn an_adopted_page_reads_back_and_is_taken_only_for_the_array_that_it_holds() {
    const ROWS: usize = 20_000;
    let table = Table::new(&[SqlType::TEXT, SqlType::INTEGER]);
    for has_levels in [false, true] {
        let texts = StringViewArray::from_iter(
            (0..ROWS).map(|row| (row % 8 > 0).then(|| format!("text of row {row}"))),
        );
        // One packed run of 2500 bytes, after its length.
        let levels = [&[0xC6, 0x09, 0, 0, 0x89, 0x27][..], &[0xFE; ROWS / 8]].concat();
        let mut plain = if has_levels { levels } else { Vec::new() };
        plain.extend(
            texts
                .iter()
                .flatten()
                .flat_map(|text| [&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat()),
        );
        let bytes = snap::raw::Encoder::new().compress_vec(&plain).unwrap();
        let values = texts.clone().to_binary_view();
        let page = StoredPage { values, bytes: bytes.clone().into(), plain_bytes: plain.len(), has_levels };

        let others = StringViewArray::from_iter_values((0..ROWS).map(|row| format!("other {row}")));
        let masked = arrow::compute::nullif(&texts, &(0..ROWS).map(|row| Some(row == 1)).collect()).unwrap();
        let inputs: [ArrayRef; 3] = [Arc::new(others), Arc::new(texts), masked];
        let mut writer = table.writer();
        for input in &inputs {
            writer
                .write_adopting(
                    &batch(vec![input.clone(), random_numbers(ROWS)]),
                    std::slice::from_ref(&page),
                )
                .unwrap();
        }
        let partition = &writer.finish().unwrap()[0];
        assert_eq!(table.bytes(partition).windows(bytes.len()).filter(|window| *window == bytes).count(), 1);
        let expected = joined(inputs.to_vec());
        assert!(
            table.read(partition, table.wanted(0, Form::Narrow)).unwrap().to_data() == expected.to_data()
        );
        check_stats(partition.stats.column(2).unwrap(), SqlType::TEXT, &expected);
        let numbers = table.read(partition, table.wanted(1, Form::Narrow)).unwrap();
        assert!(numbers.to_data() == joined(vec![random_numbers(ROWS); 3]).to_data());
    }
}

#[test]
fn files_last_only_while_held_or_once_kept() {
    let table = Table::new(&[SqlType::INTEGER]);
    let limits = Limits { partition_bytes: 1, partition_rows: 1, inline_bytes: 0 };
    let mut abandoned = PartitionWriter::with_limits(table.files.clone(), &table.schema, limits);
    abandoned.write(&batch(vec![random_numbers(20_000)])).unwrap();
    assert_eq!(table.file_count(), 2);
    drop(abandoned);
    drop(table.write([vec![random_numbers(20_000)]]));
    assert_eq!(table.file_count(), 0);

    table.write([vec![random_numbers(20_000)]]).remove(0).keep();
    assert_eq!(table.file_count(), 1);
}

#[test]
fn any_damaged_or_missing_byte_is_an_error() {
    let table = Table::new(&[SqlType::INTEGER]);
    let mut partition = table.write([vec![random_numbers(20)]]).remove(0);
    let whole = table.bytes(&partition);
    for at in "PAR1".len()..whole.len() {
        let mut flipped = whole.to_vec();
        flipped[at] ^= 1;
        for damaged in [flipped.into(), whole.slice(..at)] {
            partition.data = PartitionData::Inline(damaged);
            let error = table.read(&partition, table.wanted(0, Form::Narrow)).unwrap_err();
            assert!(error.message().contains("checksum"), "byte {at}: {error}");
        }
    }
}

#[test]
fn a_batch_of_other_types_is_refused_and_a_missing_folder_is_transient() {
    let table = Table::new(&[SqlType::TEXT]);
    assert!(table.writer().write(&batch(vec![numbers([1])])).is_err());

    let table = Table::new(&[SqlType::INTEGER]);
    let mut writer = table.writer();
    writer.write(&batch(vec![random_numbers(20_000)])).unwrap();
    fs::remove_dir(table.dir.path()).unwrap();
    assert!(writer.finish().unwrap_err().is_transient());
}
