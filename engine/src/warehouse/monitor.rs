//! Resource monitors: quotas of credits, which warehouses share.
//!
//! A suspension is no stored state. It follows from the credits used and the time, so it ends by itself with a new
//! period or a greater quota.

use jiff::Timestamp;
use moulin_sql::{AlterAction, Create, DropObject, PropertyChange, Show};
use moulin_storage::outbox::Letter;
use moulin_storage::{Object, ObjectId, ObjectKind, Privilege, Reader, Transaction};
use moulin_types::{
    Error, ErrorCode, ObjectName, OptionValue, Options, Result, SqlType, TypedValue, Value, quote_identifier,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::ddl;
use super::meter::NANOCREDITS;
use super::period::Frequency;
use super::views::{CREDITS, credits};
use crate::ddl::text_columns;
use crate::{Call, Notifier, Outcome, StatementContext, comment_clause};

pub(super) const KIND: ObjectKind = ObjectKind::ResourceMonitor;
const QUOTA_MAX: f64 = 1e9;
const PERCENT_MAX: u64 = 1000;

/// From the mildest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Action {
    Notify,
    /// Running statements may finish.
    Suspend,
    SuspendImmediate,
}

impl Action {
    const ALL: [Self; 3] = [Self::Notify, Self::Suspend, Self::SuspendImmediate];

    fn name(self) -> &'static str {
        ["NOTIFY", "SUSPEND", "SUSPEND_IMMEDIATE"][self as usize]
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Monitor {
    quota_nanocredits: Option<u64>,
    frequency: Frequency,
    start: Option<Timestamp>,
    end: Option<Timestamp>,
    /// Percentages of the quota, in order.
    triggers: Vec<(u64, Action)>,
    integration: Option<String>,
}

impl Monitor {
    fn named(reader: &Reader, name: &str) -> Result<Option<(Object, Self)>> {
        let found = reader.lookup(KIND, ObjectId::ACCOUNT, name)?;
        found.map(|object| object.definition().map(|monitor| (object, monitor))).transpose()
    }

    /// The start of the present period, and the nanocredits used in it.
    fn usage(&self, reader: &Reader, id: ObjectId) -> Result<(Timestamp, u64)> {
        let period = self.frequency.period_start(self.start, Timestamp::now())?;
        Ok((period, reader.monitor_usage(id, period)?))
    }

    fn has_started(&self) -> bool {
        self.start.is_none_or(|start| start <= Timestamp::now())
    }

    /// The triggers that this use has reached, which are the first ones.
    fn reached(&self, used: u64) -> &[(u64, Action)] {
        let Some(quota) = self.quota_nanocredits else { return &[] };
        let is_reached = |percent| u128::from(used) * 100 >= u128::from(quota) * u128::from(percent);
        &self.triggers[..self.triggers.partition_point(|&(percent, _)| is_reached(percent))]
    }

    /// Takes the options of CREATE or ALTER. The notifications go out in the name of `owner`.
    fn set(
        &mut self,
        context: &StatementContext,
        reader: &Reader,
        owner: &str,
        mut options: Options,
    ) -> Result<()> {
        let is_null = |value: &OptionValue| matches!(value, OptionValue::Word(word) if word.eq_ignore_ascii_case("NULL"));
        let is_unset = |key| options.get(key).is_some_and(is_null).then(|| options.take(key)).is_some();
        let [no_quota, no_end, no_integration] =
            ["CREDIT_QUOTA", "END_TIMESTAMP", "NOTIFICATION_INTEGRATION"].map(is_unset);
        self.quota_nanocredits.take_if(|_| no_quota);
        self.end.take_if(|_| no_end);
        self.integration.take_if(|_| no_integration);

        let quota = |text: &str| {
            let credits = text.parse::<f64>().ok().filter(|credits| *credits <= QUOTA_MAX)?;
            Some((credits * NANOCREDITS as f64).round() as u64).filter(|quota| *quota > 0)
        };
        self.quota_nanocredits = options.take_with("CREDIT_QUOTA", quota)?.or(self.quota_nanocredits);
        let frequency = options.take_with("FREQUENCY", Frequency::named)?;
        let start = take_time(context, &mut options, "START_TIMESTAMP")?;
        if frequency.is_some() != start.is_some() {
            return Err(Error::invalid("FREQUENCY and START_TIMESTAMP must be given together."));
        }
        (self.frequency, self.start) = (frequency.unwrap_or(self.frequency), start.or(self.start));
        self.end = take_time(context, &mut options, "END_TIMESTAMP")?.or(self.end);
        if let Some(triggers) = options.take_nested("TRIGGERS")? {
            self.triggers = read_triggers(triggers)?;
        }
        if let Some(ObjectName { name, .. }) = options.take_name("NOTIFICATION_INTEGRATION")? {
            let notifier = context.engine().notifier().ok_or_else(|| Error::unsupported("notifications"))?;
            [context.acting_role(), owner].iter().try_for_each(|role| notifier.check(reader, role, &name))?;
            self.integration = Some(name);
        }
        options.finish("RESOURCE MONITOR")
    }

    fn percentages(&self, action: Action) -> Value {
        let own = self.triggers.iter().filter(|(_, other)| *other == action);
        let listed: Vec<_> = own.map(|(percent, _)| format!("{percent}%")).collect();
        (!listed.is_empty()).then(|| listed.join(",")).into()
    }
}

fn take_time(context: &StatementContext, options: &mut Options, key: &str) -> Result<Option<Timestamp>> {
    match options.take_text(key)? {
        Some(text) if text.eq_ignore_ascii_case("IMMEDIATELY") => Ok(Some(context.now())),
        text => Call { context, function: &ObjectName::bare("RESOURCE MONITOR") }
            .instant(key, text.map(|text| TypedValue::new(SqlType::TEXT, text)).as_ref()),
    }
}

fn read_triggers(given: Options) -> Result<Vec<(u64, Action)>> {
    let mut triggers = Vec::new();
    for (percent, action) in given {
        let percent = percent.parse().ok().filter(|percent| (1..=PERCENT_MAX).contains(percent));
        let percent =
            percent.ok_or_else(|| Error::invalid(format!("A trigger takes 1 to {PERCENT_MAX} PERCENT.")))?;
        let known = Action::ALL.into_iter().find(|known| action.as_text() == Some(known.name()));
        triggers.push((percent, known.ok_or_else(|| action.invalid_for("TRIGGERS"))?));
    }
    triggers.sort_unstable();
    Ok(triggers)
}

/// How the monitor, if there is one, keeps its warehouses suspended now.
pub(super) fn suspension(reader: &Reader, name: Option<&str>) -> Result<Option<Action>> {
    let Some((object, monitor)) = name.map_or(Ok(None), |name| Monitor::named(reader, name))? else {
        return Ok(None);
    };
    let reached = monitor.reached(monitor.usage(reader, object.id)?.1).iter().map(|&(_, action)| action);
    let ended = monitor.end.filter(|end| *end <= Timestamp::now()).map(|_| Action::Suspend);
    Ok(reached.chain(ended).max().filter(|action| *action != Action::Notify))
}

pub(super) fn check_quota(reader: &Reader, warehouse: &str, monitor: Option<&str>) -> Result<()> {
    suspension(reader, monitor)?.and(monitor).map_or(Ok(()), |monitor| Err(over_quota(warehouse, monitor)))
}

pub(super) fn over_quota(warehouse: &str, monitor: &str) -> Error {
    let message = format!(
        "Warehouse '{warehouse}' cannot be resumed because resource monitor '{monitor}' has exceeded its quota."
    );
    Error::new(ErrorCode::QuotaExceeded, message)
}

/// Counts the credits, and tells of each trigger that they reach.
pub(super) fn charge(
    tx: &Transaction,
    name: &str,
    nanocredits: u64,
    notifier: Option<&dyn Notifier>,
) -> Result<()> {
    let found = Monitor::named(tx, name)?.filter(|(_, monitor)| monitor.has_started());
    let Some((object, monitor)) = found else { return Ok(()) };
    let (period, before) = monitor.usage(tx, object.id)?;
    let used = before + nanocredits;
    tx.set_monitor_usage(object.id, period, used)?;
    for &(percent, action) in &monitor.reached(used)[monitor.reached(before).len()..] {
        tracing::warn!(
            monitor = name,
            percent,
            action = action.name(),
            "a resource monitor reached a trigger"
        );
        let Some((integration, notifier)) = monitor.integration.as_deref().zip(notifier) else { continue };
        let details = json!({
            "resourceMonitorName": name,
            "percent": percent,
            "action": action.name(),
            "usedCredits": as_credits(used),
            "creditQuota": monitor.quota_nanocredits.map(as_credits),
        });
        let letter = Letter::new(integration, "RESOURCE_MONITOR", &json!({ "name": name }), String::new());
        notifier.post(tx, &object.owner, &letter.with_event("RESOURCE_MONITOR_TRIGGERED", details))?;
    }
    Ok(())
}

fn as_credits(nanocredits: u64) -> f64 {
    nanocredits as f64 / NANOCREDITS as f64
}

/// One that replaces another has its warehouses, and starts from no credits.
pub(crate) fn create(context: &StatementContext, create: &Create) -> Result<Outcome> {
    let (mut monitor, options) = (Monitor::default(), create.options.clone());
    context.store().read(|reader| monitor.set(context, reader, &context.state().role, options))?;
    let created = context.create_object(KIND, create, monitor, |tx, created| {
        created.replaced.map_or(Ok(()), |replaced| tx.forget_monitor_usage(replaced.id))
    });
    created.wait()
}

pub(crate) fn alter(
    context: &StatementContext,
    name: &ObjectName,
    if_exists: bool,
    action: AlterAction,
) -> Result<Outcome> {
    let AlterAction::Change(PropertyChange::Set(mut options)) = action else {
        return Err(Error::unsupported(&context.action));
    };
    let altered = context.alter_object_with(
        Privilege::Modify,
        KIND,
        name,
        if_exists,
        move |context, tx, mut object| {
            let mut monitor: Monitor = object.definition()?;
            object.comment = options.take_text("COMMENT")?.or(object.comment);
            monitor.set(context, tx, &object.owner, options)?;
            object.set_definition(&monitor)?;
            tx.update_object(&object)
        },
    );
    altered.wait()
}

pub(crate) fn drop(context: &StatementContext, drop: &DropObject) -> Result<Outcome> {
    let dropped = context.drop_object_and(KIND, drop, |tx, monitor| {
        tx.forget_monitor_usage(monitor.id)?;
        ddl::release_from(tx, &monitor.name)
    });
    dropped.wait()
}

pub(crate) fn show(context: &StatementContext, show: &Show) -> Result<Outcome> {
    let columns = [
        text_columns(&["name"]),
        ["credit_quota", "used_credits", "remaining_credits"].map(|name| (name, CREDITS)).into(),
        text_columns(&["level", "frequency"]),
        ["start_time", "end_time"].map(|name| (name, SqlType::TIMESTAMP_LTZ)).into(),
        text_columns(&["notify_at", "suspend_at", "suspend_immediately_at"]),
        vec![("created_on", SqlType::TIMESTAMP_LTZ)],
        text_columns(&["owner", "comment", "notification_integration"]),
    ];
    let warehouses = context.engine().current_warehouses()?;
    context.show(KIND, show, &columns.concat(), |reader, listed| {
        let (object, monitor) = (&listed.object, listed.object.definition::<Monitor>()?);
        let ((period, used), quota) = (monitor.usage(reader, object.id)?, monitor.quota_nanocredits);
        let is_assigned = warehouses.values().any(|one| one.shape.monitor.as_ref() == Some(&object.name));
        Ok(vec![
            object.name.as_str().into(),
            quota.map_or(Value::Null, credits),
            credits(used),
            quota.map_or(Value::Null, |quota| credits(quota.saturating_sub(used))),
            is_assigned.then_some("WAREHOUSE").into(),
            monitor.frequency.name().into(),
            monitor.start.map_or(period, |start| start.max(period)).into(),
            monitor.end.into(),
            monitor.percentages(Action::Notify),
            monitor.percentages(Action::Suspend),
            monitor.percentages(Action::SuspendImmediate),
            object.created_at.into(),
            object.owner.as_str().into(),
            listed.comment(),
            monitor.integration.into(),
        ])
    })
}

pub(super) fn definition_text(
    _: &StatementContext,
    _: &Reader,
    object: &Object,
    name: &str,
) -> Result<String> {
    let Monitor { quota_nanocredits, frequency, start, end, triggers, integration } = object.definition()?;
    let time = |time: Timestamp| time.strftime("'%Y-%m-%d %H:%M:%S%.f +0000'").to_string();
    let options = [
        quota_nanocredits.map(|quota| format!("CREDIT_QUOTA = {}", as_credits(quota))),
        start.map(|start| format!("FREQUENCY = {} START_TIMESTAMP = {}", frequency.name(), time(start))),
        end.map(|end| format!("END_TIMESTAMP = {}", time(end))),
        integration.map(|name| format!("NOTIFICATION_INTEGRATION = {}", quote_identifier(&name))),
    ];
    let options: String = options.into_iter().flatten().map(|option| format!("\n\t{option}")).collect();
    let heading = if triggers.is_empty() { "" } else { "\n\tTRIGGERS" };
    let triggers: String = triggers
        .iter()
        .map(|(percent, action)| format!(" ON {percent} PERCENT DO {}", action.name()))
        .collect();
    Ok(format!(
        "create or replace resource monitor {name}{options}{}{heading}{triggers};",
        comment_clause(object)
    ))
}
