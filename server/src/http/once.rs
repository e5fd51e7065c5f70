//! Keeps a retry of the SQL API from repeating its request's effects, on any node and after any restart.
//!
//! A statement that commits once names its request in that commit, which fails if another run has. Anything else that
//! has effects is named before it begins.

use moulin_engine::{CommitHook, Effects};
use moulin_storage::query_log::RequestRun;
use moulin_storage::{Reader, Store, Transaction};
use moulin_types::{Error, Result};
use uuid::Uuid;

#[derive(Clone)]
pub struct RequestId {
    /// No two users have the same.
    pub key: String,
    pub is_retry: bool,
}

pub enum Ran<T> {
    Now(T),
    /// It succeeded under this query id.
    Before(Uuid),
}

impl RequestId {
    /// `run` gets the hook, if any, that must commit with its statement. Blocks.
    pub fn run_once<T>(
        &self,
        store: &Store,
        query_id: Uuid,
        effects: Effects,
        run: impl FnOnce(Option<CommitHook>) -> Result<T>,
    ) -> Result<Ran<T>> {
        let note = |is_finished| {
            let request = self.clone();
            move |tx: &Transaction| request.note(tx, query_id, is_finished)
        };
        let rival = || store.read(|reader| self.rival(reader, query_id));
        if effects != Effects::None
            && let Some(earlier) = rival()?
        {
            return outcome_of(earlier);
        }
        let ran = match effects {
            Effects::None => return run(None).map(Ran::Now),
            Effects::InOneCommit => run(Some(CommitHook::new(note(true)))),
            Effects::Other => store.commit(note(false)).wait().and_then(|()| run(None)).inspect(|_| {
                if let Err(error) = store.commit(note(true)).wait() {
                    tracing::warn!(query = %query_id, %error, "a retry will not learn that this has succeeded");
                }
            }),
        };
        ran.map(Ran::Now).or_else(|error| rival().ok().flatten().map_or(Err(error), outcome_of))
    }

    /// The run that stands for this one. A request that is no retry gives way only to a retry that has overtaken it.
    fn rival(&self, reader: &Reader, own: Uuid) -> Result<Option<RequestRun>> {
        let stands = |run: &RequestRun| self.is_retry || (run.is_retry && run.query_id > own);
        Ok(reader.request_run(&self.key)?.filter(|run| run.query_id != own && stands(run)))
    }

    fn note(&self, tx: &Transaction, query_id: Uuid, is_finished: bool) -> Result<()> {
        match self.rival(tx, query_id)? {
            Some(earlier) => Err(not_repeated(earlier.query_id)),
            None => {
                tx.set_request_run(&self.key, RequestRun { query_id, is_retry: self.is_retry, is_finished })
            }
        }
    }
}

fn outcome_of<T>(RequestRun { query_id, is_finished, .. }: RequestRun) -> Result<Ran<T>> {
    if is_finished { Ok(Ran::Before(query_id)) } else { Err(not_repeated(query_id)) }
}

fn not_repeated(earlier: Uuid) -> Error {
    let message = format!(
        "This request was begun as statement {earlier}, which has failed or still runs. It was not run again, \
         since some of its statements may have committed."
    );
    Error::refusal(message)
}
