//! The SYSTEM$ functions of tasks, and those of SNOWFLAKE.ALERT.

use std::sync::Arc;

use moulin_engine::{Arguments, Call, Engine, Privilege, StatementContext};
use moulin_storage::tasks::{RunGroup, RunState, TaskRun};
use moulin_storage::{ObjectId, ObjectKind};
use moulin_types::cast::{CastMode, cast_value};
use moulin_types::variant::{VariantBuf, parse_path};
use moulin_types::{Error, ErrorCode, ObjectName, Result, SqlType, TypedValue, Value, json};

use crate::Scheduler;
use crate::events::{full_name, public_id};
use crate::worker::Running;

const RETURN_VALUE_BYTES_MAX: usize = 10 * 1024;

type OfRun = fn(&Running, &Call, &Arguments) -> Result<Value>;

/// The functions that need a run, with their types.
const OF_RUN: [(&str, SqlType, OfRun); 10] = [
    ("SYSTEM$SET_RETURN_VALUE", SqlType::TEXT, Running::set_return_value),
    ("SYSTEM$GET_PREDECESSOR_RETURN_VALUE", SqlType::TEXT, Running::predecessor_return_value),
    ("SYSTEM$GET_TASK_GRAPH_CONFIG", SqlType::TEXT, Running::config),
    ("SYSTEM$GET_ALERT_CONFIG", SqlType::TEXT, Running::config),
    ("SYSTEM$TASK_RUNTIME_INFO", SqlType::TEXT, Running::runtime_info),
    ("SYSTEM$PREDECESSORS_STATE", SqlType::Boolean, Running::predecessors_are),
    ("SYSTEM$TASK_COMPLETION_STATE", SqlType::TEXT, Running::completion_state),
    ("SNOWFLAKE.ALERT.SCHEDULED_TIME", SqlType::TIMESTAMP_LTZ, |running, call, arguments| {
        arguments.assign(&call.function.name, []).map(|_| running.attempt.run.group.scheduled_at.into())
    }),
    ("SNOWFLAKE.ALERT.LAST_SUCCESSFUL_SCHEDULED_TIME", SqlType::TIMESTAMP_LTZ, |running, call, arguments| {
        arguments.assign(&call.function.name, [])?;
        Ok(running.attempt.run.last_success.map(|last| last.scheduled_at).into())
    }),
    ("SNOWFLAKE.ALERT.GET_CONDITION_QUERY_UUID", SqlType::TEXT, |running, call, arguments| {
        arguments.assign(&call.function.name, [])?;
        Ok(running.record.lock().condition_query_id.map(|id| id.to_string()).into())
    }),
];

pub(crate) fn call(
    scheduler: &Arc<Scheduler>,
    context: &StatementContext,
    name: &str,
    arguments: &Arguments,
) -> Result<Option<TypedValue>> {
    let call = Call { context, function: &ObjectName::bare(name) };
    if let Some((_, sql_type, function)) = OF_RUN.iter().find(|(known, ..)| *known == name) {
        let value = match Running::of(context) {
            Some(running) => function(&running, &call, arguments)?,
            None if !context.acts() => Value::Null,
            None => {
                return Err(Error::invalid(format!(
                    "Function {name} must be called from within a task or an alert."
                )));
            }
        };
        return Ok(Some(TypedValue { sql_type: *sql_type, value }));
    }
    let task = || call.name(ObjectKind::Task, "TASK_NAME", arguments.assign(name, ["TASK_NAME"])?[0]);
    let text = match name {
        "SYSTEM$TASK_DEPENDENTS_ENABLE" | "SYSTEM$USER_TASK_CANCEL_ONGOING_EXECUTIONS" if !context.acts() => {
            String::new()
        }
        "SYSTEM$TASK_DEPENDENTS_ENABLE" => {
            let task = task()?;
            scheduler.enable_dependents(context, task.clone())?;
            format!("Task {task} and its dependents are resumed.")
        }
        "SYSTEM$USER_TASK_CANCEL_ONGOING_EXECUTIONS" => {
            let task = task()?;
            let count = scheduler
                .cancel_everywhere(context.resolve_for(Privilege::Operate, ObjectKind::Task, &task)?.id)?;
            format!("Marked {count} run(s) of task {task} for cancellation.")
        }
        "SYSTEM$CURRENT_USER_TASK_NAME" => {
            arguments.assign(name, [])?;
            let name = Running::of(context).map(|running| running.name());
            return Ok(Some(TypedValue::new(SqlType::TEXT, name)));
        }
        _ => return Ok(None),
    };
    Ok(Some(TypedValue::new(SqlType::TEXT, text)))
}

impl Running {
    fn name(&self) -> String {
        full_name(&self.attempt.run, &self.record.lock().name)
    }

    fn run_of(&self, engine: &Engine, task: ObjectId) -> Result<Option<TaskRun>> {
        engine.store().read(|reader| reader.current_task_run(self.attempt.run.group.id, task))
    }

    pub fn predecessor_states(&self, engine: &Engine) -> Result<Vec<RunState>> {
        let parents = self.attempt.graph.node(self.task)?.parents.iter();
        parents
            .map(|parent| Ok(self.run_of(engine, *parent)?.map_or(RunState::Skipped, |run| run.state)))
            .collect()
    }

    fn set_return_value(&self, call: &Call, arguments: &Arguments) -> Result<Value> {
        let [value] = arguments.assign(&call.function.name, ["VALUE"])?;
        let text = match call.cast(value, SqlType::TEXT)?.ok_or_else(|| call.missing("a value"))? {
            Value::Text(text) => Some(text),
            _ => None,
        };
        if text.as_ref().is_some_and(|text| text.len() > RETURN_VALUE_BYTES_MAX) {
            let message = format!("A task's return value has at most {RETURN_VALUE_BYTES_MAX} bytes.");
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        if call.context.acts() {
            self.record.lock().return_value.clone_from(&text);
        }
        Ok(text.into())
    }

    /// A finalizer comes after every task, and its one predecessor is the root.
    fn predecessor_return_value(&self, call: &Call, arguments: &Arguments) -> Result<Value> {
        let [name] = arguments.assign(&call.function.name, ["TASK_NAME"])?;
        let (graph, root) = (&self.attempt.graph, self.attempt.run.root);
        let (node, is_finalizer) = (graph.node(self.task)?, graph.finalizer == Some(self.task));
        let name = match (call.optional_text("TASK_NAME", name)?, &node.task.after[..]) {
            (Some(name), _) => name,
            (None, [only]) => only.as_str(),
            (None, _) if is_finalizer => graph.node(root)?.name.as_str(),
            (None, []) => return Err(Error::invalid(format!("Task {} has no predecessor.", node.name))),
            (None, _) => return Err(call.missing("a task's name, as this task has several predecessors")),
        };
        let ancestors = graph.reach(&[self.task], |node| node.parents.iter().copied().collect())?;
        let found = graph
            .nodes
            .iter()
            .find(|(id, node)| node.name == name && (is_finalizer || ancestors.contains(id)));
        match found {
            Some((id, _)) => {
                Ok(self.run_of(call.context.engine(), *id)?.and_then(|run| run.return_value).into())
            }
            // It is suspended.
            None if node.task.after.iter().any(|parent| parent == name) => Ok(Value::Null),
            None => Err(Error::invalid(format!(
                "Task {name} is not a predecessor of {}. The name's case matters.",
                node.name
            ))),
        }
    }

    fn config(&self, call: &Call, arguments: &Arguments) -> Result<Value> {
        let [path] = arguments.assign(&call.function.name, ["CONFIGURATION_PATH"])?;
        let config = self.attempt.run.config.as_deref();
        let (Some(path), Some(text)) = (call.optional_text("CONFIGURATION_PATH", path)?, config) else {
            return Ok(config.into());
        };
        let (config, path) = (json::parse(text).map_err(json::JsonFault::error)?, parse_path(path)?);
        let Some(found) = config.as_ref().and_then(|config| config.as_variant().at_path(&path)) else {
            return Ok(Value::Null);
        };
        let found = Value::Variant(VariantBuf::from(found));
        cast_value(&found, SqlType::Variant, SqlType::TEXT, call.context.formats(), CastMode::Strict)
    }

    fn runtime_info(&self, call: &Call, arguments: &Arguments) -> Result<Value> {
        let [key] = arguments.assign(&call.function.name, ["ARG_NAME"])?;
        let run = &self.attempt.run;
        let id = |group: RunGroup| group.id.to_string();
        let time = |group: RunGroup| format!("{:.9}", group.scheduled_at);
        let text = match call.text("ARG_NAME", key)?.to_uppercase().as_str() {
            "CURRENT_TASK_NAME" => Some(self.name()),
            "CURRENT_ROOT_TASK_NAME" => Some(run.root_name.to_string()),
            "CURRENT_ROOT_TASK_UUID" => Some(public_id(run.root)),
            // These are of Snowflake's graph objects.
            "CURRENT_TASK_GRAPH_ID" | "CURRENT_TASK_GRAPH_NAME" => None,
            "CURRENT_TASK_GRAPH_RUN_GROUP_ID" => Some(id(run.group)),
            "CURRENT_TASK_GRAPH_ORIGINAL_SCHEDULED_TIMESTAMP" => Some(time(run.group)),
            "LAST_SUCCESSFUL_TASK_GRAPH_RUN_GROUP_ID" => run.last_success.map(id),
            "LAST_SUCCESSFUL_TASK_GRAPH_ORIGINAL_SCHEDULED_TIMESTAMP" => run.last_success.map(time),
            _ => return Err(call.invalid("ARG_NAME", "a known key, such as CURRENT_TASK_NAME")),
        };
        Ok(text.into())
    }

    fn predecessors_are(&self, call: &Call, arguments: &Arguments) -> Result<Value> {
        use RunState::{Failed, Skipped, Succeeded};
        let [condition] = arguments.assign(&call.function.name, ["CONDITION"])?;
        let states = self.predecessor_states(call.context.engine())?;
        let all_among = |allowed: &[RunState]| states.iter().all(|state| allowed.contains(state));
        let holds = match call.text("CONDITION", condition)?.to_uppercase().as_str() {
            "ALL_SUCCEEDED" => all_among(&[Succeeded]),
            "ALL_FAILED" => all_among(&[Failed]),
            "ALL_SKIPPED" => all_among(&[Skipped]),
            "ALL_DONE" => !states.iter().any(|state| state.is_open()),
            "AT_LEAST_ONE_FAILED" => states.contains(&Failed),
            "AT_LEAST_ONE_SUCCEEDED" => states.contains(&Succeeded),
            "NONE_FAILED" => all_among(&[Succeeded, Skipped]),
            "NONE_FAILED_MIN_ONE_SUCCEEDED" => {
                all_among(&[Succeeded, Skipped]) && states.contains(&Succeeded)
            }
            "NONE_SKIPPED" => all_among(&[Succeeded, Failed]),
            _ => return Err(call.invalid("CONDITION", "a known condition, such as ALL_DONE")),
        };
        Ok(holds.into())
    }

    fn completion_state(&self, call: &Call, arguments: &Arguments) -> Result<Value> {
        let [name] = arguments.assign(&call.function.name, ["TASK_NAME"])?;
        let (name, nodes) = (call.text("TASK_NAME", name)?, &self.attempt.graph.nodes);
        let state = match nodes.iter().find(|(_, node)| node.name == name) {
            Some((id, _)) => self.run_of(call.context.engine(), *id)?.map(|run| run.state),
            // It is suspended.
            None if nodes.values().any(|node| node.task.children.iter().any(|child| child == name)) => None,
            None => {
                return Err(Error::invalid(format!(
                    "Task {name} is not in this graph. The name's case matters."
                )));
            }
        };
        Ok(state.filter(|state| !state.is_open()).map_or("NOT_EXECUTED", RunState::name).into())
    }
}
