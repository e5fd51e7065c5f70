//! 128 bits that stand for a row's values. They are stricter than `=`: another case, time zone or kind of number in a
//! VARIANT is another value. How Arrow or a partition holds a value makes no difference.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Float64Type, Time64NanosecondType};
use moulin_types::form::to_form;
use moulin_types::variant::{Variant, VariantColumn, VariantValue, write_key, write_text_key};
use moulin_types::{Error, Form, Result, SqlType, Value};
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

pub(super) type Digest = u128;

/// One for each of the `rows`, from as many columns as there are `types`.
pub(super) fn digests(types: &[SqlType], columns: &[ArrayRef], rows: usize) -> Result<Vec<Digest>> {
    let mut digests = vec![0; rows];
    for (sql_type, column) in types.iter().zip(columns) {
        let column = to_form(*sql_type, column, Form::Wide)?;
        let digests = &mut digests[..];
        let text = |bytes: &[u8]| xxh3_128_with_seed(bytes, 1);
        match column.data_type() {
            DataType::Decimal128(..) => {
                mix(digests, column.as_primitive::<Decimal128Type>().iter(), i128::cast_unsigned);
            }
            DataType::Boolean => mix(digests, column.as_boolean().iter(), u128::from),
            DataType::Date32 => mix(digests, column.as_primitive::<Date32Type>().iter(), |days| days as u128),
            DataType::Time64(_) => {
                mix(digests, column.as_primitive::<Time64NanosecondType>().iter(), |nanos| nanos as u128);
            }
            DataType::Float64 => {
                mix(digests, column.as_primitive::<Float64Type>().iter(), |float| float_bits(float).into());
            }
            DataType::Utf8View => {
                mix(digests, column.as_string_view().iter(), |value| text(value.as_bytes()))
            }
            DataType::BinaryView => mix(digests, column.as_binary_view().iter(), text),
            DataType::Struct(_) => {
                let mut bytes = Vec::new();
                mix(digests, VariantColumn::new(&column).iter(), |variant| {
                    bytes.clear();
                    write_variant(&mut bytes, variant);
                    text(&bytes)
                });
            }
            other => return Err(Error::internal(format_args!("a {sql_type} column is held as {other}"))),
        }
    }
    Ok(digests)
}

fn mix<T>(digests: &mut [Digest], values: impl Iterator<Item = Option<T>>, mut bits: impl FnMut(T) -> u128) {
    for (digest, value) in digests.iter_mut().zip(values) {
        let before = digest.to_le_bytes();
        *digest = match value {
            Some(value) => xxh3_128([before, bits(value).to_le_bytes()].as_flattened()),
            None => xxh3_128(&before),
        };
    }
}

fn float_bits(float: f64) -> u64 {
    if float.is_nan() { f64::NAN } else { float }.to_bits()
}

/// The key that it compares by, with what that leaves out.
fn write_variant(bytes: &mut Vec<u8>, variant: Variant) {
    let value = variant.get();
    bytes.extend(value.type_name().as_bytes());
    match value {
        VariantValue::Object(object) => {
            for (name, member) in object.iter() {
                write_text_key(bytes, name.as_bytes());
                write_variant(bytes, member);
            }
            bytes.push(0);
        }
        VariantValue::Array(array) => {
            array.iter().for_each(|element| write_variant(bytes, element));
            bytes.push(0);
        }
        VariantValue::Scalar(scalar) => match scalar.value {
            Value::Float(float) => bytes.extend(float_bits(float).to_le_bytes()),
            Value::Timestamp(time) => {
                bytes.extend(time.nanos.to_le_bytes());
                bytes.extend(time.offset_minutes.to_le_bytes());
            }
            _ => write_key(bytes, variant),
        },
        _ => write_key(bytes, variant),
    }
}
