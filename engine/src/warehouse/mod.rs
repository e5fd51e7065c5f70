//! Warehouses: shares of this server's threads and memory, each with a queue, a meter and perhaps a quota.
//!
//! Their definitions are in the catalog. What runs and waits on one is known only to this server, and ends with it.

pub(crate) mod ddl;
mod definition;
mod meter;
pub(crate) mod monitor;
mod period;
mod queue;
mod supervision;
mod turn;
mod views;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};

use moulin_query::QueryRuntime;
use moulin_storage::{Object, ObjectId, ObjectKind};
use moulin_types::Result;
use parking_lot::Mutex;

pub use definition::warehouse_size;
pub use meter::Metered;
pub(crate) use turn::{Compute, needs_turn};
pub(crate) use views::register;

use crate::{Engine, Notifier};
use definition::{Definition, Shape, Share};
use meter::Meter;
use queue::Queue;

/// One definition of a warehouse, with what outlasts an ALTER.
struct Warehouse {
    object: Object,
    is_suspended: bool,
    shape: Shape,
    /// `None` if it has no size, and so shares the server's own threads.
    share: Option<Share>,
    /// Started by its first statement.
    runtime: Arc<Mutex<Option<Arc<QueryRuntime>>>>,
    queue: Arc<Queue>,
}

type ByName = HashMap<String, Arc<Warehouse>>;

#[derive(Default)]
pub(crate) struct Warehouses {
    /// With the count of schema changes at which they were read.
    known: Mutex<(Option<u64>, Arc<ByName>)>,
    meter: Arc<Meter>,
    /// Weak, as it owns the engine.
    notifier: OnceLock<Weak<dyn Notifier>>,
}

impl Engine {
    /// Resource monitors send their notifications through it.
    pub fn notify_through(&self, notifier: &Arc<dyn Notifier>) {
        self.warehouses.notifier.get_or_init(|| Arc::downgrade(notifier));
    }

    fn notifier(&self) -> Option<Arc<dyn Notifier>> {
        self.warehouses.notifier.get()?.upgrade()
    }

    /// `None` also if it would have to be read.
    fn known_warehouse(&self, name: &str) -> Option<Arc<Warehouse>> {
        let (changes, by_name) = &*self.warehouses.known.try_lock()?;
        by_name.get(name).filter(|_| *changes == Some(*self.store().schema_changes().borrow())).cloned()
    }

    /// Reads the catalog only after a change of schema. Blocks.
    fn current_warehouses(&self) -> Result<Arc<ByName>> {
        let mut known = self.warehouses.known.lock();
        let changes = Some(*self.store().schema_changes().borrow());
        if known.0 != changes {
            let objects =
                self.store().read(|reader| reader.list(ObjectKind::Warehouse, ObjectId::ACCOUNT))?;
            let earlier: HashMap<_, _> = known.1.values().map(|one| (one.object.id, &**one)).collect();
            let opened = objects.into_iter().map(|object| {
                let earlier = earlier.get(&object.id).copied();
                Ok((object.name.clone(), Arc::new(self.open_warehouse(object, earlier)?)))
            });
            let opened = opened.collect::<Result<ByName>>()?;
            *known = (changes, Arc::new(opened));
        }
        Ok(Arc::clone(&known.1))
    }

    /// A new size brings new threads. The old ones end with the last statement that runs on them.
    fn open_warehouse(&self, object: Object, earlier: Option<&Warehouse>) -> Result<Warehouse> {
        let Definition { options, suspended, .. } = object.definition()?;
        let shape = Shape::of(options)?;
        let share = shape.share(self.settings());
        let unresized =
            earlier.filter(|earlier| earlier.share == share && earlier.shape.remote == shape.remote);
        let runtime = unresized.map(|earlier| Arc::clone(&earlier.runtime)).unwrap_or_default();
        let queue = earlier.map(|earlier| Arc::clone(&earlier.queue)).unwrap_or_default();
        queue.set_limit(shape.statements_max());
        Ok(Warehouse { object, is_suspended: suspended, shape, share, runtime, queue })
    }
}

impl Warehouse {
    fn runtime(&self, engine: &Engine) -> Result<Arc<QueryRuntime>> {
        let server = &engine.queries;
        let Some(Share { threads, memory_bytes }) = self.share else { return Ok(Arc::clone(server)) };
        Ok(Arc::clone(match &mut *self.runtime.lock() {
            Some(started) => started,
            unstarted => {
                let remote = self.shape.remote.as_ref().map(|remote| remote.open(engine)).transpose()?;
                unstarted.insert(Arc::new(server.share(threads, memory_bytes)?.with_remote(remote)))
            }
        }))
    }
}
