//! Loads a pipe's partitions, a batch at a time. A batch is whatever arrived during the previous commit.
//!
//! A reading starts by claiming the stored offsets, and ends at the first surprise. Nothing that it had fetched
//! is used after that: the next one starts from the catalog, which also settles a commit of unknown outcome.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use moulin_storage::cluster::Share;
use moulin_storage::positions::Fence;
use moulin_types::{Error, ErrorCode, Result};
use parking_lot::Mutex;
use rdkafka::Offset;

use super::super::report_rejects;
use super::batch::convert;
use super::cluster::{Cluster, Offsets, Topics, partitions};
use super::fetcher::{Batch, Fault, FaultKind, Fetcher};
use super::registry::Registry;
use super::source::KafkaSource;
use super::survey::Findings;
use super::{compile, offsets, usable_integration};
use crate::integration::kafka::KafkaIntegration;
use crate::load::{Loader, TablePlan};
use crate::pipe::RecordPipe;
use crate::workers::backoff;

/// How long a stop or a change may go unnoticed while no records come.
const PATIENCE: Duration = Duration::from_millis(100);
/// Shorter than librdkafka's pause after a failed fetch, which must pass before it reads a recreated topic.
const IDENTITY_TRUST: Duration = Duration::from_millis(100);
const RETRY_DELAY_MAX: Duration = Duration::from_secs(5);

pub(super) struct Reader<'a> {
    pub pipe: &'a Arc<RecordPipe>,
    pub source: &'a KafkaSource,
    pub integration: &'a KafkaIntegration,
    pub cluster: &'a Cluster,
    pub loader: &'a Loader,
    pub group: &'a str,
    pub findings: &'a Mutex<Findings>,
}

/// What a reading holds.
struct Claim {
    topics: Topics,
    made_at: Instant,
    /// When the cluster was last asked, and had these very topics.
    confirmed_at: Instant,
    share: Share,
    fence: Fence,
    offsets: Offsets,
}

impl Reader<'_> {
    /// Returns once the pipe is stopped or its integration has changed.
    pub fn run(&self) -> Result<()> {
        let store = Arc::clone(self.pipe.context().store());
        let mut failures = 0;
        while !self.pipe.stop().is_cancelled() && self.has_same_integration()? {
            if !store.read(|reader| self.pipe.is_running(reader))? {
                self.pipe.wait(None);
            } else if let Err(error) = self.read(&mut failures)
                && error.code() != ErrorCode::Conflict
            {
                self.findings.lock().is_lost = error.code() == offsets::LOST;
                self.stall(error, &mut failures);
            }
        }
        Ok(())
    }

    fn has_same_integration(&self) -> Result<bool> {
        Ok(usable_integration(&self.pipe.context(), self.source)? == *self.integration)
    }

    /// Says why, and waits. True if something changed meanwhile.
    fn stall(&self, error: Error, failures: &mut u32) -> bool {
        if self.pipe.stop().is_cancelled() {
            return true;
        }
        if *failures == 0 {
            tracing::warn!(pipe = %self.pipe.reference().name, %error, "the pipe cannot load, and will try again");
        }
        self.pipe.stalled(error);
        *failures += 1;
        self.pipe.wait(Some(Instant::now() + backoff(*failures + 4, RETRY_DELAY_MAX)))
    }

    fn read(&self, failures: &mut u32) -> Result<()> {
        self.plan()?;
        let mut claim = self.claim()?;
        self.findings.lock().is_lost = false;
        let fetcher = Fetcher::start(self.integration, self.group, &claim.offsets)?;
        let registry =
            self.integration.registry.clone().map(|spec| Registry::new(spec, self.pipe.stop().clone()));
        // An earlier fault is over once rows have loaded, or every partition has been found to have none.
        let mut unheard: BTreeSet<_> = claim.offsets.keys().cloned().collect();
        while self.goes_on(&claim)? {
            let mut batch = fetcher.take(PATIENCE)?;
            let heard = batch.parts.keys().filter(|at| unheard.remove(at)).count();
            batch.parts.retain(|at, part| claim.offsets.get(at).is_some_and(|next| part.next > *next));
            if !batch.parts.is_empty() && !self.load(&mut batch, &mut claim, registry.as_ref(), failures)? {
                break;
            }
            if let Some(fault) = &batch.fault {
                return Err(self.diagnose(fault, &claim)?);
            }
            let has_rows = batch.parts.values().any(|part| !part.messages.is_empty());
            if has_rows || (unheard.is_empty() && (heard > 0 || *failures > 0)) {
                self.pipe.recovered();
                *failures = 0;
            }
        }
        Ok(())
    }

    /// Compiled for each batch, so that it sees today's table and format, and the current time.
    fn plan(&self) -> Result<TablePlan> {
        compile(&self.pipe.context(), &self.pipe.copy()?, self.source, self.integration)
    }

    fn claim(&self) -> Result<Claim> {
        let (context, key, confirmed_at) = (self.pipe.context(), self.pipe.reference().key, Instant::now());
        let topics = self.cluster.topics(&self.source.topics)?;
        let stored = context.store().read(|reader| reader.offsets(key))?;
        let new = partitions(&topics).filter(|at| !stored.contains_key(at));
        let earliest = self.cluster.offsets_at(new, Offset::Beginning)?;
        let (pipe, claimed) = (Arc::clone(self.pipe), topics.clone());
        let share = context.store().share();
        let own = share.clone();
        let commit = context.store().commit(move |tx| {
            // A dropped pipe must leave no offsets behind, and a replaced one must not fence its successor.
            if pipe.is_running(tx)? {
                offsets::claim(tx, (key, &own), &claimed, &earliest)
            } else {
                Err(overtaken())
            }
        });
        let (fence, offsets) = commit.wait()?;
        Ok(Claim { topics, made_at: Instant::now(), confirmed_at, share, fence, offsets })
    }

    fn goes_on(&self, claim: &Claim) -> Result<bool> {
        if let Some((began, topics)) = &self.findings.lock().topics
            && *began > claim.made_at
            && *topics.as_ref().map_err(Error::clone)? != claim.topics
        {
            return Ok(false);
        }
        if !self.pipe.wait(Some(Instant::now())) {
            return Ok(true);
        }
        self.pipe.context().store().read(|reader| {
            let stored = reader.offsets(self.pipe.reference().key)?;
            Ok(!self.pipe.stop().is_cancelled()
                && self.pipe.context().store().share() == claim.share
                && self.pipe.is_running(reader)?
                && self.has_same_integration()?
                && claim
                    .offsets
                    .keys()
                    .all(|at| stored.get(at).is_some_and(|stored| stored.fence == claim.fence)))
        })
    }

    /// False if nothing was committed because something changed first.
    fn load(
        &self,
        batch: &mut Batch,
        claim: &mut Claim,
        registry: Option<&Registry>,
        failures: &mut u32,
    ) -> Result<bool> {
        if !self.confirm_topics(claim)? {
            return Ok(false);
        }
        let advances: Offsets = batch.parts.iter().map(|(at, part)| (at.clone(), part.next)).collect();
        let context = self.pipe.context();
        loop {
            let plan = self.plan()?;
            let records =
                match convert(self.source, registry, &plan, context.engine().settings().threads, batch) {
                    Ok(records) => records,
                    // The batch is kept, so that waiting for the registry does not fetch it again and again.
                    Err(error) if self.stall(error.clone(), failures) => return Ok(false),
                    Err(_) => continue,
                };
            let _metered = context.engine().meter(self.pipe.id());
            let prepared =
                self.loader.load_records(&plan, &self.pipe.reference(), &records, self.pipe.stop())?;
            let (pipe, fence, advanced) = (Arc::clone(self.pipe), claim.fence, advances.clone());
            let commit = context.store().commit(move |tx| {
                if !pipe.is_running(tx)? {
                    return Err(overtaken());
                }
                let Some(loads) = prepared.apply(tx)? else { return Ok(false) };
                for (at, next) in &advanced {
                    if !tx.advance_offset(pipe.reference().key, at, fence, *next)? {
                        return Err(overtaken());
                    }
                }
                report_rejects(tx, &pipe, &loads).map(|()| true)
            });
            // If the table was altered meanwhile, the same batch is loaded again.
            if commit.wait()? {
                break;
            }
        }
        claim.offsets.extend(advances);
        let newest = batch.parts.values().filter_map(|part| Some(part.messages.last()?.timestamp()?.1)).max();
        if let Some(newest) = newest {
            self.findings.lock().last_record_at = Timestamp::from_millisecond(newest).ok();
        }
        Ok(true)
    }

    /// librdkafka follows a topic that is deleted and created again, and reads on from the old offset.
    fn confirm_topics(&self, claim: &mut Claim) -> Result<bool> {
        if claim.confirmed_at.elapsed() < IDENTITY_TRUST {
            return Ok(true);
        }
        let (began, names) = (Instant::now(), claim.topics.keys().cloned().collect::<Vec<_>>());
        let current = self.cluster.describe(&names)?;
        claim.confirmed_at = began;
        Ok(current == claim.topics)
    }

    /// An offset that is out of range is condemned for good, since the partition may grow past it.
    fn diagnose(&self, Fault { at, kind, cause }: &Fault, claim: &Claim) -> Result<Error> {
        let is_same_topic = || {
            Ok::<_, Error>(
                self.cluster.describe(std::slice::from_ref(&at.topic))?.get(&at.topic)
                    == claim.topics.get(&at.topic),
            )
        };
        let fault = match (kind, claim.offsets.get(at)) {
            (FaultKind::Other, _) | (_, None) => None,
            _ if !is_same_topic()? => None,
            (FaultKind::OffsetRefused, Some(next)) => offsets::out_of_range(self.cluster, at, *next)?,
            (FaultKind::Truncated, _) => Some(format!(
                "Kafka has lost records of {at} that the pipe had read: {cause}. {}",
                offsets::advice(at, "..")
            )),
        };
        let Some(fault) = fault else { return Ok(Error::io(format_args!("read {at}"), cause)) };
        let (key, at, fence, kept) = (self.pipe.reference().key, at.clone(), claim.fence, fault.clone());
        self.pipe.context().store().commit(move |tx| tx.condemn_offset(key, &at, fence, &kept)).wait()?;
        Ok(Error::new(offsets::LOST, fault))
    }
}

fn overtaken() -> Error {
    Error::new(ErrorCode::Conflict, "The pipe, or its offsets, changed while it was reading.")
}
