//! Reading some rows, or some paths, gives what the same choice gives of the input.

use arrow::array::UInt32Array;
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use moulin_types::variant::{JsonStyle, PathStep, VariantColumn, get_path, to_json};
use moulin_types::{ColumnBuilder, TextFormats, json};

use super::*;

/// Reads the partition's one column in random windows, of which it keeps a random share.
fn check_picks(mut reader: PartitionReader, random: &mut Random, check: impl Fn(&UInt32Array, &ArrayRef)) {
    while let Some(window) = reader.next_window() {
        let per_mille = random.pick(&[0, 1, 30, 500, 1000, 1000]);
        let keep: BooleanBuffer = window.clone().map(|_| random.below(1000) < per_mille).collect();
        let picks = match random.below(3) {
            0 => Picks::all(window),
            1 => Picks::all(window).filter(&keep),
            _ => Picks::at(keep.set_indices().map(|row| window.start + row as u32).collect()),
        };
        check(&picks.map(|position| position).into(), &reader.read(0, &picks).unwrap().values().unwrap());
    }
}

#[test]
fn picked_rows_of_every_type_equal_those_rows_of_the_input() {
    for seed in 0..45 {
        let (mut random, sql_type) = (Random::new(seed), TYPES[seed as usize % TYPES.len()]);
        let table = Table::new(&[sql_type]);
        let input: Vec<_> =
            (0..8).map(|_| array(sql_type, random.pick(&[600, 2500, 5000]), &mut random)).collect();
        let mut expected =
            joined(input.iter().map(|array| to_form(sql_type, array, Form::Wide).unwrap()).collect());
        for partition in table.write(input.into_iter().map(|array| vec![array])) {
            let (wanted, batch_rows) = ([table.wanted(0, Form::Wide)], random.pick(&[300, 8192]));
            let reader =
                PartitionReader::open(&table.files, &partition.data, partition.checksum, &wanted, batch_rows);
            check_picks(reader.unwrap(), &mut random, |positions, read| {
                assert!(read.to_data() == take(&expected, positions, None).unwrap().to_data(), "seed {seed}");
            });
            expected = expected.slice(partition.rows as usize, expected.len() - partition.rows as usize);
        }
    }
}

const KEYS: [&str; 7] = ["a", "A", "b", "value", "typed_value", "é.x", ""];

fn document(random: &mut Random, depth: usize) -> String {
    match random.below(if depth == 0 { 6 } else { 24 }) {
        0 => random.pick(&["null", "true", "{}", "[]", "1e300"]).to_owned(),
        1 | 2 => random.below(100_000).to_string(),
        3 | 4 => format!("\"{}\"", random.text(&["some words ", "é"], 40)),
        5 => format!("[{},{{\"a\":1}}]", random.below(9)),
        _ => {
            let key = |random: &mut Random| match random.below(12) {
                0 => format!("rare{}", random.below(1000)),
                _ => random.pick(&KEYS).to_owned(),
            };
            let members =
                (0..random.below(11)).map(|_| format!("\"{}\":{}", key(random), document(random, depth - 1)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(","))
        }
    }
}

fn documents(rows: usize, null_percent: usize, random: &mut Random) -> ArrayRef {
    let mut column = ColumnBuilder::new(SqlType::Variant, TextFormats::standard(), rows);
    let rules = json::JsonRules { allow_duplicate: true, ..Default::default() };
    for _ in 0..rows {
        match random.below(100) < null_percent {
            true => column.append_null(),
            false => assert!(column.variants().append_json(&document(random, 2), rules).unwrap()),
        }
    }
    column.finish()
}

fn as_json(array: &ArrayRef) -> Vec<Option<String>> {
    let json = |variant| to_json(variant, JsonStyle::Compact, TextFormats::standard());
    VariantColumn::new(array).iter().map(|variant| variant.map(json)).collect()
}

#[test]
fn shredded_documents_read_back_whole_and_at_any_path() {
    for seed in 0..6 {
        let (mut random, table) = (Random::new(seed), Table::new(&[SqlType::Variant]));
        let null_percents = [100, 10, random.pick(&[0, 100]), 60];
        let input = null_percents.map(|null_percent| documents(700, null_percent, &mut random));
        let partition = table.write(input.iter().map(|array| vec![Arc::clone(array)])).remove(0);
        let input = joined(input.to_vec());
        assert!(table.footer(&partition).row_group(0).num_columns() > 4, "seed {seed} is not shredded");
        for steps in [0, 1, 1, 1, 2, 2, 2, 2, 3, 3] {
            let step = |_| match random.below(8) {
                0 => PathStep::Index(1),
                _ => PathStep::Key(random.pick(&KEYS).to_owned()),
            };
            let (path, wanted): (Vec<_>, _) =
                ((0..steps).map(step).collect(), [table.wanted(0, Form::Narrow)]);
            let mut reader =
                PartitionReader::open(&table.files, &partition.data, partition.checksum, &wanted, 500)
                    .unwrap();
            reader.follow(vec![path.clone()]);
            check_picks(reader, &mut random, |positions, read| {
                let expected = get_path(&take(&input, positions, None).unwrap(), &path);
                assert_eq!(as_json(read), as_json(&expected), "seed {seed}, {path:?}");
            });
        }
    }
}
