//! Masking and row access policies.
//!
//! The binder applies them to every query. This module gives it the policies, and answers for whatever else could
//! tell of a table's rows: rejects, row counts, and changes of columns that are checked against the data.

mod attach;
mod ddl;
mod follow;
mod references;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use moulin_query::Protection;
use moulin_sql::{Policy, PolicyKind, parse_expr};
use moulin_storage::{Object, ObjectId, ObjectKind, PolicyReference, Privilege, Reader};
use moulin_types::{Error, ObjectName, Result};

pub(crate) use attach::apply;
pub(crate) use ddl::{alter, create, describe, execute, show};
pub(crate) use follow::{
    check_clone_lifts_no_mask, check_view_columns, copy_masks, copy_to_clones, follow_columns,
};
pub(crate) use references::{Attached, table_function};

use crate::derived::hides_stored_rows;
use crate::{Engine, StatementContext};

const KINDS: [ObjectKind; 2] = [ObjectKind::MaskingPolicy, ObjectKind::RowAccessPolicy];

pub(crate) fn register(engine: &Engine) {
    ddl::register(engine);
    references::register(engine);
}

fn kind_of(kind: PolicyKind) -> ObjectKind {
    match kind {
        PolicyKind::Masking => ObjectKind::MaskingPolicy,
        PolicyKind::RowAccess => ObjectKind::RowAccessPolicy,
    }
}

/// The privilege on the account to attach and detach any policy of a kind.
pub(crate) fn privilege_for_all(kind: ObjectKind) -> Privilege {
    if kind == ObjectKind::MaskingPolicy {
        Privilege::ApplyMaskingPolicy
    } else {
        Privilege::ApplyRowAccessPolicy
    }
}

fn for_binder(policy: &Policy, name: ObjectName, owner: &str) -> Result<moulin_query::Policy> {
    let (parameters, body) = (policy.parameters.clone(), parse_expr(&policy.body)?);
    Ok(moulin_query::Policy { kind: policy.kind, name, owner: owner.to_owned(), parameters, body })
}

fn open(reader: &Reader, policy: &Object) -> Result<moulin_query::Policy> {
    for_binder(&policy.definition()?, reader.full_name(policy)?, &policy.owner)
}

/// The policies of either kind that have this name. At least one.
pub(crate) fn named(context: &StatementContext, reader: &Reader, name: &ObjectName) -> Result<Vec<Object>> {
    let found = KINDS.into_iter().filter_map(|kind| context.find(reader, kind, name).transpose());
    let found = found.collect::<Result<Vec<_>>>()?;
    if found.is_empty() {
        Err(Error::not_found("Policy", context.qualify(KINDS[0], name)?))
    } else {
        Ok(found)
    }
}

fn name_of(reader: &Reader, holder: ObjectId) -> Result<ObjectName> {
    reader.full_name(&reader.object_ever(holder)?.ok_or_else(|| Error::not_found("Object", holder))?)
}

fn in_force(reader: &Reader, holder: ObjectId) -> Result<Vec<PolicyReference>> {
    let mut references = reader.policies_on(holder)?;
    references.retain(|reference| !reference.is_dormant);
    Ok(references)
}

/// The policies on a table or view, as the binder takes them.
pub(crate) fn protection(reader: &Reader, holder: ObjectId) -> Result<Option<Protection>> {
    let references = in_force(reader, holder)?;
    if references.is_empty() {
        return Ok(None);
    }
    let (holder, mut opened, mut policies) = (name_of(reader, holder)?, HashMap::new(), Vec::new());
    for PolicyReference { policy, arguments, .. } in references {
        // UNDROP and a clone from the past can bring back what a policy was on before it was dropped.
        let gone = || {
            Error::invalid(format!(
                "A policy on '{holder}' has been dropped. Detach or replace it with ALTER, to read the rows."
            ))
        };
        let policy = match opened.entry(policy) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(Arc::new(open(reader, &reader.object(policy)?.ok_or_else(gone)?)?))
            }
        };
        policies.push((Arc::clone(policy), arguments));
    }
    Ok(Some(Protection { holder, policies }))
}

/// What a table's policies may keep from a session.
#[derive(Default)]
pub(crate) struct Hidden {
    pub rows: bool,
    /// By field id, dropped ones included.
    pub columns: Vec<u32>,
}

impl StatementContext {
    /// A policy that cannot be evaluated, or that needs a query to decide, counts as hiding. It blocks.
    pub(crate) fn hidden_in(&self, reader: &Reader, table: ObjectId) -> Result<Hidden> {
        let mut hidden = Hidden { rows: hides_stored_rows(self, reader, table)?, columns: Vec::new() };
        for PolicyReference { policy, masked, is_dormant, .. } in reader.policies_on(table)? {
            let hides = match reader.object(policy)? {
                Some(policy) => {
                    let (policy, holder) = (open(reader, &policy)?, name_of(reader, table)?);
                    !matches!(self.describing().bind(|bind| bind.is_transparent(&policy, &holder)), Ok(true))
                }
                None => !is_dormant,
            };
            hidden.rows |= hides && masked.is_none();
            hidden.columns.extend(masked.filter(|_| hides));
        }
        Ok(hidden)
    }

    /// Whether the session must not see the table's rejected records, nor the messages about them. It blocks.
    pub fn hides_data_of(&self, reader: &Reader, table: ObjectId) -> Result<bool> {
        self.hidden_in(reader, table).map(|hidden| hidden.rows || !hidden.columns.is_empty())
    }

    /// The table's size, unless that would count rows that the session may not see.
    pub(crate) fn visible_size(
        &self,
        reader: &Reader,
        table: ObjectId,
    ) -> Result<Option<moulin_storage::TableSize>> {
        let has_row_policy = reader.policies_on(table)?.iter().any(|reference| reference.masked.is_none());
        let is_hidden = if has_row_policy {
            self.hidden_in(reader, table)?.rows
        } else {
            hides_stored_rows(self, reader, table)?
        };
        (!is_hidden).then(|| reader.table_size(table)).transpose()
    }
}
