//! The health of dynamic tables and materialized views: how the latest refresh ended, and whether they keep up.

use moulin_storage::derived::{Pause, RefreshEnd};
use moulin_storage::{ObjectKind, Reader};
use moulin_types::Result;

use super::{Health, Status, Subject, Survey, duration, name_in_sql};
use crate::derived::{Derived, explain};

pub(super) fn statuses(survey: &Survey) -> Result<Vec<Status>> {
    let (reader, mut statuses) = (survey.context.store().begin_read()?, Vec::new());
    for derived in Derived::all(&reader)? {
        if survey.covers(&reader, &derived.object)? && survey.context.monitors(&reader, &derived.object)? {
            statuses.push(status(survey, &reader, &derived)?);
        }
    }
    Ok(statuses)
}

fn status(survey: &Survey, reader: &Reader, derived: &Derived) -> Result<Status> {
    let Derived { object, recipe, state } = derived;
    let (stopped_by, last) = (derived.stopped_by(reader)?, reader.last_refresh(object.id)?);
    let subject = if object.kind == ObjectKind::DynamicTable {
        Subject::DynamicTable
    } else {
        Subject::MaterializedView
    };
    let label = match &stopped_by {
        None => "RUNNING",
        Some(_) if state.pause == Some(Pause::Errors) => explain(Pause::Errors).0,
        Some(_) => "SUSPENDED",
    };
    let mut status = Status {
        lag_seconds: Some(derived.behind_since(reader)?.map_or(0.0, |since| survey.seconds_since(since))),
        last_success: state.contents.as_ref().map(|contents| contents.data_time),
        last_failure: last.as_ref().filter(|last| last.error().is_some()).and_then(|last| last.ended_at()),
        ..Status::ok(subject, object.id, recipe.name.clone(), label)
    };
    for source in reader.source_versions(object.id)?.into_keys() {
        if let Some(source) = reader.object(source)?
            && survey.covers(reader, &source)?
        {
            status.sources.push(survey.node(reader, &source)?);
        }
    }

    let statement = |verb| Some(format!("ALTER {} {} {verb}", subject.name(), name_in_sql(&recipe.name)));
    match (state.pause, last.and_then(|last| last.end)) {
        (Some(Pause::Errors), end) => {
            let error = if let Some((_, RefreshEnd::Failed(error))) = &end { error.message() } else { "" };
            let cause = format!("{} {error}", explain(Pause::Errors).1);
            status.judge(
                Health::Failing,
                cause.trim_end(),
                "Remove the cause, then resume it.",
                statement("RESUME"),
            );
        }
        (Some(pause), _) => status.judge(Health::Paused, explain(pause).1, "Resume it.", statement("RESUME")),
        _ if stopped_by.is_some() => {
            status.judge(Health::Paused, "A dynamic table upstream is suspended.", "Resume that one.", None);
        }
        (None, Some((_, RefreshEnd::Failed(error)))) => {
            status.judge(
                Health::Failing,
                error.message(),
                "Remove the cause, then refresh it.",
                statement("REFRESH"),
            );
        }
        (None, Some((_, RefreshEnd::UpstreamFailed(error)))) => {
            status.judge(Health::Behind, error.message(), "See to that table.", None);
        }
        _ => {
            let lag = status.lag_seconds.unwrap_or_default();
            if recipe.target_lag().is_some_and(|target| lag > (target + survey.lag_max).as_secs_f64()) {
                let cause =
                    format!("A change has waited for {}, which is past its target lag.", duration(lag));
                status.judge(
                    Health::Behind,
                    cause,
                    "Give it a larger warehouse, or a longer TARGET_LAG.",
                    None,
                );
            }
        }
    }
    Ok(status)
}
