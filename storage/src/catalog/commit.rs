//! Group commit: every change that waited shares one database transaction and one sync.
//!
//! Each change runs under its own savepoint and gets its own version, so an error or a panic fails that
//! change alone. Nobody hears of success before the sync. A partition's file is deleted only once it is
//! certain that no commit names it.

use std::cell::{Cell, RefCell};
use std::future::IntoFuture;
use std::mem;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;
use moulin_types::{Error, Result};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use super::news::{Announcer, Topic, Topics};
use super::object::ObjectId;
use super::reader::Reader;
use super::sql::{Connection, FromCell, Params};
use crate::cluster::Stamps;
use crate::partition::{NewPartition, PartitionData};
use crate::tally::{Event, Tally};

/// Changes beyond this many wait to be queued, and a group is never larger.
const QUEUED_CHANGES_MAX: usize = 256;

/// One change's view of the catalog: everything committed or grouped before it, and its own writes.
pub struct Transaction<'a> {
    reader: &'a Reader,
    version: u64,
    now: Timestamp,
    partitions: RefCell<Vec<NewPartition>>,
    query_id: Cell<Option<Uuid>>,
    topics: RefCell<Topics>,
    events: RefCell<Vec<Event>>,
}

impl Deref for Transaction<'_> {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        self.reader
    }
}

impl Transaction<'_> {
    /// The version that this change commits as.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The time to record for this change.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Returns the number of rows changed.
    pub(crate) fn execute(&self, sql: &str, params: Params) -> Result<u64> {
        self.connection()?.execute(sql, params)
    }

    /// Like [`execute`](Self::execute), without waiting for a count. Its error may come from a later call.
    pub(crate) fn send(&self, sql: &str, params: Params) -> Result<()> {
        self.connection()?.send(sql, params)
    }

    /// Runs a statement whose RETURNING clause gives one value.
    pub(crate) fn execute_returning<T: FromCell>(&self, sql: &str, params: Params) -> Result<T> {
        self.connection()?.query_one(sql, params, |row| row.get(0))
    }

    pub(crate) fn next_in(&self, counter: &str) -> Result<u64> {
        next_in(self.connection()?, counter)
    }

    /// Names the statement that makes this change, for AT and BEFORE.
    pub fn note_statement(&self, query_id: Uuid) {
        self.query_id.set(Some(query_id));
    }

    /// Logs the change if it makes a difference to the past.
    fn finish(&self) -> Result<()> {
        let is_history =
            self.topics.borrow().iter().any(|topic| matches!(topic, Topic::Objects | Topic::Rows(_)));
        if is_history { self.log_commit(self.query_id.get()) } else { Ok(()) }
    }

    /// Has it announced once this change is durable.
    pub(crate) fn note(&self, topic: Topic) {
        self.topics.borrow_mut().insert(topic);
    }

    pub(crate) fn note_object_change(&self) {
        self.note(Topic::Objects);
    }

    /// Tells [`Store::row_changes`](crate::Store::row_changes) of an object once this change is durable.
    pub(crate) fn note_change(&self, id: ObjectId) {
        self.note(Topic::Rows(id));
    }

    /// Has it counted once this change is durable.
    pub(crate) fn note_event(&self, event: Event) {
        self.events.borrow_mut().push(event);
    }

    /// Takes over the decision whether the partition's file stays.
    pub(crate) fn hold_until_outcome(&self, partition: NewPartition) -> Result<()> {
        if let PartitionData::File(key) = &partition.data {
            self.check_lease(key)?;
            self.check_encryption_key(key)?;
            self.partitions.borrow_mut().push(partition);
        }
        Ok(())
    }

    /// Refuses once the database has rolled back by itself, when a write would commit on its own.
    pub(crate) fn connection(&self) -> Result<&Connection> {
        let connection = &self.reader.connection;
        if connection.in_transaction() { Ok(connection) } else { Err(rolled_back()) }
    }
}

fn next_in(connection: &Connection, counter: &str) -> Result<u64> {
    let sql = "UPDATE counters SET value = value + 1 WHERE name = ?1 RETURNING value";
    connection.query_one(sql, &[&counter], |row| row.get(0))
}

fn rolled_back() -> Error {
    Error::io("write the catalog", "the transaction was rolled back")
}

/// A change to commit. Nothing happens until it is awaited or [waited for](Self::wait); once queued, it
/// runs to its end even if the caller goes away.
#[must_use = "nothing is committed until this is awaited or waited for"]
pub struct Commit<'a, T>(BoxFuture<'a, Result<T>>);

impl<T> Commit<'_, T> {
    /// Blocks this thread until the change is durable or has failed.
    pub fn wait(self) -> Result<T> {
        futures::executor::block_on(tokio::task::unconstrained(self.0))
    }
}

impl<'a, T> IntoFuture for Commit<'a, T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'a, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        self.0
    }
}

/// A queued change with its result's type erased.
trait Change: Send {
    fn apply(&mut self, tx: &Transaction) -> Result<()>;
    fn reply(self: Box<Self>, outcome: Result<()>);
}

struct TypedChange<F, T> {
    change: Option<F>,
    value: Option<T>,
    caller: oneshot::Sender<Result<T>>,
}

impl<F: FnOnce(&Transaction) -> Result<T> + Send, T: Send> Change for TypedChange<F, T> {
    fn apply(&mut self, tx: &Transaction) -> Result<()> {
        let change = self.change.take().expect("a change is applied once");
        self.value = Some(change(tx)?);
        Ok(())
    }

    fn reply(self: Box<Self>, outcome: Result<()>) {
        let Self { value, caller, .. } = *self;
        // The caller may have stopped waiting.
        let _ = caller.send(outcome.map(|()| value.expect("only an applied change commits")));
    }
}

/// The handle of the thread that writes the catalog. Dropping it finishes what is queued.
pub(crate) struct Committer {
    queue: Option<mpsc::Sender<Box<dyn Change>>>,
    thread: Option<JoinHandle<()>>,
    pub(crate) announcer: Arc<Announcer>,
    pub(crate) tally: Arc<Tally>,
}

impl Committer {
    pub(crate) fn start(connection: Connection, stamps: Option<Stamps>) -> Result<Self> {
        let (queue, mut waiting) = mpsc::channel(QUEUED_CHANGES_MAX);
        let (announcer, tally) = (Announcer::new(), Arc::<Tally>::default());
        let mut writer = Writer {
            tally: Arc::clone(&tally),
            reader: Reader { connection },
            stamps,
            in_doubt: Effects::default(),
            announcer: Arc::clone(&announcer),
        };
        let thread = std::thread::Builder::new()
            .name("commit".to_owned())
            .spawn(move || {
                let mut group = Vec::new();
                while waiting.blocking_recv_many(&mut group, QUEUED_CHANGES_MAX) > 0 {
                    writer.commit_group(mem::take(&mut group));
                }
            })
            .map_err(|error| Error::io("start the commit thread", error))?;
        Ok(Self { queue: Some(queue), thread: Some(thread), announcer, tally })
    }

    pub(crate) fn commit<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Transaction) -> Result<T> + Send + 'static,
    ) -> Commit<'_, T> {
        let queue = self.queue.as_ref().expect("only drop closes the queue");
        let stopped = || Error::internal("the commit thread has stopped");
        let submit = async move {
            let (caller, reply) = oneshot::channel();
            let change = Box::new(TypedChange { change: Some(change), value: None, caller });
            queue.send(change).await.map_err(|_| stopped())?;
            reply.await.map_err(|_| stopped())?
        };
        Commit(submit.boxed())
    }

    pub(crate) fn errands(&self) -> Errands {
        Errands(self.queue.as_ref().expect("only drop closes the queue").downgrade())
    }
}

/// Commits for a thread that must never wait, and that tries again if it sees no result.
pub(crate) struct Errands(mpsc::WeakSender<Box<dyn Change>>);

impl Errands {
    pub(crate) fn run(&self, change: impl FnOnce(&Transaction) -> Result<()> + Send + 'static) {
        let change =
            Box::new(TypedChange { change: Some(change), value: None, caller: oneshot::channel().0 });
        if let Some(queue) = self.0.upgrade() {
            _ = queue.try_send(change);
        }
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        self.queue = None;
        // A change may own the store's last handle, and a thread cannot wait for itself.
        let thread = self.thread.take().filter(|thread| thread.thread().id() != std::thread::current().id());
        if thread.is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the commit thread panicked");
        }
    }
}

struct Writer {
    tally: Arc<Tally>,
    reader: Reader,
    /// Only in a cluster.
    stamps: Option<Stamps>,
    /// Of commits that reported failure but may be on disk all the same.
    in_doubt: Effects,
    announcer: Arc<Announcer>,
}

/// What the applied changes of a group leave to do once its outcome is known.
#[derive(Default)]
struct Effects {
    applied: usize,
    partitions: Vec<NewPartition>,
    topics: Topics,
    events: Vec<Event>,
}

impl Writer {
    fn commit_group(&mut self, mut group: Vec<Box<dyn Change>>) {
        let mut results = Vec::with_capacity(group.len());
        self.tally.begin_commit();
        let outcome = self.apply_all(&mut group, &mut results).and_then(|effects| self.finish(effects));
        self.tally.end_commit(outcome.as_ref().err());
        let connection = &self.reader.connection;
        if connection.in_transaction()
            && let Err(error) = connection.rollback()
        {
            tracing::error!(%error, "the catalog could not roll back");
        }
        // A change's own error may rest on an earlier change of the group, so it stands only if that does.
        let mut results = results.into_iter();
        for change in group {
            change.reply(outcome.clone().and_then(|()| results.next().expect("every change was tried")));
        }
    }

    fn apply_all(&mut self, group: &mut [Box<dyn Change>], results: &mut Vec<Result<()>>) -> Result<Effects> {
        let connection = &self.reader.connection;
        let mut effects = Effects::default();
        connection.begin_write()?;
        self.stamps.as_mut().map(|stamps| stamps.stamp(connection)).transpose()?;
        for change in group {
            connection.send("SAVEPOINT change", &[])?;
            let tx = Transaction {
                reader: &self.reader,
                version: next_in(connection, "version")?,
                now: Timestamp::now(),
                partitions: RefCell::default(),
                query_id: Cell::new(None),
                topics: RefCell::default(),
                events: RefCell::default(),
            };
            let result = catch_unwind(AssertUnwindSafe(|| change.apply(&tx).and_then(|()| tx.finish())))
                .unwrap_or_else(|_| Err(Error::internal("a catalog change panicked")));
            // What it sent without waiting may have failed first.
            let result = connection.settle().and(result);
            if !connection.in_transaction() {
                return Err(result.err().filter(Error::is_transient).unwrap_or_else(rolled_back));
            }
            if result.is_ok() {
                effects.applied += 1;
                effects.partitions.append(&mut tx.partitions.borrow_mut());
                effects.topics.extend(tx.topics.take());
                effects.events.append(&mut tx.events.borrow_mut());
            } else {
                connection.execute("ROLLBACK TO SAVEPOINT change", &[])?;
            }
            connection.send("RELEASE SAVEPOINT change", &[])?;
            results.push(result);
        }
        Ok(effects)
    }

    fn finish(&mut self, mut effects: Effects) -> Result<()> {
        if effects.applied == 0 {
            return Ok(());
        }
        let (connection, stamps) = (&self.reader.connection, self.stamps.as_ref());
        effects.topics.extend(&self.in_doubt.topics);
        stamps.map(|stamps| stamps.notify(connection, &effects.topics)).transpose()?;
        if let Err(error) = connection.commit() {
            // A server may have committed and lost its reply. A log may hold the whole commit, and recovery
            // after a crash would then keep it.
            match stamps.and_then(|stamps| stamps.has_committed(connection)) {
                Some(true) => {}
                Some(false) => return Err(Error::io("commit, so nothing has been changed", error)),
                None => {
                    self.in_doubt.partitions.extend(effects.partitions);
                    self.in_doubt.topics = effects.topics;
                    return Err(Error::io("confirm the commit, which may or may not have happened", error));
                }
            }
        }
        effects.partitions.into_iter().for_each(NewPartition::keep);
        self.tally.count(effects.events, &self.reader);
        self.settle_doubts();
        self.announcer.announce(&effects.topics);
        Ok(())
    }

    /// A durable commit fixes the outcome of every earlier one, so the catalog can now be asked.
    fn settle_doubts(&mut self) {
        for partition in mem::take(&mut self.in_doubt).partitions {
            let unnamed = matches!(&partition.data, PartitionData::File(key)
                if matches!(self.reader.names_file(key), Ok(false)));
            if !unnamed {
                partition.keep();
            }
        }
    }
}

impl Drop for Writer {
    /// What is still in doubt is left to the next start's sweep.
    fn drop(&mut self) {
        self.in_doubt.partitions.drain(..).for_each(NewPartition::keep);
    }
}
