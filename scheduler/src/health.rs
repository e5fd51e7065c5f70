//! A task's health: how its latest run ended, and whether it keeps up.

use std::collections::HashMap;

use jiff::Timestamp;
use moulin_engine::health::{Health, Node, Status, Subject, Survey, duration, name_in_sql};
use moulin_storage::tasks::{GraphRun, RunState, Suspension, TaskRun, TaskState};
use moulin_storage::{ObjectId, ObjectKind, Reader};
use moulin_types::{ObjectName, Result, quote_text};

use crate::definition::Task;
use crate::flow::Flow;
use crate::graph::Member;

/// What all tasks of a graph are judged by.
struct Root {
    name: ObjectName,
    id: ObjectId,
    state: TaskState,
    open: Option<GraphRun>,
    ended: Option<GraphRun>,
}

pub(crate) fn statuses(survey: &Survey) -> Result<Vec<Status>> {
    let reader = survey.context.store().begin_read()?;
    let members = survey.objects(&reader, ObjectKind::Task)?.into_iter().map(Member::of);
    let (mut roots, mut root_of, mut statuses) = (Vec::new(), HashMap::new(), Vec::new());
    for member in members {
        let member = member?;
        if !root_of.contains_key(&member.object.id) {
            let root = member.roots(&reader)?.into_iter().next().unwrap_or_else(|| member.clone());
            let graph = root.reach(&reader, Task::downstream)?;
            root_of.extend(graph.iter().chain([&member]).map(|task| (task.object.id, roots.len())));
            roots.push(Root::of(&reader, &root)?);
        }
        statuses.push(status(survey, &reader, &member, &roots[root_of[&member.object.id]])?);
    }
    Ok(statuses)
}

impl Root {
    fn of(reader: &Reader, Member { object, .. }: &Member) -> Result<Self> {
        let open = reader.open_graph_runs(Some(object.id))?.into_iter().min();
        Ok(Self {
            name: reader.full_name(object)?,
            id: object.id,
            state: reader.task_state(object.id)?,
            open: open.map(|run| reader.graph_run(run)).transpose()?.flatten(),
            ended: reader.last_ended_graph_run(object.id)?,
        })
    }

    fn is_suspended_by_errors(&self) -> bool {
        !self.state.started && matches!(self.state.suspension, Some((_, Suspension::Errors)))
    }
}

fn status(survey: &Survey, reader: &Reader, member: &Member, root: &Root) -> Result<Status> {
    let (id, name) = (member.object.id, reader.full_name(&member.object)?);
    let run_in = |group: Option<_>| group.map_or(Ok(None), |group| reader.current_task_run(group, id));
    let current = run_in(root.open.as_ref().map(|run| run.group.id))?;
    let ended = root.ended.as_ref();
    // A retry takes the place of the failed run in its group.
    let ended = match ended.map(|run| reader.task_run(run.id, id)).transpose()?.flatten() {
        None => run_in(ended.map(|run| run.group.id))?,
        run => run,
    };
    let success = run_in(root.state.last_success.map(|group| group.id))?;
    let runs = [&current, &ended, &success];
    let latest = |states: &[RunState]| runs.into_iter().flatten().find(|run| states.contains(&run.state));
    let (is_started, running) = (reader.task_state(id)?.started, latest(&[RunState::Executing]));
    let state = match running {
        Some(_) => "EXECUTING",
        None if is_started => "STARTED",
        None if id == root.id && root.is_suspended_by_errors() => "SUSPENDED_DUE_TO_ERRORS",
        None => "SUSPENDED",
    };
    let failures = survey.context.store().tally().runs(id).failures_last_hour.sum(survey.context.now());
    let mut status = Status {
        last_success: latest(&[RunState::Succeeded]).and_then(|run| run.completed_at),
        last_failure: latest(&[RunState::Failed]).and_then(|run| run.completed_at),
        errors_last_hour: Some(failures),
        ..Status::ok(Subject::Task, id, name, state)
    };
    let waiting_since = add_flow(survey, reader, member, &mut status)?;
    let failed = latest(&[RunState::Succeeded, RunState::Failed]).filter(|run| run.state == RunState::Failed);
    judge_failure(&mut status, root, failed, is_started);
    if id == root.id && is_started {
        judge_lag(survey, member, root, waiting_since, &mut status)?;
    } else if id == root.id {
        status.lag_seconds = waiting_since.map(|since| survey.seconds_since(since));
    }
    let suspended = if is_started { &root.name } else { &status.name };
    let resume = Some(format!("ALTER TASK {} RESUME", name_in_sql(suspended)));
    if !is_started {
        let cause = match status.lag_seconds {
            Some(_) => "It is suspended, and changes wait in its stream.",
            None => "It is suspended.",
        };
        status.judge(Health::Paused, cause, "Resume it, unless it is only run by hand.", resume);
    } else if !root.state.started {
        status.judge(
            Health::Paused,
            format!("Its root, {}, is suspended.", root.name),
            "Resume the root.",
            resume,
        );
    }
    Ok(status)
}

/// Suspending a failing task by hand acknowledges the failure.
fn judge_failure(status: &mut Status, root: &Root, failed: Option<&TaskRun>, is_started: bool) {
    let root_name = name_in_sql(&root.name);
    let error = failed.and_then(|run| run.error.as_ref()).map(|error| error.message());
    if root.is_suspended_by_errors() && (error.is_some() || status.id == root.id) {
        let last = root.ended.as_ref().and_then(|run| run.failed_task).filter(|task| *task != status.id);
        let error = error.or(last.map(|_| "A later task of its graph failed.")).unwrap_or_default();
        let cause = format!("Suspended after {} failed runs. {error}", root.state.failures_in_a_row);
        let resume = format!("ALTER TASK {root_name} RESUME");
        status.judge(
            Health::Failing,
            cause.trim_end(),
            "Remove the cause, then resume the graph.",
            Some(resume),
        );
    } else if let Some(error) = error.filter(|_| is_started && root.state.started) {
        let next_step = "Remove the cause, then run the graph again.";
        status.judge(Health::Failing, error, next_step, Some(format!("EXECUTE TASK {root_name}")));
    }
}

/// A triggered root lags by the age of its streams' changes, and a scheduled one by how overdue its next run is.
fn judge_lag(
    survey: &Survey,
    member: &Member,
    root: &Root,
    waiting_since: Option<Timestamp>,
    status: &mut Status,
) -> Result<()> {
    let overdue_since = root.open.as_ref().and_then(|run| run.next_scheduled_at);
    let interval = member.settings()?.trigger_interval;
    let since = waiting_since.map(|since| since + interval).or(overdue_since);
    status.lag_seconds = Some(since.map_or(0.0, |since| survey.seconds_since(since)));
    if !survey.is_behind(status) {
        return Ok(());
    }
    let database = name_in_sql(&ObjectName::bare(status.name.database.clone().unwrap_or_default()));
    let history = Some(format!(
        "SELECT name, state, scheduled_time, query_id FROM TABLE({database}.INFORMATION_SCHEMA.TASK_HISTORY(\
         ROOT_TASK_ID => {}, RESULT_LIMIT => 20))",
        quote_text(&crate::events::public_id(root.id))
    ));
    match &root.open {
        Some(run) => {
            let cause =
                format!("Its run has gone on for {}.", duration(survey.seconds_since(run.scheduled_at)));
            let next_step = "See which task is running. SHOW LOCKS IN ACCOUNT tells if it waits for another.";
            status.judge(Health::Behind, cause, next_step, history);
        }
        // With several streams, WHEN may rightly wait for the others.
        None if member.task.triggers().len() == 1 => {
            let next_step = "See that its WHEN holds, and that its body consumes the stream.";
            status.judge(Health::Behind, "Its stream has changes that no run has taken.", next_step, history);
        }
        None => {}
    }
    Ok(())
}

/// Gives the time of the oldest change that is waiting to set the task off.
fn add_flow(
    survey: &Survey,
    reader: &Reader,
    member: &Member,
    status: &mut Status,
) -> Result<Option<Timestamp>> {
    let Member { task, .. } = member;
    let (home, mut waiting_since) = (status.name.clone(), Vec::new());
    for name in task.triggers() {
        if let Some(stream) =
            survey.relation(reader, &home, name)?.filter(|found| found.kind == ObjectKind::Stream)
        {
            waiting_since.extend(reader.unread_since(&reader.stream(stream.id)?)?);
        }
    }
    let Flow { mut reads, writes } = if survey.with_flow { Flow::of(&task.body) } else { Flow::default() };
    reads.extend(task.condition.iter().flat_map(|condition| condition.streams.clone()));
    let predecessor = |name| Node::new("TASK", ObjectName { name, ..home.clone() });
    status.sources.extend(task.upstream().into_iter().map(predecessor));
    for (names, nodes) in [(reads, &mut status.sources), (writes, &mut status.targets)] {
        for name in names {
            let node = survey
                .relation(reader, &home, &name)?
                .map(|found| survey.node(reader, &found))
                .transpose()?;
            nodes.extend(node.filter(|node| !nodes.contains(node)));
        }
    }
    Ok(waiting_since.into_iter().min())
}
