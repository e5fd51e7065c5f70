//! How objects get their owners and first grants, and how they change hands.
//!
//! Much runs with its owner's rights, so giving it away is as good as acting in the new owner's name.

use moulin_sql::{CurrentGrants, GrantTarget};
use moulin_storage::derived::Pause;
use moulin_storage::tasks::Suspension;
use moulin_storage::{Grant, Object, ObjectId, ObjectKind, Privilege, Reader, Transaction};
use moulin_types::{Error, Result};

use super::account::{role, usage};
use super::grant::{dependent_grant, executed, revoke_unsupported};
use super::target::Target;
use super::{PUBLIC_ROLE, RoleSet, refusal};
use crate::{Outcome, StatementContext};

/// The kinds that do nothing in their owner's name.
const PASSIVE_KINDS: [ObjectKind; 9] = [
    ObjectKind::Database,
    ObjectKind::Schema,
    ObjectKind::Table,
    ObjectKind::Sequence,
    ObjectKind::FileFormat,
    ObjectKind::Warehouse,
    ObjectKind::Integration,
    ObjectKind::User,
    ObjectKind::Role,
];

/// A temporary object would take the place of one that its new owner's views and procedures trust.
fn is_passive(object: &Object) -> bool {
    PASSIVE_KINDS.contains(&object.kind) && !object.is_temporary()
}

pub(super) fn grant(
    context: &StatementContext,
    tx: &Transaction,
    on: &GrantTarget,
    to: &str,
    current_grants: Option<CurrentGrants>,
) -> Result<Outcome> {
    let targets = Target::all_in(context, tx, on)?;
    for target in &targets {
        if !context.controls(tx, target)? {
            return Err(target.denied(context, tx));
        }
    }
    let heir = role(tx, to)?;
    let acts_for_heir = context.has_role(tx, to)? || context.may_in_account(tx, Privilege::ManageGrants)?;
    for target in &targets {
        let is_passive = matches!(target, Target::Object(object) if is_passive(object));
        if !acts_for_heir && (!is_passive || current_grants == Some(CurrentGrants::Copy)) {
            return Err(refusal(format_args!(
                "This transfer of ownership needs role '{to}', or MANAGE GRANTS."
            )));
        }
        if let Some(schema) = target.managing_schema(tx)? {
            check_is_subordinate(tx, &heir, &schema)?;
        }
        match target {
            Target::Future(..) => grant_future(tx, target, &heir)?,
            Target::Object(object) if !object.owner.is_empty() => {
                hand_over(tx, object, &heir, current_grants)?;
                if object.owner != heir.name {
                    suspend(tx, object)?;
                }
            }
            _ => {
                return Err(Error::invalid(
                    "The account, its own database and the system roles have no owner.",
                ));
            }
        }
    }
    Ok(executed(matches!(on, GrantTarget::All(..)).then_some(targets.len())))
}

fn check_is_subordinate(reader: &Reader, heir: &Object, schema: &Object) -> Result<()> {
    let is_subordinate = [schema.owner.as_str(), PUBLIC_ROLE].contains(&heir.name.as_str())
        || RoleSet::below(reader, role(reader, &schema.owner)?.id)?.contains_id(heir.id);
    if is_subordinate {
        return Ok(());
    }
    Err(refusal(format_args!(
        "Schema '{}' has managed access, so what it holds can only pass to role '{}' or one below it.",
        schema.name, schema.owner
    )))
}

fn grant_future(tx: &Transaction, target: &Target, heir: &Object) -> Result<()> {
    let is_rival = |grant: &Grant| grant.privilege == Privilege::Ownership && grant.grantee != heir.id;
    if let Some(rival) = target.grants(tx)?.into_iter().find(is_rival) {
        return Err(dependent_grant(tx, target, &rival, "Future objects have one owner: revoke it first."));
    }
    let (future, grantor) = (target.future(), target.owner(tx)?.id);
    let plain = usage(tx, target.id(), heir.id);
    tx.add_grant(&Grant { future, grantor, privilege: Privilege::Ownership, grant_option: true, ..plain })
}

fn hand_over(tx: &Transaction, object: &Object, heir: &Object, choice: Option<CurrentGrants>) -> Result<()> {
    let (target, future_grants) = (Target::Object(object.clone()), tx.future_grants_in(object.id)?);
    if tx.has_managed_access(object.id)?
        && let Some(grant) = future_grants.iter().find(|grant| grant.privilege == Privilege::Ownership)
    {
        return Err(dependent_grant(tx, &target, grant, "Revoke the ownership of its future objects first."));
    }
    let grants = tx.grants_on(object.id)?;
    match (choice, grants.first()) {
        (Some(CurrentGrants::Revoke), _) => grants.iter().try_for_each(|grant| tx.remove_grant(grant))?,
        (None, Some(grant)) if object.kind != ObjectKind::Role => {
            let advice = "Revoke it first, or add COPY CURRENT GRANTS or REVOKE CURRENT GRANTS.";
            return Err(dependent_grant(tx, &target, grant, advice));
        }
        _ => {}
    }
    // Grants that differed only in their grantors become one, with the grant option if any had it.
    let kept = [tx.grants_on(object.id)?, future_grants].concat();
    kept.iter().try_for_each(|grant| tx.remove_grant(grant))?;
    kept.into_iter().try_for_each(|grant| tx.add_grant(&Grant { grantor: heir.id, ..grant }))?;
    tx.set_owner(object, &heir.name)
}

/// As in Snowflake, a task or alert stops until its new owner resumes it.
fn suspend(tx: &Transaction, object: &Object) -> Result<()> {
    match object.kind {
        ObjectKind::Task | ObjectKind::Alert => tx.suspend_task(object.id, Suspension::OwnerChanged),
        _ => Ok(()),
    }
}

impl StatementContext {
    /// Joins the commit that drops a role. What it owned passes to the current role. Nobody chose to lend that
    /// role's rights to those objects, so they stop running, and what the dropped role granted is revoked.
    pub(crate) fn inherit_from(&self, tx: &Transaction, role: &Object) -> Result<()> {
        let extensions = self.engine().extensions();
        for object in tx.objects_owned_by(&role.name)? {
            if object.is_temporary() {
                tx.drop_object(&object)?;
            }
            suspend(tx, &object)?;
            if object.kind == ObjectKind::DynamicTable {
                tx.pause_refreshes(object.id, Some(Pause::OwnerDropped))?;
            }
            extensions.iter().try_for_each(|extension| extension.pause(tx, &object))?;
        }
        // If only a secondary role may drop it, the current one, which may be PUBLIC, must not gain by that.
        let heir = if self.inherits(tx, &role.owner)? { &self.state().role } else { &role.owner };
        if *heir == role.name {
            return Err(Error::invalid(format!(
                "Role {heir} owns itself. Grant its OWNERSHIP to another first."
            )));
        }
        tx.transfer_ownership(&role.name, heir)?;
        let grants = tx.grants_by(role.id)?;
        grants.iter().try_for_each(|grant| tx.remove_grant(grant))?;
        for grant in grants.iter().filter(|grant| grant.grant_option && grant.future.is_none()) {
            revoke_unsupported(tx, &tx.object_ever(grant.on)?.map_or(Target::Account, Target::Object))?;
        }
        Ok(())
    }

    /// Joins the commit that creates an object, and gives it as it then is. With `model`, it has that one's grants
    /// in place of future grants, as COPY GRANTS asks.
    pub(crate) fn settle_grants(
        &self,
        tx: &Transaction,
        mut object: Object,
        model: Option<&Object>,
    ) -> Result<Object> {
        if let Some(model) = model {
            self.check_may_move(tx, model, object.parent)?;
            object.owner.clone_from(&self.state().role);
            tx.set_owner(&object, &object.owner)?;
            tx.copy_grants(model.id, object.id, Some(role(tx, &object.owner)?.id))?;
        } else if object.kind == ObjectKind::Stage {
            // Of future grants, USAGE is for external stages, and READ and WRITE are for internal ones.
            let is_external = Target::Object(object.clone()).privileges(self)?.contains(&Privilege::Usage);
            let mut grants = tx.grants_on(object.id)?;
            grants.retain(|grant| (grant.privilege == Privilege::Usage) != is_external);
            grants.iter().try_for_each(|grant| tx.remove_grant(grant))?;
        }
        Ok(object)
    }

    /// Joins the commit that clones a database or schema, for each object within it and after what that holds.
    /// It keeps its owner and grants, unless it is a pipe, which would load in its owner's name.
    pub(crate) fn clone_grants(&self, tx: &Transaction, original: &Object, clone: &Object) -> Result<()> {
        let owner = if original.kind == ObjectKind::Pipe { &self.state().role } else { &original.owner };
        tx.set_owner(clone, owner)?;
        let new_owner = (*owner != original.owner).then(|| role(tx, owner)).transpose()?;
        tx.copy_grants(original.id, clone.id, new_owner.map(|owner| owner.id))?;
        for grant in tx.future_grants_in(original.id)? {
            tx.add_grant(&Grant { on: clone.id, ..grant })?;
        }
        tx.set_managed_access(clone.id, tx.has_managed_access(original.id)?)
    }

    /// An object would take its grants along into a schema whose owner alone decides on those.
    pub(crate) fn check_may_move(&self, reader: &Reader, object: &Object, parent: ObjectId) -> Result<()> {
        let mut moved = object.clone();
        moved.parent = parent;
        let target = Target::Object(moved);
        match target.managing_schema(reader)? {
            Some(schema) if parent != object.parent && !self.controls(reader, &target)? => {
                Err(self.denied(reader, &schema))
            }
            _ => Ok(()),
        }
    }

    /// Managed access puts all that a schema holds in its owner's hands, whoever owns it. So it takes MANAGE GRANTS,
    /// unless the objects come from a schema that is already in those hands.
    pub(crate) fn check_may_manage(&self, reader: &Reader, source: &Object) -> Result<()> {
        if reader.has_managed_access(source.id)? && self.has_role(reader, &source.owner)? {
            return Ok(());
        }
        self.require_in_account(reader, Privilege::ManageGrants)
    }
}
