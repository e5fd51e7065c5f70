//! SHOW GRANTS. It has the grants on what the statement can list, and ownership as one of them.

use jiff::Timestamp;
use moulin_sql::GrantsSubject;
use moulin_storage::{Grant, Object, ObjectId, ObjectKind, Privilege, Reader};
use moulin_types::{Result, Rows, Value};

use super::target::{Target, keyword};
use crate::{Outcome, StatementContext, StatementKind, view_columns};

const ON_COLUMNS: &str = "created_on@ privilege granted_on name granted_to grantee_name grant_option granted_by granted_by_role_type";
const TO_ROLE_COLUMNS: &str =
    "created_on@ privilege granted_on name granted_to grantee_name grant_option granted_by";
const TO_USER_COLUMNS: &str =
    "created_on@ privilege granted_on name role granted_to grantee_name grant_option granted_by expires_on@";
const OF_ROLE_COLUMNS: &str = "created_on@ role granted_to grantee_name granted_by expires_on@";
const FUTURE_COLUMNS: &str = "created_on@ privilege grant_on name grant_to grantee_name grant_option";

/// A grant, with names for its ids.
pub(super) struct Shown {
    pub granted_at: Timestamp,
    pub privilege: Privilege,
    /// The kind and the full name of what it is on.
    pub on: (String, String),
    pub grantee_kind: ObjectKind,
    pub grantee: String,
    pub grant_option: bool,
    /// Empty for what is built in.
    pub grantor: String,
}

impl Shown {
    pub(super) fn of(reader: &Reader, target: &Target, grant: &Grant) -> Result<Self> {
        let grantee = reader.object(grant.grantee)?;
        Ok(Self {
            granted_at: grant.granted_at,
            privilege: grant.privilege,
            on: target.description(reader)?,
            grantee_kind: grantee.as_ref().map_or(ObjectKind::Role, |grantee| grantee.kind),
            grantee: grantee.map(|grantee| grantee.name).unwrap_or_default(),
            grant_option: grant.grant_option,
            grantor: reader.object(grant.grantor)?.map(|grantor| grantor.name).unwrap_or_default(),
        })
    }

    fn ownership(reader: &Reader, target: &Target) -> Result<Option<Self>> {
        let Target::Object(object) = target else { return Ok(None) };
        Ok((!object.owner.is_empty()).then_some(Self {
            granted_at: object.created_at,
            privilege: Privilege::Ownership,
            on: target.description(reader)?,
            grantee_kind: ObjectKind::Role,
            grantee: object.owner.clone(),
            grant_option: true,
            grantor: object.owner.clone(),
        }))
    }

    pub(super) fn all_on(reader: &Reader, target: &Target) -> Result<Vec<Self>> {
        let grants = target.grants(reader)?;
        let shown = grants.iter().map(|grant| Self::of(reader, target, grant));
        Self::ownership(reader, target).transpose().into_iter().chain(shown).collect()
    }

    fn value(&self, column: &str) -> Value {
        match column {
            "created_on" => self.granted_at.into(),
            "privilege" => self.privilege.to_string().into(),
            "granted_on" | "grant_on" => self.on.0.as_str().into(),
            "name" | "role" => self.on.1.as_str().into(),
            "granted_to" | "grant_to" => keyword(self.grantee_kind).into(),
            "grantee_name" => self.grantee.as_str().into(),
            "grant_option" => self.grant_option.to_string().into(),
            "granted_by" => self.grantor.as_str().into(),
            "granted_by_role_type" => if self.grantor.is_empty() { "" } else { "ROLE" }.into(),
            _ => Value::Null,
        }
    }
}

pub(super) fn show(
    context: &StatementContext,
    subject: &GrantsSubject,
    limit: Option<u64>,
) -> Result<Outcome> {
    let reader = &*context.store().begin_read()?;
    let (columns, mut shown) = match subject {
        GrantsSubject::OnAccount => (ON_COLUMNS, on_account(context, reader, &Target::Account)?),
        GrantsSubject::On(named) => match Target::named(context, reader, named)? {
            Target::Shared => (ON_COLUMNS, on_account(context, reader, &Target::Shared)?),
            target => (ON_COLUMNS, Shown::all_on(reader, &target)?),
        },
        GrantsSubject::OfRole(role) => {
            let mut shown = Shown::all_on(reader, &Target::named(context, reader, role)?)?;
            shown.retain(|grant| grant.privilege == Privilege::Usage);
            (OF_ROLE_COLUMNS, shown)
        }
        GrantsSubject::ToRole(role) => {
            let role = context.securable(reader, role)?;
            let mut shown = granted_to(context, reader, role.id, false)?;
            for object in reader.objects_owned_by(&role.name)? {
                if is_in_view(context, reader, &object)? {
                    shown.extend(Shown::ownership(reader, &Target::Object(object))?);
                }
            }
            (TO_ROLE_COLUMNS, shown)
        }
        GrantsSubject::ToUser(user) => {
            let user = user.as_ref().map(|user| context.securable(reader, user)).transpose()?;
            let user = user.map(|user| user.id).or(context.identity().holder.user());
            let shown = user.map(|user| granted_to(context, reader, user, false)).transpose()?;
            (TO_USER_COLUMNS, shown.unwrap_or_default())
        }
        GrantsSubject::FutureToRole(role) => {
            (FUTURE_COLUMNS, granted_to(context, reader, context.securable(reader, role)?.id, true)?)
        }
        GrantsSubject::FutureIn(container) => {
            let grants = reader.future_grants_in(context.securable(reader, container)?.id)?;
            (FUTURE_COLUMNS, listed(context, reader, grants)?)
        }
    };
    shown.sort_by_cached_key(|grant| (grant.on.clone(), grant.privilege.to_string(), grant.grantee.clone()));
    shown.truncate(limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX));
    let columns = view_columns(columns);
    let rows =
        shown.iter().map(|grant| columns.iter().map(|(name, _)| grant.value(name)).collect::<Vec<_>>());
    Ok(Outcome::rows(StatementKind::Show, Rows::new(&columns, rows)?))
}

/// Everyone is in the account, so a grant on it shows only if its grantee does.
fn on_account(context: &StatementContext, reader: &Reader, target: &Target) -> Result<Vec<Shown>> {
    let mut shown = Vec::new();
    for grant in target.grants(reader)? {
        if reader.object(grant.grantee)?.map_or(Ok(false), |role| context.lists(reader, &role))? {
            shown.push(Shown::of(reader, target, &grant)?);
        }
    }
    Ok(shown)
}

fn granted_to(
    context: &StatementContext,
    reader: &Reader,
    grantee: ObjectId,
    future: bool,
) -> Result<Vec<Shown>> {
    let mut grants = reader.grants_to(grantee)?;
    grants.retain(|grant| grant.future.is_some() == future);
    listed(context, reader, grants)
}

fn listed(context: &StatementContext, reader: &Reader, grants: Vec<Grant>) -> Result<Vec<Shown>> {
    let mut shown = Vec::new();
    for grant in grants {
        let target = match (reader.object(grant.on)?, grant.future) {
            _ if grant.privilege == Privilege::ImportedPrivileges => Target::Shared,
            _ if grant.on == ObjectId::ACCOUNT => Target::Account,
            (Some(object), _) if !is_in_view(context, reader, &object)? => continue,
            (Some(container), Some(kind)) => Target::Future(kind, container),
            (Some(object), None) => Target::Object(object),
            (None, _) => continue,
        };
        shown.push(Shown::of(reader, &target, &grant)?);
    }
    Ok(shown)
}

/// What a table holds, such as an identity's sequence, is part of the table.
fn is_in_view(context: &StatementContext, reader: &Reader, object: &Object) -> Result<bool> {
    let is_part = reader.object(object.parent)?.is_some_and(|parent| parent.kind.has_rows());
    let is_foreign = object.session.is_some_and(|key| key != context.session.temporaries.key);
    Ok(!is_part && !is_foreign && context.could_name(reader, object)?)
}
