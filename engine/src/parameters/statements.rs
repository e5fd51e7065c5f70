//! SET and UNSET for the session, a user and the account, and SHOW PARAMETERS. Each makes all of its changes
//! or none.

use std::sync::Arc;

use moulin_sql::{PropertyChange, Show, ShowScope};
use moulin_storage::{ObjectId, ObjectKind, RetentionSetting, Transaction};
use moulin_types::{Error, ObjectName, Result, Rows, Value};

use super::{Level, PARAMETERS, Parameter, ParameterValue, Parameters};
use crate::ddl::show::{NameFilter, text_columns};
use crate::users::ADMIN_ROLE;
use crate::{Engine, Outcome, StatementContext, StatementKind};

/// A new value for each of some parameters; `None` unsets one.
type Changes = Vec<(&'static str, Option<ParameterValue>)>;

fn read_changes(change: PropertyChange, level: Level) -> Result<Changes> {
    let settable = |name: &str| match Parameter::required(name)? {
        parameter if parameter.in_session || level == Level::Account => Ok(parameter),
        _ => Err(Error::invalid(format!("{name} can be set on the account, and not on a session or user."))),
    };
    match change {
        PropertyChange::Set(options) => options
            .iter()
            .map(|(name, value)| {
                let parameter = settable(name)?;
                let text = value.as_text().ok_or_else(|| value.invalid_for(name))?;
                Ok((parameter.name, Some(parameter.read(text)?)))
            })
            .collect(),
        PropertyChange::Unset(names) => names.iter().map(|name| Ok((settable(name)?.name, None))).collect(),
    }
}

impl Parameters {
    /// Fails if a format or the time zone is not valid.
    fn changed(&self, changes: &Changes, level: Level) -> Result<Arc<Self>> {
        let mut chosen = self.chosen.clone();
        for (name, value) in changes {
            match value {
                Some(value) => chosen.insert((*name, level), value.clone()),
                None => chosen.remove(&(*name, level)),
            };
        }
        Self::new(chosen)
    }
}

pub(crate) fn alter(context: &StatementContext, change: PropertyChange) -> Result<Outcome> {
    let changes = read_changes(change, Level::Session)?;
    let mut state = context.session.state.lock();
    state.parameters = state.parameters.changed(&changes, Level::Session)?;
    Ok(Outcome::executed(StatementKind::AlterSession))
}

/// Whether it is a parameter that sessions, and so users, have.
pub(crate) fn is_of_session(name: &str) -> bool {
    Parameter::named(name).is_some_and(|parameter| parameter.in_session)
}

pub(crate) fn alter_account(context: &StatementContext, change: PropertyChange) -> Result<Outcome> {
    context.store().read(|reader| context.require_role(reader, ADMIN_ROLE))?;
    let store = prepare(change, Level::Account)?;
    context.commit(move |tx| store(tx, ObjectId::ACCOUNT)).wait()?;
    refresh(context)
}

impl Engine {
    /// Reads them again after any change of an object, which another node may have made.
    pub(crate) fn account_parameters(&self) -> Arc<Parameters> {
        let is_stale = self.account_parameters.read().0 != *self.store().schema_changes().borrow();
        // Work that starts while the catalog is out of reach fails by itself.
        if is_stale && let Err(error) = self.read_account_parameters() {
            tracing::debug!(%error, "the account's parameters may be out of date");
        }
        Arc::clone(&self.account_parameters.read().1)
    }

    pub(crate) fn read_account_parameters(&self) -> Result<()> {
        let changes = *self.store().schema_changes().borrow();
        let read = self.store().read(|reader| Arc::<Parameters>::default().inheriting(reader, None))?;
        let mut held = self.account_parameters.write();
        if held.0 <= changes {
            *held = (changes, read);
        }
        Ok(())
    }
}

pub(crate) fn prepare_for_user(
    change: PropertyChange,
) -> Result<impl FnOnce(&Transaction, ObjectId) -> Result<()> + Send + 'static> {
    prepare(change, Level::User)
}

/// Checks the change, and gives what stores it.
fn prepare(
    change: PropertyChange,
    level: Level,
) -> Result<impl FnOnce(&Transaction, ObjectId) -> Result<()> + Send + 'static> {
    let changes = read_changes(change, level)?;
    Parameters::default().changed(&changes, level)?;
    Ok(move |tx: &Transaction, holder| {
        changes.into_iter().try_for_each(|(name, value)| {
            tx.set_parameter(holder, name, value.map(|value| value.to_string()).as_deref())
        })
    })
}

/// The session that made a change sees it at once, and others from their next login.
pub(crate) fn refresh(context: &StatementContext) -> Result<Outcome> {
    let mut state = context.session.state.lock();
    state.parameters =
        context.store().read(|reader| state.parameters.inheriting(reader, Some(&state.user)))?;
    Ok(Outcome::executed(StatementKind::Ddl))
}

pub(crate) fn show(context: &StatementContext, show: &Show) -> Result<Outcome> {
    let stored = |user| context.store().read(|reader| Arc::<Parameters>::default().inheriting(reader, user));
    let parameters = match &show.scope {
        None | Some(ShowScope::Session) => context.state().parameters.clone(),
        Some(ShowScope::Account) => stored(None)?,
        Some(ShowScope::User(name)) => {
            let name = name.as_ref().unwrap_or(&context.state().user);
            context.resolve(ObjectKind::User, &ObjectName::bare(name))?;
            stored(Some(name.as_str()))?
        }
        Some(scope) => return show_of_object(context, show, scope),
    };
    let of_account = matches!(show.scope, Some(ShowScope::Account));
    let of_user = matches!(show.scope, Some(ShowScope::User(_)));
    let mut listed: Vec<_> = PARAMETERS
        .iter()
        .filter(|parameter| {
            parameter.in_session || of_account || of_user && parameter.name == moulin_sql::NETWORK_POLICY
        })
        .collect();
    listed.sort_by_key(|parameter| parameter.name);
    let filter = NameFilter::new(show)?;
    let rows = filter.apply(listed, |parameter| parameter.name).map(|parameter| {
        let level = parameters.setting(parameter).map(|(level, _)| format!("{level:?}").to_uppercase());
        vec![
            parameter.name.into(),
            parameters.value(parameter).to_string().into(),
            parameter.default.into(),
            level.unwrap_or_default().into(),
            "".into(),
            parameter.domain.type_name().into(),
        ]
    });
    listing(rows)
}

/// A database, schema or table has only the parameters of retention.
fn show_of_object(context: &StatementContext, show: &Show, scope: &ShowScope) -> Result<Outcome> {
    let current = |name: &Option<String>| ObjectName::bare(name.clone().unwrap_or_default());
    let (kind, name) = match scope {
        ShowScope::Table(name) => {
            (context.store().read(|reader| context.stored_kind(reader, name))?, name.clone())
        }
        ShowScope::Schema(name) => {
            (ObjectKind::Schema, name.clone().unwrap_or_else(|| current(&context.state().schema)))
        }
        ShowScope::Database(name @ Some(_)) => (ObjectKind::Database, current(name)),
        _ => (ObjectKind::Database, current(&context.state().database)),
    };
    let reader = context.store().begin_read()?;
    let object = context.resolve_in(&reader, kind, &name)?;
    let row = |setting: RetentionSetting| {
        let default = Parameter::named(setting.name()).map_or("", |parameter| parameter.default);
        let given = reader.retention_setting(object.id, setting)?;
        let days = given.map(|(days, _)| days).or(default.parse().ok());
        let level = match given {
            Some((_, holder)) => reader.object(holder)?.map_or("Account", |holder| holder.kind.label()),
            None => "",
        };
        let value =
            days.map(|days| days.min(setting.days_max(object.transient)).to_string()).unwrap_or_default();
        Ok([setting.name(), &value, default, &level.to_uppercase(), "", "NUMBER"].map(Value::from).to_vec())
    };
    let mut settings = RetentionSetting::ALL;
    settings.sort_by_key(|setting| setting.name());
    let filter = NameFilter::new(show)?;
    listing(filter.apply(settings, |setting| setting.name()).map(row).collect::<Result<Vec<_>>>()?)
}

fn listing(rows: impl IntoIterator<Item = Vec<Value>>) -> Result<Outcome> {
    let columns = text_columns(&["key", "value", "default", "level", "description", "type"]);
    Ok(Outcome::rows(StatementKind::Show, Rows::new(&columns, rows)?))
}
