//! What is done for warehouses each second: recording their use, and ending the statements that may not go on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use moulin_storage::ObjectKind;
use moulin_types::Result;

use super::monitor::{self, Action};
use super::{Warehouse, ddl};
use crate::{Engine, deadline};

const INTERVAL: Duration = Duration::from_secs(1);
/// Use that counts against no quota is recorded this seldom, as each time costs a sync.
const RECORD_INTERVAL: Duration = Duration::from_secs(60);

impl Engine {
    /// Enforces warehouses' timeouts and quotas, for as long as it is awaited.
    pub async fn supervise_warehouses(self: Arc<Self>) {
        let mut recorded = Instant::now();
        loop {
            tokio::time::sleep(INTERVAL).await;
            let (engine, is_due) = (Arc::clone(&self), recorded.elapsed() >= RECORD_INTERVAL);
            if is_due {
                recorded = Instant::now();
            }
            if let Err(error) = crate::blocking(move || engine.supervise_once(is_due)).await {
                tracing::warn!(%error, "recording the use of warehouses failed, and will be tried again");
            }
        }
    }

    fn supervise_once(&self, is_record_due: bool) -> Result<()> {
        let at_work = self.warehouses.meter.objects();
        if at_work.is_empty() {
            return Ok(());
        }
        let all = self.current_warehouses()?;
        let busy: Vec<_> = all.values().filter(|one| at_work.contains(&one.object.id)).collect();
        let has_quota = busy.iter().any(|one| one.shape.monitor.is_some());
        let recorded = if is_record_due || has_quota { self.record_usage() } else { Ok(()) };
        busy.into_iter().try_for_each(|warehouse| self.stop_what_is_over(warehouse)).and(recorded)
    }

    fn stop_what_is_over(&self, Warehouse { object, shape, queue, .. }: &Warehouse) -> Result<()> {
        if let Some(timeout) = shape.timeout {
            queue.stop(|ran| (ran >= Some(timeout)).then(|| deadline::timed_out(timeout)));
        }
        let Some(name) = &shape.monitor else { return Ok(()) };
        if self.store().read(|reader| monitor::suspension(reader, Some(name)))?
            == Some(Action::SuspendImmediate)
        {
            queue.stop(|_| Some(monitor::over_quota(&object.name, name)));
        }
        Ok(())
    }

    /// Puts what the meters have in the catalog, and charges it to the warehouses' monitors. Blocks.
    pub fn record_usage(&self) -> Result<()> {
        let (taken, notifier) = (self.warehouses.meter.take(), self.notifier());
        if taken.is_empty() {
            return Ok(());
        }
        let amounts = taken.clone();
        let record = self.store().commit(move |tx| {
            for (id, amount) in amounts {
                let Some(object) = tx.object_ever(id)? else { continue };
                tx.add_compute_usage(&object, amount)?;
                if object.kind == ObjectKind::Warehouse
                    && let Some(name) = ddl::monitor_of(&object)?
                {
                    monitor::charge(tx, &name, amount.nanocredits, notifier.as_deref())?;
                }
            }
            Ok(())
        });
        record.wait().inspect_err(|_| self.warehouses.meter.put_back(&taken))
    }
}
