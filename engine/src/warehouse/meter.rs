//! The time for which objects have been at work, until the catalog has it. Work that overlaps counts once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use moulin_storage::ObjectId;
use moulin_storage::metering::Amount;
use parking_lot::Mutex;

use crate::Engine;

const HOUR_MICROS: u128 = 3_600_000_000;
pub(super) const NANOCREDITS: u64 = 1_000_000_000;

struct Gauge {
    running: usize,
    credits_per_hour: u64,
    read_at: Instant,
    amount: Amount,
}

#[derive(Default)]
pub(super) struct Meter(Mutex<HashMap<ObjectId, Gauge>>);

/// Its object counts as at work until this is dropped.
pub struct Metered {
    meter: Arc<Meter>,
    object: ObjectId,
}

impl Gauge {
    fn advance(&mut self) {
        let earlier = std::mem::replace(&mut self.read_at, Instant::now());
        if self.running > 0 {
            let micros = (self.read_at - earlier).as_micros();
            let nanocredits = micros * u128::from(self.credits_per_hour * NANOCREDITS) / HOUR_MICROS;
            self.add(Amount { micros: micros as u64, nanocredits: nanocredits as u64 });
        }
    }

    fn add(&mut self, more: Amount) {
        self.amount.micros += more.micros;
        self.amount.nanocredits += more.nanocredits;
    }
}

impl Meter {
    fn change(&self, object: ObjectId, change: impl FnOnce(&mut Gauge)) {
        let new =
            || Gauge { running: 0, credits_per_hour: 0, read_at: Instant::now(), amount: Amount::default() };
        let mut gauges = self.0.lock();
        let gauge = gauges.entry(object).or_insert_with(new);
        gauge.advance();
        change(gauge);
    }

    pub fn start(self: &Arc<Self>, object: ObjectId, credits_per_hour: u64) -> Metered {
        self.change(object, |gauge| {
            (gauge.running, gauge.credits_per_hour) = (gauge.running + 1, credits_per_hour)
        });
        Metered { meter: Arc::clone(self), object }
    }

    /// The objects that have been at work since the last [`take`](Self::take).
    pub fn objects(&self) -> Vec<ObjectId> {
        self.0.lock().keys().copied().collect()
    }

    pub fn take(&self) -> Vec<(ObjectId, Amount)> {
        let mut taken = Vec::new();
        self.0.lock().retain(|object, gauge| {
            gauge.advance();
            taken.push((*object, std::mem::take(&mut gauge.amount)));
            gauge.running > 0
        });
        taken
    }

    pub fn put_back(&self, taken: &[(ObjectId, Amount)]) {
        taken.iter().for_each(|&(object, amount)| self.change(object, |gauge| gauge.add(amount)));
    }
}

impl Drop for Metered {
    fn drop(&mut self) {
        self.meter.change(self.object, |gauge| gauge.running -= 1);
    }
}

impl Engine {
    /// For a pipe, task or alert. Only warehouses use credits.
    pub fn meter(&self, object: ObjectId) -> Metered {
        self.warehouses.meter.start(object, 0)
    }
}
