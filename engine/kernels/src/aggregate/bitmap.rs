//! Exact distinct counts that add up: an integer is a bucket and a position in that bucket's bitmap.

use moulin_types::{Error, Result, SqlType};
use roaring::RoaringBitmap;

use crate::call::Takes::{Binary, Integer};
use crate::call::{bad_value, integer};
use crate::fold::{Saved, Scratch, State};
use crate::out::{Out, write_integers};
use crate::row::Row;
use crate::{Call, Fold, Function, Kernel, aggregate, scalar};

pub const FUNCTIONS: &[Function] = &[
    scalar("BITMAP_ABSOLUTE_POSITION(bucket, position): The integer that they stand for.", |call| {
        call.takes(&[Integer])?;
        call.strict(SqlType::INTEGER, |row, out| out.checked(absolute(row.number(0), row.number(1))))
    }),
    scalar("BITMAP_AND(a, b): The positions in both bitmaps.", |call| pair(call, |a, b| a & b)),
    aggregate("BITMAP_AND_AGG(bitmap): The positions in all.", |call| define(call, |a, b| a & b)),
    scalar("BITMAP_BIT_POSITION(integer): Its position in its bucket, from 0 to 32,767.", |call| {
        call.takes(&[Integer])?;
        call.strict(integer(5), |row, out| out.number(split(row.number(0)).1))
    }),
    scalar("BITMAP_BUCKET_NUMBER(integer): Its bucket.", |call| {
        call.takes(&[Integer])?;
        call.strict(SqlType::INTEGER, |row, out| out.number(split(row.number(0)).0))
    }),
    aggregate("BITMAP_CONSTRUCT_AGG(position): A bitmap of the positions, as BINARY.", |call| {
        define(call, |a, b| a | b)
    }),
    scalar("BITMAP_COUNT(bitmap): How many positions it has.", |call| {
        call.takes(&[Binary])?;
        call.strict(integer(18), |row, out| out.number(read(row.bytes(0))?.len().into()))
    }),
    scalar("BITMAP_OR(a, b): The positions in either bitmap.", |call| pair(call, |a, b| a | b)),
    aggregate("BITMAP_OR_AGG(bitmap): The positions in any.", |call| define(call, |a, b| a | b)),
    scalar("BITMAP_TO_ARRAY(bitmap [, bucket]): An ARRAY of the integers that it stands for.", to_array),
];

const BUCKET: i128 = 32_768;

type Combine = fn(RoaringBitmap, RoaringBitmap) -> RoaringBitmap;

/// Bucket 1 starts at 1, and bucket 0 goes down from 0.
fn split(integer: i128) -> (i128, i128) {
    if integer > 0 {
        ((integer - 1) / BUCKET + 1, (integer - 1) % BUCKET)
    } else {
        (integer / BUCKET, -integer % BUCKET)
    }
}

fn absolute(bucket: i128, position: i128) -> Option<i128> {
    if bucket > 0 {
        (bucket - 1).checked_mul(BUCKET)?.checked_add(position + 1)
    } else {
        bucket.checked_mul(BUCKET)?.checked_sub(position)
    }
}

/// Bitmaps are in Roaring's portable format.
fn read(bytes: &[u8]) -> Result<RoaringBitmap> {
    let bitmap =
        RoaringBitmap::deserialize_from(bytes).ok().filter(|bitmap| bitmap.max() < Some(BUCKET as u32));
    bitmap.ok_or_else(|| bad_value("The value is not a bitmap"))
}

fn bytes(bitmap: &RoaringBitmap) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bitmap.serialize_into(&mut bytes).map_err(Error::internal)?;
    Ok(bytes)
}

fn pair(call: &mut Call, combine: Combine) -> Result<Kernel> {
    call.takes(&[Binary])?;
    call.strict(SqlType::BYTES, move |row, out| {
        out.bytes(&bytes(&combine(read(row.bytes(0))?, read(row.bytes(1))?))?)
    })
}

fn to_array(call: &mut Call) -> Result<Kernel> {
    call.takes(&[Binary, Integer])?;
    call.strict(SqlType::Array, |row, out| {
        let bucket = if row.has(1) { row.number(1) } else { 1 };
        let fits = |integer: &i128| moulin_types::decimal::fits_precision(*integer, SqlType::PRECISION_MAX);
        let integers: Option<Vec<_>> = read(row.bytes(0))?
            .iter()
            .map(|position| absolute(bucket, position.into()).filter(fits))
            .collect();
        let integers = integers.ok_or_else(|| Error::overflow(SqlType::INTEGER))?;
        out.build(|writer| write_integers(writer, &mut integers.into_iter()))
    })
}

#[derive(Clone)]
struct Bitmap {
    combine: Combine,
    bits: Option<RoaringBitmap>,
}

fn define(call: &mut Call, combine: Combine) -> Result<Fold> {
    call.takes(&[if call.name == "BITMAP_CONSTRUCT_AGG" { Integer } else { Binary }])?;
    call.distinct = false;
    call.fold(SqlType::BYTES, Bitmap { combine, bits: None })
}

impl State for Bitmap {
    fn add(&mut self, row: Row, _: &mut Scratch) -> Result<()> {
        match row.sql_type(0) {
            _ if row.has_null() => Ok(()),
            SqlType::Binary { .. } => self.merge(Saved(row.bytes(0))),
            _ if (0..BUCKET).contains(&row.number(0)) => {
                self.bits.get_or_insert_default().insert(row.number(0) as u32);
                Ok(())
            }
            _ => Err(bad_value(format!("A bitmap's position must be from 0 to {}", BUCKET - 1))),
        }
    }

    fn save(&self, saved: &mut Vec<u8>) {
        saved.extend(self.bits.iter().flat_map(bytes).flatten());
    }

    fn merge(&mut self, saved: Saved) -> Result<()> {
        if !saved.is_done() {
            self.bits = self.bits.take().into_iter().chain([read(saved.0)?]).reduce(self.combine);
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Out) -> Result<()> {
        self.bits.as_ref().map_or(Ok(()), |bits| out.bytes(&bytes(bits)?))
    }

    fn heap_bytes(&self) -> usize {
        self.bits.as_ref().map_or(0, RoaringBitmap::serialized_size)
    }
}
