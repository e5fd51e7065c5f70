//! Runs our aggregates as DataFusion functions.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use moulin_kernels::Groups;

use crate::error::into_datafusion;
use crate::tree::{Fold, FoldRecipe};

pub(crate) fn function(fold: Fold) -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::from(Udaf { fold, signature: Signature::variadic_any(Volatility::Immutable) }))
}

/// `None` for one of DataFusion's.
pub(crate) fn recipe(function: &AggregateUDF) -> Option<Arc<FoldRecipe>> {
    function.inner().downcast_ref::<Udaf>().map(|ours| Arc::clone(&ours.fold.recipe))
}

#[derive(PartialEq, Eq, Hash, Debug)]
struct Udaf {
    fold: Fold,
    signature: Signature,
}

impl fmt::Debug for Fold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

impl PartialEq for Fold {
    fn eq(&self, other: &Self) -> bool {
        self.label == other.label
    }
}

impl Eq for Fold {}

impl Hash for Fold {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.label.hash(state);
    }
}

impl Udaf {
    fn start(&self) -> Box<Running> {
        Box::new(Running(Groups::new(self.fold.fold.clone())))
    }
}

impl AggregateUDFImpl for Udaf {
    fn name(&self) -> &str {
        &self.fold.label
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.fold.fold.result.arrow_type(self.fold.fold.form))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format_state_name(args.name, "state"), DataType::LargeBinary, true))])
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.start())
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(self.start())
    }
}

/// As an [`Accumulator`], it has one group.
struct Running(Groups);

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} groups", self.0.count())
    }
}

impl Running {
    fn emitted(&self, emit_to: EmitTo) -> usize {
        if let EmitTo::First(groups) = emit_to { groups } else { self.0.count() }
    }
}

impl GroupsAccumulator for Running {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.0.reserve(total);
        self.0.add(values, groups, filter).map_err(into_datafusion)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.0.reserve(total);
        self.0.merge(&states[0], groups).map_err(into_datafusion)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        self.0.finish(self.emitted(emit_to)).map_err(into_datafusion)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.0.save(self.emitted(emit_to))])
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (mut singles, rows) = (Self(Groups::new(self.0.fold().clone())), values[0].len());
        GroupsAccumulator::update_batch(&mut singles, values, &(0..rows).collect::<Vec<_>>(), filter, rows)?;
        Ok(vec![singles.0.save(rows)])
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.0.bytes()
    }
}

impl Accumulator for Running {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::update_batch(self, values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::merge_batch(self, states, &vec![0; states[0].len()], 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.0.peek().map_err(into_datafusion)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.reserve(1);
        Ok(vec![ScalarValue::try_from_array(&self.0.save(1), 0)?])
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}
