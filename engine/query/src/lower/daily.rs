//! Computes a function of a date once for each day, since a large table has far fewer days than rows.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, AsArray, Date32Array, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::Date32Type;
use datafusion::logical_expr::Expr;
use moulin_types::{Result, SqlType};
use serde::{Deserialize, Serialize};

use super::value::Lowered;

const DAYS_MAX: i128 = 1 << 16;

/// The one argument of a call that is not a constant, which is a date that is expected within these days.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Days {
    place: usize,
    range: std::ops::Range<i32>,
}

impl Days {
    pub(super) fn of(args: &[Lowered]) -> Option<Self> {
        let mut varying = args.iter().enumerate().filter(|(_, arg)| !matches!(arg.expr, Expr::Literal(..)));
        let ((place, date), None) = (varying.next()?, varying.next()) else { return None };
        let is_short = (1..DAYS_MAX).contains(&date.range.max.saturating_sub(date.range.min));
        (date.sql_type == SqlType::Date && is_short)
            .then(|| Self { place, range: date.range.min as i32..date.range.max as i32 + 1 })
    }
}

pub(super) struct Daily {
    place: usize,
    days: std::ops::Range<i32>,
    rows_seen: AtomicUsize,
    /// For each day, then for NULL. `None` if the function fails on one of them.
    results: OnceLock<Option<ArrayRef>>,
}

impl Daily {
    pub fn over(Days { place, range }: Days) -> Self {
        Self { place, days: range, rows_seen: AtomicUsize::new(0), results: OnceLock::new() }
    }

    /// What `compute` gives, which must depend on nothing but its arguments.
    pub fn apply(
        daily: Option<&Self>,
        args: &[ArrayRef],
        compute: &dyn Fn(&[ArrayRef]) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        daily.and_then(|daily| daily.look_up(args, compute)).map_or_else(|| compute(args), Ok)
    }

    fn look_up(
        &self,
        args: &[ArrayRef],
        compute: &dyn Fn(&[ArrayRef]) -> Result<ArrayRef>,
    ) -> Option<ArrayRef> {
        let (dates, count) = (args[self.place].as_primitive::<Date32Type>(), self.days.len());
        if dates.is_empty() || self.rows_seen.fetch_add(dates.len(), Relaxed) <= count {
            return None;
        }
        let results = self.results.get_or_init(|| {
            let first_row = UInt32Array::from_value(0, count + 1);
            let mut args: Vec<_> =
                args.iter().map(|arg| take(arg, &first_row, None).ok()).collect::<Option<_>>()?;
            args[self.place] =
                std::sync::Arc::new(self.days.clone().map(Some).chain([None]).collect::<Date32Array>());
            compute(&args).ok()
        });
        let mut places: Vec<_> =
            dates.values().iter().map(|day| day.wrapping_sub(self.days.start) as u32).collect();
        let is_unexpected = |(row, place): (usize, &u32)| *place as usize >= count && dates.is_valid(row);
        if places.iter().enumerate().any(is_unexpected) {
            return None;
        }
        if let Some(nulls) = dates.nulls() {
            (!nulls.inner()).set_indices().for_each(|row| places[row] = count as u32);
        }
        take(results.as_ref()?, &UInt32Array::from(places), None).ok()
    }
}
