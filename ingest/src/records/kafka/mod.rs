//! Pipes that read Kafka topics.
//!
//! The offsets that count are in the catalog, and move in the commit that adds the rows. The consumer
//! group only mirrors them.

mod batch;
mod client;
mod cluster;
mod fetcher;
mod native;
mod offsets;
mod reader;
mod registry;
mod source;
mod survey;
mod token;
mod web;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::thread;

use moulin_engine::StatementContext;
use moulin_sql::{CopyInto, OffsetTarget};
use moulin_storage::ObjectId;
use moulin_storage::ledger::PipeRef;
use moulin_types::{Error, Result};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::integration::{self, kafka::KafkaIntegration};
use crate::load::{Loader, TablePlan};
use crate::pipe::{OnCreate, RecordPipe, RecordSource, iso};
use cluster::Cluster;
use offsets::Placement;
use reader::Reader;
use source::KafkaSource;
use survey::{Findings, Recall, RecallOnDrop, Survey};

pub(crate) struct Kafka {
    loader: Arc<Loader>,
    findings: Mutex<HashMap<ObjectId, Weak<Mutex<Findings>>>>,
}

impl Kafka {
    pub fn new(loader: Arc<Loader>) -> Self {
        Self { loader, findings: Mutex::default() }
    }
}

impl RecordSource for Kafka {
    fn kind(&self) -> &'static str {
        "KAFKA"
    }

    fn check(&self, context: &StatementContext, _pipe: &PipeRef, copy: &CopyInto) -> Result<()> {
        let (source, integration) = resolve(context, copy)?;
        compile(context, copy, &source, &integration).map(drop)
    }

    /// The start is fixed now, so that whatever is produced after CREATE PIPE returns is loaded.
    fn prepare(&self, context: &StatementContext, copy: &CopyInto) -> Result<OnCreate> {
        let (source, integration) = resolve(context, copy)?;
        let placement = (source.start != OffsetTarget::Earliest)
            .then(|| Placement::resolve(context, &integration, &source.topics, None, &source.start))
            .transpose()?;
        Ok(Box::new(|tx, pipe| placement.map_or(Ok(()), |placement| placement.offer(tx, pipe))))
    }

    fn run(&self, pipe: &Arc<RecordPipe>) -> Result<()> {
        let findings = Arc::new(Mutex::new(Findings::default()));
        {
            let mut all = self.findings.lock();
            all.retain(|_, findings| findings.strong_count() > 0);
            all.insert(pipe.id(), Arc::downgrade(&findings));
        }
        while !pipe.stop().is_cancelled() {
            let (context, PipeRef { key, name }) = (pipe.context(), pipe.reference());
            let (source, integration) = &resolve(&context, &pipe.copy()?)?;
            let (cluster, group) = (&Cluster::new(integration, None, pipe.stop())?, &source.group(&name));
            let findings = &*findings;
            let survey = Survey {
                cluster,
                selection: &source.topics,
                store: context.store(),
                pipe: key,
                group,
                findings,
            };
            let recall = Recall::default();
            thread::scope(|scope| {
                let _recall = RecallOnDrop(&recall);
                let surveyor = thread::Builder::new().name("kafka-survey".into());
                surveyor
                    .spawn_scoped(scope, || survey.run(&recall))
                    .map_err(|error| Error::io("start a thread", error))?;
                Reader { pipe, source, integration, cluster, loader: &self.loader, group, findings }.run()
            })?;
        }
        Ok(())
    }

    fn status(&self, pipe: &RecordPipe, details: &mut Map<String, Value>) -> Result<()> {
        let findings = self.findings.lock().get(&pipe.id()).and_then(Weak::upgrade);
        let findings = findings.map(|findings| findings.lock().clone()).unwrap_or_default();
        let PipeRef { key, name } = pipe.reference();
        let stored = pipe.context().store().read(|reader| reader.offsets(key))?;
        let (mut partitions, mut total) = (Vec::new(), 0);
        for (at, end) in &findings.ends {
            let Some(next) = stored.get(at).map(|stored| stored.next) else { continue };
            // The ends were read a moment ago, and the pipe may have passed them since.
            let end = if findings.is_lost { *end } else { next.max(*end) };
            let lag = end.saturating_sub(next);
            total += lag;
            partitions.push(json!({
                "topic": at.topic, "partition": at.partition, "nextOffset": next, "endOffset": end, "lag": lag,
            }));
        }
        let mut add =
            |key: &str, value: Option<Value>| details.extend(value.map(|value| (key.to_owned(), value)));
        add("consumerGroup", Some(KafkaSource::of(&pipe.copy()?)?.group(&name).into()));
        add("consumerGroupError", findings.mirror_error.map(|error| error.message().into()));
        add("lastRecordTimestamp", findings.last_record_at.map(|at| iso(at).into()));
        add("caughtUpTimestamp", findings.caught_up_to.map(|at| iso(at).into()));
        if let Some(at) = findings.surveyed_at.filter(|_| partitions.len() == findings.ends.len()) {
            add("lag", Some(total.into()));
            add("lagTimestamp", Some(iso(at).into()));
            add("partitions", Some(partitions.into()));
        }
        if let Some(state) =
            details.get_mut("executionState").filter(|state| findings.is_lost && **state != "PAUSED")
        {
            *state = "STOPPED_OFFSETS_LOST".into();
        }
        Ok(())
    }

    fn reset_offsets(
        &self,
        context: &StatementContext,
        pipe: &RecordPipe,
        topic: Option<&str>,
        target: OffsetTarget,
    ) -> Result<()> {
        let (source, integration) = resolve(&pipe.context(), &pipe.copy()?)?;
        let placement = Placement::resolve(context, &integration, &source.topics, topic, &target)?;
        let PipeRef { key, name } = pipe.reference();
        let commit = context.commit(move |tx| match tx.remembers_pipe(key)? {
            true => placement.impose(tx, key),
            false => Err(Error::not_found("Pipe", name)),
        });
        commit.wait()
    }
}

fn resolve(context: &StatementContext, copy: &CopyInto) -> Result<(KafkaSource, KafkaIntegration)> {
    let source = KafkaSource::of(copy)?;
    let integration = usable_integration(context, &source)?;
    Ok((source, integration))
}

fn usable_integration(context: &StatementContext, source: &KafkaSource) -> Result<KafkaIntegration> {
    context.store().read(|reader| {
        integration::authorize(context, reader, &source.integration)?;
        integration::find(reader, &source.integration)
    })
}

fn compile(
    context: &StatementContext,
    copy: &CopyInto,
    source: &KafkaSource,
    integration: &KafkaIntegration,
) -> Result<TablePlan> {
    context.store().read(|reader| integration::authorize(context, reader, &source.integration))?;
    let plan = super::plan(context, copy)?;
    let needs_registry = match plan.format().type_name() {
        "JSON" | "CSV" => source.registry_keys,
        "AVRO" | "PROTOBUF" => true,
        other => return Err(Error::unsupported(format_args!("TYPE = {other} in a Kafka pipe"))),
    };
    if needs_registry && integration.registry.is_none() {
        return Err(Error::invalid(format_args!(
            "Avro and Protobuf need a schema registry. Give integration '{}' a SCHEMA_REGISTRY_URL.",
            source.integration
        )));
    }
    Ok(plan)
}
