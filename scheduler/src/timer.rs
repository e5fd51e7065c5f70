//! Schedules, and the clearing of old runs. One timer serves every task, so an idle task costs nothing.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use moulin_types::Result;

use crate::Scheduler;

/// How many tasks or runs one commit deals with.
const BATCH: u32 = 64;
/// A commit can fail and have happened all the same, so open runs are also looked for this often.
const SWEEP_INTERVAL: SignedDuration = SignedDuration::from_secs(30);
/// In a cluster, a run may also come free just as this node finds it taken.
const CLUSTER_SWEEP_INTERVAL: SignedDuration = SignedDuration::from_secs(2);
/// How soon a task that is due on another node is looked at again.
const OTHERS_DELAY: SignedDuration = SignedDuration::from_millis(250);
const CLEARING_INTERVAL: SignedDuration = SignedDuration::from_hours(1);
/// As long as a run can be retried.
pub(crate) const RUNS_KEPT_FOR: SignedDuration = SignedDuration::from_hours(14 * 24);

impl Scheduler {
    pub(crate) async fn keep_time(self: Arc<Self>, up_since: Timestamp) {
        let mut sweep_at = up_since;
        loop {
            if sweep_at <= self.clock.now() {
                self.take_up(None).await;
                let is_clustered = self.engine.store().is_clustered();
                sweep_at =
                    self.clock.now() + if is_clustered { CLUSTER_SWEEP_INTERVAL } else { SWEEP_INTERVAL };
            }
            let Some(next) = self.persist("start scheduled tasks", || self.start_due(up_since)).await else {
                return;
            };
            tokio::select! {
                () = self.clock.sleep_until(next.min(sweep_at)) => {}
                () = self.rescheduled.notified() => {}
            }
        }
    }

    /// Starts some of what is due, and says when to come back.
    async fn start_due(self: &Arc<Self>, up_since: Timestamp) -> Result<Timestamp> {
        let mut coming = self.read(|reader| reader.due_tasks(Timestamp::MAX, BATCH)).await?;
        let (now, share) = (self.clock.now(), self.engine.store().share());
        for (_, due) in coming.iter_mut().filter(|(root, _)| !share.includes_task(*root)) {
            *due = (now + OTHERS_DELAY).max(*due);
        }
        let due: Vec<_> = coming.iter().filter(|(_, due)| *due <= now).map(|(root, _)| *root).collect();
        // Each in a commit of its own, so that one cannot fail another. They still share a sync.
        let ticks = due.iter().map(|&root| async move {
            self.commit(move |step| step.tick(root, up_since)).await?;
            self.take_up(Some(root)).await;
            Ok(())
        });
        futures::future::join_all(ticks).await.into_iter().collect::<Result<()>>()?;
        Ok(coming.iter().map(|(_, due)| *due).min().unwrap_or(Timestamp::MAX))
    }

    pub(crate) async fn forget_old_runs(self: Arc<Self>) {
        loop {
            while self.persist("clear the history of tasks", || self.forget_some()).await == Some(true) {}
            self.clock.sleep_until(self.clock.now() + CLEARING_INTERVAL).await;
        }
    }

    /// Says whether there may be more.
    async fn forget_some(self: &Arc<Self>) -> Result<bool> {
        let before = self.clock.now() - RUNS_KEPT_FOR;
        let mut any = false;
        for run in self.read(move |reader| reader.graph_runs_before(before, BATCH)).await? {
            any |= self.commit(move |step| step.tx.forget_graph_run(run)).await?;
        }
        Ok(any)
    }
}
