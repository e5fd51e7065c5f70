//! Tells the scans that feed a hash join which integer keys its table has, as a bitmap.
//!
//! DataFusion works out which scans may drop rows for a join, and hands them a filter that probes the table itself.
//! A bitmap is several times quicker to ask, so it goes wherever that filter went.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, AsArray, BooleanArray, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{max, min};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::{TryStreamExt, stream};
use parking_lot::Mutex;

use super::exec::ScanExec;

/// A bitmap is exact up to this size. Keys that lie further apart share bits, and so let a few other rows pass.
const EXACT_BITS_MAX: u64 = 1 << 23;
const BITS_PER_KEY: u64 = 64;
/// A bitmap for more keys would be no quicker than the join.
const KEYS_MAX: usize = 4 << 20;

pub(crate) fn share_join_keys(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(|node| {
        let Some(join) = node.downcast_ref::<HashJoinExec>() else { return Ok(Transformed::no(node)) };
        let Some(id) = join.dynamic_expressions_produced().pop().and_then(|filter| filter.expression_id())
        else {
            return Ok(Transformed::no(node));
        };
        let (mut table, mut probing) = (Arc::clone(join.left()), Arc::clone(join.right()));
        for (place, (key, _)) in join.on().iter().enumerate() {
            if key.data_type(&table.schema())? != DataType::Int64 {
                continue;
            }
            let keys = Arc::new(Keys::new(table.output_partitioning().partition_count()));
            let told = probing.transform_up(|node| tell(node, id, place, &keys))?;
            if told.transformed {
                table = Arc::new(JoinKeysExec { input: table, key: Arc::clone(key), keys });
            }
            probing = told.data;
        }
        join.builder().with_new_children(vec![table, probing])?.build_exec().map(Transformed::yes)
    })
    .data()
}

/// Gives a scan that has the filter `id` another, on that filter's key at `place`.
fn tell(
    node: Arc<dyn ExecutionPlan>,
    id: u64,
    place: usize,
    keys: &Arc<Keys>,
) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let Some(scan) = node.downcast_ref::<ScanExec>() else { return Ok(Transformed::no(node)) };
    let Some(filter) = scan.filters.iter().find(|filter| filter.expression_id() == Some(id)) else {
        return Ok(Transformed::no(node));
    };
    let keys = Arc::clone(keys);
    let test = move |key: &[ColumnarValue]| {
        Ok(match (keys.bitmap.get(), &key[0]) {
            (Some(bitmap), ColumnarValue::Array(key)) => {
                ColumnarValue::Array(Arc::new(bitmap.may_contain(key.as_primitive())))
            }
            _ => ScalarValue::from(true).into(),
        })
    };
    let test =
        create_udf("joins", vec![DataType::Int64], DataType::Boolean, Volatility::Stable, Arc::new(test));
    let key = vec![Arc::clone(filter.children()[place])];
    let test = ScalarFunctionExpr::try_new(Arc::new(test), key, &scan.schema(), Arc::default())?;
    let mut scan = scan.clone();
    scan.filters.insert(0, Arc::new(test));
    Ok(Transformed::yes(Arc::new(scan)))
}

struct Keys {
    /// `None` once there are too many.
    gathering: Mutex<Option<Gathering>>,
    bitmap: OnceLock<Bitmap>,
}

struct Gathering {
    arrays: Vec<Int64Array>,
    count: usize,
    streams_left: usize,
}

impl Keys {
    fn new(streams_left: usize) -> Self {
        let gathering = Gathering { arrays: Vec::new(), count: 0, streams_left };
        Self { gathering: Mutex::new(Some(gathering)), bitmap: OnceLock::new() }
    }

    fn add(&self, keys: &Int64Array) {
        self.gathering.lock().take_if(|gathering| {
            gathering.arrays.push(keys.clone());
            gathering.count += keys.len();
            gathering.count > KEYS_MAX
        });
    }

    fn end_stream(&self) {
        let complete = self.gathering.lock().take_if(|gathering| {
            gathering.streams_left -= 1;
            gathering.streams_left == 0
        });
        if let Some(complete) = complete {
            self.bitmap.get_or_init(|| Bitmap::of(&complete.arrays, complete.count));
        }
    }
}

/// Has a bit for each key's distance from the least, as far as the bitmap reaches, and then wraps around.
struct Bitmap {
    words: Vec<u64>,
    least: i64,
    span: u64,
}

impl Bitmap {
    fn of(arrays: &[Int64Array], count: usize) -> Self {
        let least = arrays.iter().filter_map(min).min().unwrap_or(0);
        let span = arrays.iter().filter_map(max).max().unwrap_or(0).abs_diff(least);
        let bits = span.min(EXACT_BITS_MAX.max(count as u64 * BITS_PER_KEY) - 1);
        let mut words = vec![0; (bits as usize / 64 + 1).next_power_of_two()];
        let last = words.len() - 1;
        // What lies under a NULL only sets a bit too many.
        for key in arrays.iter().flat_map(|array| array.values()) {
            let distance = key.wrapping_sub(least).cast_unsigned();
            words[(distance / 64) as usize & last] |= 1 << (distance % 64);
        }
        Self { words, least, span }
    }

    /// Some joins match NULL, so it always may.
    fn may_contain(&self, keys: &Int64Array) -> BooleanArray {
        let (words, last) = (&self.words[..], self.words.len() - 1);
        let bit = |key: i64| {
            let distance = key.wrapping_sub(self.least).cast_unsigned();
            words[(distance / 64) as usize & last] >> (distance % 64) & u64::from(distance <= self.span)
        };
        let found =
            keys.values().chunks(64).map(|keys| keys.iter().rev().fold(0, |bits, &key| bits << 1 | bit(key)));
        let found = BooleanBuffer::new(found.collect(), 0, keys.len());
        match keys.nulls() {
            Some(nulls) => (&found | &!nulls.inner()).into(),
            None => found.into(),
        }
    }
}

/// Notes the keys of the rows that pass through it on their way into a join's table.
struct JoinKeysExec {
    input: Arc<dyn ExecutionPlan>,
    key: Arc<dyn PhysicalExpr>,
    keys: Arc<Keys>,
}

impl fmt::Debug for JoinKeysExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for JoinKeysExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for JoinKeysExec {
    fn name(&self) -> &str {
        "JoinKeysExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        visit(&self.key)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            input: inputs.remove(0),
            key: Arc::clone(&self.key),
            keys: Arc::clone(&self.keys),
        }))
    }

    /// Each round of a recursion has other keys, so its scans are told none.
    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::clone(&self.input))
    }

    fn execute(&self, stream: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let state = (self.input.execute(stream, context)?, Arc::clone(&self.key), Arc::clone(&self.keys));
        let batches = stream::try_unfold(state, |(mut input, key, keys)| async move {
            let Some(batch) = input.try_next().await? else {
                keys.end_stream();
                return Ok(None);
            };
            keys.add(key.evaluate(&batch)?.into_array(batch.num_rows())?.as_primitive::<Int64Type>());
            Ok(Some((batch, (input, key, keys))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(40) })]

        #[test]
        fn a_bitmap_has_every_key_and_if_they_are_close_no_other(
            (keys, shift) in (prop::collection::vec(any::<i64>(), 1..200), 0..64),
        ) {
            let keys: Vec<i64> = keys.into_iter().map(|key| key >> shift).collect();
            let array = Int64Array::from(keys.clone());
            let bitmap = Bitmap::of(std::slice::from_ref(&array), keys.len());
            prop_assert_eq!(bitmap.may_contain(&array).false_count(), 0);
            prop_assert!(bitmap.may_contain(&Int64Array::new_null(1)).value(0));
            if shift > 50 {
                let others = -20_000..20_000_i64;
                let expected: Vec<_> = others.clone().map(|key| keys.contains(&key)).collect();
                prop_assert_eq!(bitmap.may_contain(&others.collect()), BooleanArray::from(expected));
            }
        }
    }
}
