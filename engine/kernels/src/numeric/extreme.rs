//! GREATEST and LEAST, of any type.

use std::cmp::Ordering;

use moulin_types::{Result, SqlType};

use crate::row::Row;
use crate::{Call, Function, Kernel, scalar};

pub const FUNCTIONS: &[Function] = &[
    scalar("GREATEST(value [, ...]): The largest value, or NULL if any is.", extreme),
    scalar("GREATEST_IGNORE_NULLS(value [, ...]): The largest value that is not NULL.", extreme),
    scalar("LEAST(value [, ...]): The smallest value, or NULL if any is.", extreme),
    scalar("LEAST_IGNORE_NULLS(value [, ...]): The smallest value that is not NULL.", extreme),
];

fn compare(row: Row, a: usize, b: usize, keys: &mut Vec<u8>) -> Ordering {
    match row.sql_type(a) {
        SqlType::Number { .. } => row.number(a).cmp(&row.number(b)),
        SqlType::Float => row.float(a).total_cmp(&row.float(b)),
        _ => {
            keys.clear();
            row.write_key(a, keys);
            let split = keys.len();
            row.write_key(b, keys);
            keys[..split].cmp(&keys[split..])
        }
    }
}

fn extreme(call: &mut Call) -> Result<Kernel> {
    let wanted = if call.name.starts_with("GREATEST") { Ordering::Greater } else { Ordering::Less };
    let (result, ignores_nulls) = (call.unify(0)?, call.name.ends_with("NULLS"));
    call.lenient(result, move |row, out| {
        let candidates =
            (0..row.len()).filter(|arg| if ignores_nulls { !row.is_null(*arg) } else { !row.has_null() });
        let best = candidates
            .reduce(|best, arg| if compare(row, arg, best, &mut out.scratch) == wanted { arg } else { best });
        best.map_or(Ok(()), |best| match result {
            SqlType::Number { .. } => out.number(row.number(best)),
            SqlType::Float => out.float(row.float(best)),
            _ => out.value(&row.value(best)),
        })
    })
}
