//! What a statement's plans did, operator by operator.

use std::sync::Arc;
use std::time::Duration;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use moulin_storage::query_log::{OperatorProfile, ScanProfile};
use parking_lot::Mutex;

use crate::barrier::BarrierExec;

/// A statement that runs more plans shows only the first.
const STEPS_MAX: usize = 32;

#[derive(Default)]
pub struct Profile(Mutex<Figures>);

#[derive(Default)]
struct Figures {
    planning: Duration,
    plans: Vec<Option<Arc<dyn ExecutionPlan>>>,
    steps: Vec<Vec<OperatorProfile>>,
}

/// A plan that is running. Its figures are final once this is dropped.
pub(crate) struct Step<'a>(&'a Profile, usize);

impl Profile {
    pub fn add_planning(&self, time: Duration) {
        self.0.lock().planning += time;
    }

    /// Stands for the plan of a query that was answered from the cache.
    pub fn add_reuse(&self) {
        let mut figures = self.0.lock();
        figures.plans.push(None);
        figures
            .steps
            .push(vec![OperatorProfile { kind: "QUERY RESULT REUSE".to_owned(), ..Default::default() }]);
    }

    pub(crate) fn watch(&self, plan: &Arc<dyn ExecutionPlan>) -> Option<Step<'_>> {
        let mut figures = self.0.lock();
        let step = Some(figures.steps.len()).filter(|step| *step < STEPS_MAX)?;
        figures.plans.push(Some(Arc::clone(plan)));
        figures.steps.push(Vec::new());
        Some(Step(self, step))
    }

    /// The microseconds spent planning, and each plan's operators as they stand.
    pub fn take(&self) -> (u64, Vec<Vec<OperatorProfile>>) {
        let mut figures = std::mem::take(&mut *self.0.lock());
        (0..figures.steps.len()).for_each(|step| figures.settle(step));
        (figures.planning.as_micros() as u64, figures.steps)
    }
}

impl Figures {
    /// Lets go of the plan, which may hold a join's whole table.
    fn settle(&mut self, step: usize) {
        let Some(plan) = self.plans.get_mut(step).and_then(Option::take) else { return };
        let operators = &mut self.steps[step];
        operators.push(OperatorProfile { kind: "Result".to_owned(), ..Default::default() });
        let mut waiting = vec![(&plan, 0)];
        while let Some((node, mut parent)) = waiting.pop() {
            if let Some(operator) = describe(node.as_ref()) {
                operators.push(OperatorProfile { parent: Some(parent), ..operator });
                parent = operators.len() - 1;
            }
            waiting.extend(
                BarrierExec::shown_inputs(node.as_ref()).into_iter().rev().map(|input| (input, parent)),
            );
        }
    }
}

impl Drop for Step<'_> {
    fn drop(&mut self) {
        self.0.0.lock().settle(self.1);
    }
}

/// Under Snowflake's name where it has one. `None` for an operator that only moves rows between threads.
pub(crate) fn describe(node: &dyn ExecutionPlan) -> Option<OperatorProfile> {
    let metrics = node.metrics().unwrap_or_default();
    let bytes_spilled = metrics.spilled_bytes().filter(|bytes| *bytes > 0).map(|bytes| bytes as u64);
    let kind = match node.name() {
        "CooperativeExec"
        | "JoinKeysExec"
        | "CoalescePartitionsExec"
        | "CoalesceBatchesExec"
        | "SortPreservingMergeExec"
        | "RepartitionExec"
            if bytes_spilled.is_none() =>
        {
            return None;
        }
        "ScanExec" => "TableScan",
        "SourceExec" => "ExternalScan",
        "DataSourceExec" | "PlaceholderRowExec" | "EmptyExec" => "ValuesClause",
        "LazyMemoryExec" => "Generator",
        "HashJoinExec" | "SortMergeJoinExec" | "NestedLoopJoinExec" => "Join",
        "CrossJoinExec" => "CartesianJoin",
        "SortExec(TopK)" => "SortWithLimit",
        "UnionExec" | "InterleaveExec" => "UnionAll",
        "WindowAggExec" | "BoundedWindowAggExec" => "WindowFunction",
        "GlobalLimitExec" | "LocalLimitExec" => "Limit",
        name => name.trim_end_matches("Exec"),
    };
    let join_type = (node.downcast_ref::<HashJoinExec>().map(|join| *join.join_type()))
        .or_else(|| node.downcast_ref::<SortMergeJoinExec>().map(SortMergeJoinExec::join_type))
        .or_else(|| node.downcast_ref::<NestedLoopJoinExec>().map(|join| *join.join_type()));
    let figure = |name| metrics.sum_by_name(name).map_or(0, |value| value.as_usize() as u64);
    Some(OperatorProfile {
        kind: kind.to_owned(),
        parent: None,
        rows: metrics.output_rows().map(|rows| rows as u64),
        busy_micros: metrics.elapsed_compute().unwrap_or(0) as u64 / 1000,
        bytes_spilled,
        scan: (kind == "TableScan").then(|| ScanProfile {
            table_id: figure("table_id"),
            partitions_scanned: figure("partitions_scanned"),
            partitions_total: figure("partitions_total"),
            bytes_scanned: figure("bytes_scanned"),
        }),
        join_type: join_type.map(|join_type| join_type.to_string().to_uppercase()),
    })
}
