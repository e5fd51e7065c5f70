//! One codec for Ballista's operators, this crate's and the caller's.

use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use crate::joins::StatedSize;

/// An operator's last byte says whose it is.
const BALLISTA: u8 = 0;
const CALLER: u8 = 1;
const STATED_SIZE: u8 = 2;

#[derive(Debug)]
pub(crate) struct Codec {
    ballista: BallistaPhysicalExtensionCodec,
    caller: Arc<dyn PhysicalExtensionCodec>,
}

impl Codec {
    pub fn around(caller: Arc<dyn PhysicalExtensionCodec>) -> Arc<dyn PhysicalExtensionCodec> {
        Arc::new(Self { ballista: BallistaPhysicalExtensionCodec::default(), caller })
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if let Some(stated) = node.downcast_ref::<StatedSize>() {
            out.extend([stated.is_broadcast.into(), STATED_SIZE]);
        } else if self.ballista.try_encode(Arc::clone(&node), out, converter).is_ok() {
            out.push(BALLISTA);
        } else {
            self.caller.try_encode(node, out, converter)?;
            out.push(CALLER);
        }
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match (bytes, inputs) {
            ([bytes @ .., BALLISTA], _) => self.ballista.try_decode(bytes, inputs, context, converter),
            ([bytes @ .., CALLER], _) => self.caller.try_decode(bytes, inputs, context, converter),
            ([is_broadcast, STATED_SIZE], [input]) => {
                Ok(Arc::new(StatedSize { input: Arc::clone(input), is_broadcast: *is_broadcast != 0 }))
            }
            _ => internal_err!("a plan holds an unknown operator"),
        }
    }

    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> Result<()> {
        self.caller.try_encode_udf(function, out)
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        self.caller.try_decode_udf(name, bytes)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, out: &mut Vec<u8>) -> Result<()> {
        self.caller.try_encode_udaf(function, out)
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        self.caller.try_decode_udaf(name, bytes)
    }
}
