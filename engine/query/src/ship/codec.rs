//! Moulin's operators and functions as bytes.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::{Result, internal_datafusion_err, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::{self, PhysicalExprNode};
use moulin_storage::partition::PartitionFiles;
use moulin_types::Error;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::{pack, unpack};
use crate::barrier::{BarrierExec, Shield};
use crate::error::into_datafusion;
use crate::functions::rebuild;
use crate::lower::{Origin, Step, fold};
use crate::operator::{OperatorExec, Portable};
use crate::scan::ShippedScan;
use crate::tree::FoldRecipe;

#[derive(Debug, Default)]
pub(super) struct Codec {
    /// Only an executor has them.
    pub files: Option<Arc<PartitionFiles>>,
}

#[derive(Serialize, Deserialize)]
enum Node {
    Scan {
        spec: Vec<u8>,
        filters: Vec<Vec<u8>>,
    },
    Barrier(Shield),
    /// The added columns are a schema.
    Operator {
        algorithm: Portable,
        args: Vec<String>,
        added: Vec<u8>,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PortableAggregate {
    name: String,
    /// `None` for one of DataFusion's.
    recipe: Option<Arc<FoldRecipe>>,
}

impl PortableAggregate {
    pub fn of(function: &AggregateUDF) -> Self {
        Self { name: function.name().to_owned(), recipe: fold::recipe(function) }
    }

    pub fn function(self) -> moulin_types::Result<Arc<AggregateUDF>> {
        let Self { name, recipe } = self;
        let Some(recipe) = recipe else {
            let mut all = datafusion::functions_aggregate::all_default_aggregate_functions().into_iter();
            return all.find(|function| function.name() == name).ok_or_else(|| Error::internal(name));
        };
        Ok(fold::function(rebuild::fold(&name, recipe)?))
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let node = if let Some(scan) = node.downcast_ref::<ShippedScan>() {
            // A filter only saves work, so one that cannot be sent is left out.
            let filters =
                scan.filters.iter().flat_map(|filter| converter.physical_expr_to_proto(filter, self));
            Node::Scan {
                spec: scan.pack_spec()?,
                filters: filters.map(|filter| filter.encode_to_vec()).collect(),
            }
        } else if let Some(barrier) = node.downcast_ref::<BarrierExec>() {
            Node::Barrier(barrier.shield.clone())
        } else if let Some((algorithm, args, added)) = node.downcast_ref().and_then(OperatorExec::parts) {
            let added = protobuf::Schema::try_from(&Schema::new(added))?;
            Node::Operator { algorithm, args, added: added.encode_to_vec() }
        } else {
            return not_impl_err!("{} runs only on the server", node.name());
        };
        *out = pack(&node)?;
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let input =
            Arc::clone(inputs.first().ok_or_else(|| internal_datafusion_err!("an operator has no input"))?);
        match unpack(bytes)? {
            Node::Scan { spec, filters } => {
                let scan = ShippedScan::unpack(&spec, input, self.files.clone())?;
                let (schema, context) = (scan.schema(), PhysicalPlanDecodeContext::new(context, self));
                let filters = filters.iter().flat_map(|filter| PhysicalExprNode::decode(&filter[..]));
                let filters =
                    filters.map(|filter| converter.proto_to_physical_expr(&filter, &schema, &context));
                Ok(Arc::new(scan.filtered(filters.collect::<Result<_>>()?)))
            }
            Node::Barrier(shield) => Ok(BarrierExec::around(input, shield)),
            Node::Operator { algorithm, args, added } => {
                let added = protobuf::Schema::decode(&added[..])
                    .map_err(|error| internal_datafusion_err!("{error}"))?;
                let added = Schema::try_from(&added)?.fields().to_vec();
                OperatorExec::from_parts((algorithm, args, added), input)
            }
        }
    }

    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> Result<()> {
        match Origin::of(function) {
            Origin::DataFusion => {}
            Origin::Step(step) => *out = pack(&step)?,
            Origin::Local => return not_impl_err!("a function runs only on the server"),
        }
        Ok(())
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        if bytes.is_empty() {
            let mut all = datafusion::functions::all_default_functions().into_iter();
            return all
                .find(|function| function.name() == name)
                .ok_or_else(|| internal_datafusion_err!("no {name}"));
        }
        unpack::<Step>(bytes)?.function(rebuild::kernel).map(Arc::new).map_err(into_datafusion)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, out: &mut Vec<u8>) -> Result<()> {
        *out = pack(&PortableAggregate::of(function))?;
        Ok(())
    }

    fn try_decode_udaf(&self, _: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        unpack::<PortableAggregate>(bytes)?.function().map_err(into_datafusion)
    }
}
