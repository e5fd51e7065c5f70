//! CREATE .. CLONE. One commit copies the objects' records; no table data is copied.
//!
//! What refers by id to something that is cloned along with it, refers to that clone afterwards.

use std::collections::HashMap;

use moulin_query::{Moment, Point};
use moulin_sql::{CloneDefinition, Create, MANAGED_ACCESS};
use moulin_storage::{Instant, NewObject, Object, ObjectId, ObjectKind, Privilege, Reach, Transaction};
use moulin_types::{Error, Result};
use serde_json::value::RawValue;

use super::retention::RetentionChange;
use super::{stream, travel};
use crate::ddl::{column, database, kind_of};
use crate::{Outcome, StatementContext};

pub(crate) fn create(
    context: &StatementContext,
    create: &Create,
    definition: &CloneDefinition,
) -> Result<Outcome> {
    let (kind, mut options) = (kind_of(definition.kind)?, create.options.clone());
    let retention = kind.has_history().then(|| RetentionChange::take(context, &mut options)).transpose()?;
    let is_managed = kind == ObjectKind::Schema && options.take_bool(MANAGED_ACCESS)?.unwrap_or(false);
    options.finish(format_args!("{} .. CLONE", context.action))?;
    let reach = super::reach(context, definition.from_fail_safe)?;
    if let Some(outcome) = context.check_create(kind, create)? {
        return Ok(outcome);
    }
    let original = context.resolve_for(privilege_to_clone(kind), kind, &definition.original)?;
    if kind == ObjectKind::Stream {
        context.store().read(|reader| stream::fresh(context, reader, &original))?;
    }
    let moment = definition.at.as_ref().map(|call| context.bind(|bind| bind.moment(call))).transpose()?;
    if matches!(moment, Some(Moment { point: Point::Stream(_), .. })) {
        return Err(Error::unsupported("CLONE .. AT (STREAM => ..)"));
    }
    let past = moment.map(|moment| travel::instant(context, &moment)).transpose()?;
    if kind == ObjectKind::Table {
        context.store().read(|reader| {
            // A clone from the past has the CHECKs of that time.
            let then = past.map(|past| reader.object_at(original.id, past.version)).transpose()?.flatten();
            crate::policy::check_clone_lifts_no_mask(context, reader, then.as_ref().unwrap_or(&original))
        })?;
    }
    let (scope, definition, spec) =
        (context.clone(), definition.clone(), original.definition::<Box<RawValue>>()?);
    let commit = context.create_object(kind, create, spec, move |tx, created| {
        // This commit may have replaced the original, which the version before it still has.
        let instant = past.unwrap_or(Instant { version: tx.version() - 1, time: tx.now() });
        let cloner = Cloner {
            context: &scope,
            tx,
            definition,
            instant,
            reach,
            clones: Vec::new(),
            streams: Vec::new(),
        };
        if is_managed {
            scope.check_may_manage(tx, &original)?;
            tx.set_managed_access(created.object.id, true)?;
        }
        cloner.run(&original, created.object.clone())?;
        retention.unwrap_or_default().apply(tx, &created.object)
    });
    let outcome = commit.wait()?;
    if matches!(kind, ObjectKind::Database | ObjectKind::Schema) {
        database::enter(context, kind, &create.name)?;
    }
    Ok(outcome)
}

/// What runs with its owner's rights, or holds credentials, is only its owner's to copy. In another's schema its
/// names could be made to stand for anything.
fn privilege_to_clone(kind: ObjectKind) -> Privilege {
    match kind {
        ObjectKind::Table => Privilege::Select,
        ObjectKind::Database | ObjectKind::Schema | ObjectKind::Sequence | ObjectKind::FileFormat => {
            Privilege::Usage
        }
        _ => Privilege::Ownership,
    }
}

struct Cloner<'a> {
    context: &'a StatementContext,
    tx: &'a Transaction<'a>,
    definition: CloneDefinition,
    instant: Instant,
    reach: Reach,
    /// Each original's id with its clone.
    clones: Vec<(ObjectId, Object)>,
    /// Each with the schema to clone it into, once all sources have been.
    streams: Vec<(Object, ObjectId)>,
}

impl Cloner<'_> {
    fn run(mut self, original: &Object, mut clone: Object) -> Result<()> {
        travel::check_reach(self.context, self.tx, original, self.instant, self.reach)?;
        let original = match original.kind {
            ObjectKind::Database => original.clone(),
            kind => (self.tx.object_at(original.id, self.instant.version)?)
                .ok_or_else(|| Error::no_history(kind.label(), &original.name))?,
        };
        if original.kind.has_rows() && original.transient && !clone.transient {
            return Err(Error::invalid(
                "The clone of a transient or temporary table must be TRANSIENT or TEMPORARY.",
            ));
        }
        if !self.is_cloned(&original)? {
            return Err(Error::unsupported(format!("cloning {} by itself", original.name)));
        }
        clone.set_definition(&original.definition::<Box<RawValue>>()?)?;
        clone.comment = clone.comment.or_else(|| original.comment.clone());
        self.tx.update_object(&clone)?;
        if original.kind == ObjectKind::Stream {
            let stream = self.tx.stream(original.id)?;
            return self.tx.start_stream(&clone, stream.offset, stream.shows_initial_rows);
        }
        self.fill(original, clone.clone())?;
        // For what a table holds.
        self.tx.set_owner(&clone, &clone.owner)?;
        let ids: HashMap<_, _> = self.clones.iter().map(|(original, clone)| (*original, clone.id)).collect();
        for (original, clone) in &self.clones {
            if clone.kind.is_derived() {
                crate::derived::start_clone(self.tx, *original, clone.id, self.instant)?;
            }
            if clone.kind == ObjectKind::Table {
                column::repoint_sequences(self.tx, clone.clone(), &ids)?;
                crate::ddl::constraint::repoint_keys(self.tx, clone.id, &ids)?;
            }
            if clone.kind.has_rows() {
                crate::layout::clustering::suspend_in_clone(self.tx, clone.id)?;
            }
            for extension in self.context.engine().extensions() {
                extension.finish_clone(self.tx, clone)?;
            }
        }
        crate::policy::copy_to_clones(self.tx, &self.clones)?;
        self.streams.iter().try_for_each(|(stream, schema)| self.clone_stream(stream, *schema, &ids))
    }

    fn is_cloned(&self, original: &Object) -> Result<bool> {
        for extension in self.context.engine().extensions() {
            if !extension.is_cloned(self.tx, original, &self.definition)? {
                return Ok(false);
            }
        }
        Ok(original.kind != ObjectKind::ExternalTable)
    }

    /// A copy keeps its owner and grants, so it gives nothing new to one who manages those.
    fn may_clone(&self, child: &Object) -> Result<bool> {
        Ok(self.context.may(self.tx, privilege_to_clone(child.kind), child)?
            || self.context.may_in_account(self.tx, Privilege::ManageGrants)?)
    }

    /// Gives a clone what its original holds.
    fn fill(&mut self, original: Object, clone: Object) -> Result<()> {
        // A materialized view keeps no past. Its clone's rows are not read, and only spare the first refresh some writing.
        let floor = if original.kind.is_view() { self.tx.history_floor(original.id)? } else { 0 };
        self.tx.clone_contents(&original, self.instant.version.max(floor), clone.id)?;
        // What a derived table holds is the state of its refreshes, which a clone begins anew.
        let children = self.tx.children_at(original.id, self.instant.version)?;
        for child in children.into_iter().filter(|_| !original.kind.is_derived()) {
            // What a table holds is part of it.
            if original.kind != ObjectKind::Table && !self.may_clone(&child)? {
                continue;
            }
            if child.kind.has_rows() && !child.kind.is_view() {
                let reached = travel::check_reach(self.context, self.tx, &child, self.instant, self.reach);
                match reached {
                    Err(error) if self.definition.ignore_expired_tables && !error.is_transient() => continue,
                    reached => reached?,
                }
            }
            if child.kind == ObjectKind::Stream {
                self.streams.push((child, clone.id));
            } else if self.is_cloned(&child)? {
                let copy = self.tx.create_object(NewObject::copy_of(&child, clone.id))?;
                self.fill(child.clone(), copy.clone())?;
                self.context.clone_grants(self.tx, &child, &copy)?;
            }
        }
        self.clones.push((original.id, clone));
        Ok(())
    }

    /// A cloned table has no past, so a stream on it starts now. A stale stream is left out.
    fn clone_stream(
        &self,
        original: &Object,
        schema: ObjectId,
        ids: &HashMap<ObjectId, ObjectId>,
    ) -> Result<()> {
        let mut stream = self.tx.stream(original.id)?;
        let follows = stream.spec.reads.iter().any(|id| ids.contains_key(id));
        for id in stream.spec.reads.iter_mut().chain([&mut stream.spec.on]) {
            *id = *ids.get(id).unwrap_or(id);
            if self.tx.object(*id)?.is_none() {
                return Ok(());
            }
        }
        if !follows && self.tx.staleness(&stream, self.tx.now())?.is_some() {
            return Ok(());
        }
        let mut repointed = original.clone();
        repointed.set_definition(&stream.spec)?;
        let clone = self.tx.create_object(NewObject::copy_of(&repointed, schema))?;
        self.context.clone_grants(self.tx, original, &clone)?;
        let offset = if follows { self.tx.version() } else { stream.offset };
        self.tx.start_stream(&clone, offset, stream.shows_initial_rows)
    }
}
