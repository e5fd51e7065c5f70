//! The kernels that change tracking puts into a query.

use std::sync::Arc;

use arrow::array::{AsArray, StringViewBuilder};
use arrow::compute::kernels::cmp::not_distinct;
use arrow::datatypes::Decimal128Type;
use moulin_types::Error;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use crate::tree::{Forms, Kernel, Recipe};

/// Whether two values have the same bits, or are both NULL.
pub(crate) fn identical() -> Kernel {
    Kernel::new("identical", Forms::Wide, |args| Ok(Arc::new(not_distinct(&args[0], &args[1])?)))
        .made_by(Recipe::Identical)
}

/// 40 hexadecimal digits that stand for a row's number, or for the ids of the rows that it is made of.
pub(crate) fn row_id(salt: u64) -> Kernel {
    Kernel::new(format!("row id {salt}"), Forms::Wide, move |parts| {
        let rows = parts[0].len();
        let (mut ids, mut key) = (StringViewBuilder::with_capacity(rows), Vec::new());
        for row in 0..rows {
            key.clear();
            key.extend(salt.to_le_bytes());
            for part in parts.iter().filter(|part| part.is_valid(row)) {
                match part.as_primitive_opt::<Decimal128Type>() {
                    Some(numbers) => key.extend(numbers.value(row).to_le_bytes()),
                    None => key.extend(part.as_string_view().value(row).as_bytes()),
                }
            }
            let (mut hash, mut digits) = ([0; 20], [0; 40]);
            hash[..16].copy_from_slice(&xxh3_128(&key).to_be_bytes());
            hash[16..].copy_from_slice(&xxh3_64_with_seed(&key, 1).to_be_bytes()[..4]);
            hex::encode_to_slice(hash, &mut digits).map_err(Error::internal)?;
            ids.append_value(str::from_utf8(&digits).map_err(Error::internal)?);
        }
        Ok(Arc::new(ids.finish()))
    })
    .made_by(Recipe::RowId { salt })
}
