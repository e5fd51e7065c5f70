//! One condition of a [sieve](super::sieve), which is tested only for as long as that pays.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use moulin_storage::partition::Picked;

/// About what is saved on a row that is dropped here and not above, and what thinning the columns costs for one
/// that is kept.
const DROPPED_ROW_NANOS: f64 = 6.0;
const KEPT_ROW_NANOS: f64 = 1.0;
/// A condition that keeps no more than this share is worth testing twice, however slow it is.
const SHARE_ALWAYS_TESTED: f64 = 1.0 / 32.0;
/// For how many windows a mesh rests once it has not paid.
const REST_WINDOWS: u32 = 24;

pub(super) struct Mesh {
    /// Their places in the scan.
    pub columns: Vec<usize>,
    /// Over those columns alone.
    condition: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    /// The latest dictionary that it was tested on, and the result for each entry and then for NULL.
    by_code: Option<(ArrayRef, Option<Vec<bool>>)>,
    /// In the latest window.
    nanos_per_row: f64,
    share_kept: f64,
    rest: u32,
}

impl Mesh {
    /// `None` if the condition reads no column.
    pub fn new(condition: Arc<dyn PhysicalExpr>, scan: &Schema) -> Option<Self> {
        let columns: Vec<_> = collect_columns(&condition).iter().map(|column| column.index()).collect();
        let schema = Arc::new(scan.project(&columns).ok().filter(|_| !columns.is_empty())?);
        let condition = reassign_expr_columns(condition, &schema).ok()?;
        Some(Self { columns, condition, schema, by_code: None, nanos_per_row: 0.0, share_kept: 0.0, rest: 0 })
    }

    /// Whether it lets this window go by.
    pub fn rests(&mut self) -> bool {
        let rests = self.rest > 0;
        self.rest -= u32::from(rests);
        rests
    }

    /// The time that it takes to drop a row.
    pub fn price(&self) -> f64 {
        (self.nanos_per_row + KEPT_ROW_NANOS) / (1.0 - self.share_kept)
    }

    /// `read` has its columns. `None` if all rows are to be kept.
    pub fn passing(&mut self, read: &[Option<Picked>]) -> Option<BooleanBuffer> {
        let values: Vec<_> =
            self.columns.iter().map(|&column| read[column].as_ref()).collect::<Option<_>>()?;
        let started = Instant::now();
        let by_code = match values[..] {
            [Picked::Coded { codes, dictionary }] => self.look_up(codes, dictionary),
            _ => None,
        };
        let arrays = || values.iter().map(|values| values.values().ok()).collect::<Option<_>>();
        let Some(passing) = by_code.or_else(|| self.evaluate(arrays()?)) else {
            self.rest = u32::MAX;
            return None;
        };
        self.nanos_per_row = started.elapsed().as_nanos() as f64 / passing.len() as f64;
        self.share_kept = passing.count_set_bits() as f64 / passing.len() as f64;
        let gain = (1.0 - self.share_kept) * DROPPED_ROW_NANOS;
        if self.share_kept > SHARE_ALWAYS_TESTED
            && self.share_kept * (self.nanos_per_row + KEPT_ROW_NANOS) > gain
        {
            self.rest = REST_WINDOWS;
        }
        (self.share_kept * KEPT_ROW_NANOS < gain).then_some(passing)
    }

    /// Tests each entry of a dictionary once, if there are fewer of them than rows.
    fn look_up(&mut self, codes: &UInt32Array, dictionary: &ArrayRef) -> Option<BooleanBuffer> {
        let views = |entries: &ArrayRef| entries.as_string_view().views().as_ptr();
        self.by_code.take_if(|(known, _)| views(known) != views(dictionary));
        if self.by_code.is_none() && dictionary.len() < codes.len() {
            let entries = concat(&[dictionary, &new_null_array(dictionary.data_type(), 1)]).ok()?;
            let results = self.evaluate(vec![entries]).map(|results| results.iter().collect());
            self.by_code = Some((Arc::clone(dictionary), results));
        }
        let (results, values) = (self.by_code.as_ref()?.1.as_deref()?, &codes.values()[..]);
        let passing = BooleanBuffer::collect_bool(values.len(), |row| results[values[row] as usize]);
        Some(match codes.nulls() {
            Some(nulls) if results[dictionary.len()] => &passing | &!nulls.inner(),
            Some(nulls) => &passing & nulls.inner(),
            None => passing,
        })
    }

    /// `None` if the condition fails, as it may on rows that would never have reached it.
    fn evaluate(&self, arrays: Vec<ArrayRef>) -> Option<BooleanBuffer> {
        let batch = RecordBatch::try_new(Arc::clone(&self.schema), arrays).ok()?;
        let results = self.condition.evaluate(&batch).ok()?.into_array(batch.num_rows()).ok()?;
        let results = results.as_boolean_opt()?;
        Some(
            results
                .nulls()
                .map_or_else(|| results.values().clone(), |nulls| results.values() & nulls.inner()),
        )
    }
}
