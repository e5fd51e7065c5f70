//! What a refresh reads: each source between its two versions, and the steps that have run.

use std::collections::{BTreeSet, HashMap};

use moulin_query::{Action, Span};
use moulin_storage::{ObjectId, Reader, RowChanges, RowDelta, Store, TableSnapshot};
use moulin_types::Result;
use parking_lot::Mutex;

use super::{Progress, Versions};

pub(super) struct Sources<'a> {
    store: &'a Store,
    to: &'a Versions,
    /// The version that each changed table starts from. `None` if the changes are not known.
    changed: Option<Versions>,
    /// Past versions never change, so each is read once. A step's are here from the start.
    snapshots: Mutex<HashMap<(ObjectId, bool), TableSnapshot>>,
    deltas: Mutex<HashMap<ObjectId, RowDelta>>,
}

impl<'a> Sources<'a> {
    pub fn new(
        store: &'a Store,
        tables: &BTreeSet<ObjectId>,
        from: Option<&Progress>,
        Progress { versions: to, .. }: &'a Progress,
    ) -> Result<Self> {
        let changed = from.map(|from| store.read(|reader| changed(reader, tables, &from.versions, to)));
        let changed = changed.transpose()?.flatten();
        Ok(Self { store, to, changed, snapshots: Mutex::default(), deltas: Mutex::default() })
    }

    pub fn are_tracked(&self) -> bool {
        self.changed.is_some()
    }

    pub fn any_changed(&self, tables: &BTreeSet<ObjectId>) -> bool {
        tables.iter().any(|table| self.start_of(*table).is_some())
    }

    /// Lets later steps read a step's rows under `id`.
    pub fn add_step(&mut self, id: ObjectId, before: TableSnapshot, changes: &RowChanges) {
        let (after, delta) = changes.preview(&before);
        if let Some(changed) = self.changed.as_mut().filter(|_| !delta.is_empty()) {
            changed.insert(id, before.version);
        }
        self.snapshots.get_mut().extend([((id, true), before), ((id, false), after)]);
        self.deltas.get_mut().insert(id, delta);
    }

    fn start_of(&self, table: ObjectId) -> Option<u64> {
        self.changed.as_ref()?.get(&table).copied()
    }
}

/// `None` if some table's changes can no longer be read.
fn changed(
    reader: &Reader,
    tables: &BTreeSet<ObjectId>,
    from: &Versions,
    to: &Versions,
) -> Result<Option<Versions>> {
    let mut changed = Versions::new();
    for table in tables {
        let Some(&start) = from.get(table) else { return Ok(None) };
        let end = to[table];
        if reader.changed_version(*table)? <= start.min(end) {
            continue;
        }
        if end < start || reader.history_floor(*table)? > start {
            return Ok(None);
        }
        if reader.first_change_after(*table, start, false)?.is_some_and(|change| change <= end) {
            changed.insert(*table, start);
        }
    }
    Ok(Some(changed))
}

impl Span for Sources<'_> {
    fn admit(&self, _: &[ObjectId]) -> Result<()> {
        Ok(())
    }

    fn only_appends(&self) -> bool {
        false
    }

    fn delta(&self, table: ObjectId) -> Result<RowDelta> {
        if let Some(known) = self.deltas.lock().get(&table) {
            return Ok(known.clone());
        }
        let delta = self.store.read(|reader| match self.start_of(table) {
            Some(start) => reader.row_delta(self.store.files(), table, start, self.to[&table]),
            None => reader.outline(table).map(|none| RowDelta { inserted: none.clone(), deleted: none }),
        })?;
        self.deltas.lock().insert(table, delta.clone());
        Ok(delta)
    }

    fn snapshot(&self, table: ObjectId, action: Action) -> Result<TableSnapshot> {
        let start = self.start_of(table).filter(|_| action == Action::Delete);
        let key = (table, start.is_some());
        if let Some(known) = self.snapshots.lock().get(&key) {
            return Ok(known.clone());
        }
        let version = start.unwrap_or_else(|| self.to[&table]);
        let snapshot = self.store.read(|reader| reader.snapshot_at(table, version))?;
        self.snapshots.lock().insert(key, snapshot.clone());
        Ok(snapshot)
    }

    fn lineage(&self, table: ObjectId) -> Result<ObjectId> {
        Ok(table)
    }
}
