//! Temporary objects. Each is an ordinary object that carries its session's key. Only that session finds it, and
//! there it hides any other of its name. It goes when the session ends, or else at the next start.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use moulin_storage::{Object, ObjectId, ObjectKind, Reader, SessionKey, Store};
use moulin_types::Result;

use crate::StatementContext;

pub(crate) struct Temporaries {
    store: Arc<Store>,
    pub key: SessionKey,
    are_in_use: AtomicBool,
}

impl Temporaries {
    pub fn new(store: Arc<Store>, session_id: u64) -> Self {
        Self { store, key: SessionKey::of(session_id), are_in_use: AtomicBool::new(false) }
    }

    pub fn key_for_new(&self) -> SessionKey {
        self.are_in_use.store(true, Ordering::Relaxed);
        self.key
    }

    pub fn key_if_in_use(&self) -> Option<SessionKey> {
        self.are_in_use.load(Ordering::Relaxed).then_some(self.key)
    }
}

impl Drop for Temporaries {
    fn drop(&mut self) {
        let Some(key) = self.key_if_in_use() else { return };
        let store = Arc::clone(&self.store);
        // A session may end on any thread, even the one that commits.
        std::thread::spawn(move || {
            if let Err(error) = store.commit(move |tx| tx.drop_temporary_objects(Some(key))).wait() {
                tracing::warn!(%error, "a session's temporary objects stay until the next start");
            }
        });
    }
}

/// Sessions end with the process. A cluster drops those of each node when that is gone.
pub(crate) fn drop_leftovers(store: &Store) -> Result<()> {
    if !store.is_clustered() && store.read(Reader::has_temporary_objects)? {
        store.commit(|tx| tx.drop_temporary_objects(None)).wait()?;
    }
    Ok(())
}

impl StatementContext {
    /// What the name stands for in this session, among `kind` and the kinds that share its names. An
    /// object that is not seen counts as absent.
    pub fn named(
        &self,
        reader: &Reader,
        kind: ObjectKind,
        parent: ObjectId,
        name: &str,
    ) -> Result<Option<Object>> {
        if let Some(key) = self.session.temporaries.key_if_in_use()
            && let Some(temporary) = reader.holder_of_name(kind, parent, name, Some(key))?
            && self.finds(reader, &temporary)?
        {
            return Ok(Some(temporary));
        }
        match reader.holder_of_name(kind, parent, name, None)? {
            Some(object) if self.finds(reader, &object)? => Ok(Some(object)),
            _ => Ok(None),
        }
    }

    /// The seen objects of one kind under `parent` by name, with this session's temporary ones.
    pub fn list(&self, reader: &Reader, kind: ObjectKind, parent: ObjectId) -> Result<Vec<Object>> {
        let all = reader.list_for(self.session.temporaries.key_if_in_use(), kind, parent)?;
        crate::access::retained(all, |object| self.finds(reader, object))
    }
}
