//! Seeded columns of every type, in the shapes that steer the writer down each of its paths.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, StringViewArray,
    Time64NanosecondArray, make_array,
};
use arrow::buffer::NullBuffer;
use moulin_types::form::{pack_tz, to_form, wide_array};
use moulin_types::variant::VariantBuf;
use moulin_types::{ColumnBuilder, Form, SqlType, TextFormats, Timestamp, TimestampKind, Value};

/// SplitMix64.
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.next() % limit as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// At most `max` in magnitude, and often just that.
    fn signed(&mut self, max: i128) -> i128 {
        let any = ((u128::from(self.next()) << 64 | u128::from(self.next())) % (max as u128 + 1)) as i128;
        self.pick(&[any, any, any, any, any, any, max]) * self.pick(&[1, -1])
    }

    pub fn text(&mut self, pieces: &[&str], pieces_max: usize) -> String {
        (0..self.below(pieces_max + 1)).map(|_| self.pick(pieces)).collect()
    }
}

pub const TYPES: [SqlType; 15] = [
    SqlType::Boolean,
    SqlType::INTEGER,
    SqlType::Number { precision: 38, scale: 2 },
    SqlType::Number { precision: 38, scale: 12 },
    SqlType::Number { precision: 38, scale: 20 },
    SqlType::Number { precision: 38, scale: 37 },
    SqlType::Float,
    SqlType::TEXT,
    SqlType::BYTES,
    SqlType::Date,
    SqlType::TIME,
    SqlType::TIMESTAMP_NTZ,
    SqlType::TIMESTAMP_LTZ,
    SqlType::TIMESTAMP_TZ,
    SqlType::Variant,
];

/// A slice of a longer array, with arbitrary values behind its NULLs, in either form.
pub fn array(sql_type: SqlType, rows: usize, random: &mut Random) -> ArrayRef {
    let offset = random.below(11);
    let len = rows + offset;
    let array = values(sql_type, len, random);
    let array = to_form(sql_type, &array, random.pick(&[Form::Narrow, Form::Wide])).unwrap_or(array);
    let null_percent = random.pick(&[0, 0, 1, 50, 99, 100]);
    let nulls = NullBuffer::from_iter((0..len).map(|_| random.below(100) >= null_percent));
    make_array(array.to_data().into_builder().nulls(Some(nulls)).build().unwrap()).slice(offset, rows)
}

fn values(sql_type: SqlType, len: usize, random: &mut Random) -> ArrayRef {
    const DAY_NANOS: i128 = 86_400_000_000_000;
    match sql_type {
        SqlType::Boolean | SqlType::Null => {
            let true_percent = random.pick(&[0, 50, 100]);
            Arc::new(BooleanArray::from_iter((0..len).map(|_| Some(random.below(100) < true_percent))))
        }
        SqlType::Number { .. } => {
            let nines = |digits| 10i128.pow(digits) - 1;
            let small =
                [0, 1, 1 << random.below(29), nines(9), nines(9) + 1, 1 << random.below(59), nines(18)];
            let big = [nines(18) + 1, i64::MAX.into(), 1 << 63, nines(21), nines(21) + 1, nines(38)];
            let max = if random.below(5) == 0 { random.pick(&big) } else { random.pick(&small) };
            wide_array(Decimal128Array::from_iter_values((0..len).map(|_| random.signed(max))))
        }
        SqlType::Float => {
            let odd = random.pick(&[0.0, -0.0, 1.5, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, -f64::NAN]);
            let max = random.pick(&[0, 1 << 40]);
            let values =
                (0..len).map(|_| if random.below(9) == 0 { odd } else { random.signed(max) as f64 / 7.0 });
            Arc::new(Float64Array::from_iter_values(values))
        }
        SqlType::Varchar { .. } => Arc::new(StringViewArray::from_iter_values(texts(len, random))),
        SqlType::Binary { .. } => binaries(len, random),
        SqlType::Date => {
            Arc::new(Date32Array::from_iter_values((0..len).map(|_| random.signed(3_000_000) as i32)))
        }
        SqlType::Time { .. } => Arc::new(Time64NanosecondArray::from_iter_values(
            (0..len).map(|_| random.signed(DAY_NANOS - 1).abs() as i64),
        )),
        SqlType::Timestamp { kind, .. } => {
            let max = random.pick(&[DAY_NANOS, 3_000_000 * DAY_NANOS, i128::from(i64::MAX) * 1000]);
            let (unit, offset_max) = (random.pick(&[1, 1000, 1000]), random.pick(&[0, 1439]));
            let values = (0..len).map(|_| {
                let nanos = random.signed(max) / unit * unit;
                let timestamp = Timestamp { nanos, offset_minutes: random.signed(offset_max) as i16 };
                if kind == TimestampKind::Tz { pack_tz(timestamp) } else { nanos }
            });
            wide_array(Decimal128Array::from_iter_values(values))
        }
        SqlType::Variant | SqlType::Object | SqlType::Array => {
            let mut values = ColumnBuilder::new(SqlType::Variant, TextFormats::standard(), len);
            for text in texts(len, random) {
                values.append_value(&Value::Variant(VariantBuf::build(|writer| writer.text(&text))));
            }
            values.finish()
        }
    }
}

fn texts(len: usize, random: &mut Random) -> Vec<String> {
    let (pieces, pieces_max): (&[&str], _) = match random.below(6) {
        0 => (&[""], 0),
        1 => (&["a", "\0", "twelve bytes"], 2),
        2 => (&["a value too long to be inline", "é", "\0"], 3),
        3 => (&["quick ", "brown ", "foxes ", "jump ", "over ", "lazy ", "dogs "], 20),
        4 => (&["\u{10FFFF}", "\u{D7FF}", "\u{7F}", "\0", "€"], 9),
        _ => return (0..len).map(|_| format!("{:x}", random.next())).collect(),
    };
    (0..len).map(|_| random.text(pieces, pieces_max)).collect()
}

fn binaries(len: usize, random: &mut Random) -> ArrayRef {
    if random.below(4) > 0 {
        return Arc::new(BinaryViewArray::from_iter_values(texts(len, random)));
    }
    let mut value =
        |_| (0..random.below(20)).map(|_| random.pick(&[255, 255, 255, 254, 0])).collect::<Vec<u8>>();
    Arc::new(BinaryViewArray::from_iter_values((0..len).map(&mut value)))
}
