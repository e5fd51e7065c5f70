//! Tells whether two plans must give the same rows.

use std::hash::Hash;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan};
use xxhash_rust::xxh3::Xxh3Default;

use super::TableScan;
use crate::barrier::Barrier;

/// Covers the plan, with the values that binding has put in it, and the rows of its tables. `None` if it
/// reads no table, reads anything else, or draws on chance or a sequence.
pub(crate) fn fingerprint(plan: &LogicalPlan) -> Option<u128> {
    let (mut hasher, mut reads_table) = (Xxh3Default::new(), false);
    let walked = plan.apply_with_subqueries(|node| {
        let is_repeatable = match node {
            LogicalPlan::TableScan(scan) => {
                let provider = source_as_provider(&scan.source)?;
                reads_table = true;
                provider.downcast_ref::<TableScan>().inspect(|table| table.hash_rows(&mut hasher)).is_some()
            }
            LogicalPlan::Extension(_) => Barrier::of(node).is_some(),
            _ => !node.expressions().iter().any(Expr::is_volatile),
        };
        Ok(if is_repeatable { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    });
    (reads_table && matches!(walked, Ok(TreeNodeRecursion::Continue))).then(|| {
        plan.hash(&mut hasher);
        hasher.digest128()
    })
}

impl TableScan {
    fn hash_rows(&self, hasher: &mut Xxh3Default) {
        let snapshot = &self.snapshot;
        (snapshot.table_id, format!("{:?}", snapshot.schema), &self.paths, snapshot.partitions.len())
            .hash(hasher);
        for partition in &snapshot.partitions {
            (partition.id, partition.checksum, partition.first_row_id, partition.deleted.len()).hash(hasher);
            let mut deleted = partition.deleted.iter();
            std::iter::from_fn(|| deleted.next_range()).for_each(|run| run.hash(hasher));
        }
    }
}
