//! The algorithms that an executor can run, in a form that can be sent to it.
//!
//! The others count or hold rows across streams, and so need them all in one process.

use std::sync::Arc;

use arrow::compute::SortOptions;
use moulin_types::Result;
use serde::{Deserialize, Serialize};

use super::{Algorithm, Computation, Flattener, RowCounter, WindowCall, Windows};
use crate::ship::PortableAggregate;
use crate::tree::{Flatten, FlattenColumn, Frame, Positional};

#[derive(Serialize, Deserialize)]
pub(crate) enum Portable {
    Flatten(Flatten, Vec<FlattenColumn>),
    RowCounter(Vec<Direction>),
    Windows { partition_keys: usize, order: Vec<Direction>, calls: Vec<PortableCall> },
}

/// Descending, and NULLs first.
type Direction = (bool, bool);

pub(super) fn directions(order: &[SortOptions]) -> Vec<Direction> {
    order.iter().map(|options| (options.descending, options.nulls_first)).collect()
}

fn sort_options(order: Vec<Direction>) -> Vec<SortOptions> {
    order.into_iter().map(|(descending, nulls_first)| SortOptions { descending, nulls_first }).collect()
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PortableCall {
    function: Function,
    frame: Frame,
    args: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
enum Function {
    Positional(Positional),
    Aggregate { function: PortableAggregate, distinct: bool },
}

impl PortableCall {
    pub(super) fn of(call: &WindowCall) -> Option<Self> {
        let function = match &call.computation {
            Computation::Positional(function) => Function::Positional(*function),
            Computation::Kernel(_) => return None,
            Computation::Aggregate { function, distinct } => {
                Function::Aggregate { function: PortableAggregate::of(function), distinct: *distinct }
            }
        };
        Some(Self { function, frame: call.frame, args: call.args.clone() })
    }

    fn call(self) -> Result<WindowCall> {
        let computation = match self.function {
            Function::Positional(function) => Computation::Positional(function),
            Function::Aggregate { function, distinct } => {
                Computation::Aggregate { function: function.function()?, distinct }
            }
        };
        Ok(WindowCall { computation, frame: self.frame, args: self.args })
    }
}

impl Portable {
    pub(super) fn algorithm(self) -> Result<Arc<dyn Algorithm>> {
        Ok(match self {
            Self::Flatten(options, columns) => Arc::new(Flattener::new(options, columns)),
            Self::RowCounter(order) => Arc::new(RowCounter(sort_options(order))),
            Self::Windows { partition_keys, order, calls } => {
                let calls = calls.into_iter().map(PortableCall::call).collect::<Result<_>>()?;
                Arc::new(Windows { partition_keys, order: sort_options(order), calls })
            }
        })
    }
}
