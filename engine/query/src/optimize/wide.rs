//! Planning for a query of hundreds of columns. DataFusion finds a column by a search, so each pass of its
//! optimiser takes the square of their number, and its joins and filters set aside a whole batch of each.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

const COLUMNS_MIN: usize = 512;
const BATCH_CELLS_MAX: usize = 1 << 20;
/// Fewer rows than this make no page of a partition.
const BATCH_ROWS_MIN: usize = 512;

/// `usual`, unless the plan gives so many columns that it needs one pass and shorter batches.
pub(crate) fn session(usual: &Arc<SessionState>, plan: &LogicalPlan) -> Arc<SessionState> {
    let width = plan.schema().fields().len();
    if width < COLUMNS_MIN {
        return Arc::clone(usual);
    }
    let mut session = SessionState::clone(usual);
    let config = session.config_mut();
    let rows = (BATCH_CELLS_MAX / width).max(BATCH_ROWS_MIN).min(config.batch_size());
    *config = config.clone().with_batch_size(rows);
    config.options_mut().optimizer.max_passes = 1;
    Arc::new(session)
}
