// One task within its graph, coloured by how each task fared in the chosen run.

import { isNotFound, read } from "../../lib/api.js";
import { h, patch, put } from "../../lib/dom.js";
import { moment, place, words } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import { link } from "../../lib/router.js";
import { identifier } from "../../lib/sql.js";
import { keyOf, latestStatus, watchStatus } from "../../lib/status.js";
import { badge, button, card, empty, facts, heading, loading, problem } from "../../parts/basics.js";
import { code } from "../../parts/code.js";
import { layOut } from "../../parts/graph.js";
import { table } from "../../parts/table.js";
import { healthBadge, outOfReach, trouble } from "../../parts/trouble.js";
import { retry, runNow, setStarted } from "./commands.js";
import { graphAround, runsOf, spanOf, toneOf } from "./model.js";
import { RUNS_SHOWN, gantt, lengthOf, runBars } from "./timeline.js";

/** @typedef {import("../../lib/api.js").Row} Row */
/** @typedef {import("./model.js").Run} Run */

const HISTORY_ROWS_MAX = 3000;
const ERRORS_SHOWN = 10;

/** @param {Row} task */
const nameOf = (task) => ({ kind: "TASK", database: task.database_name, schema: task.schema_name, name: task.name });

/** @param {ReturnType<typeof graphAround>} graph @param {Row} current @param {Run | undefined} run */
function drawing({ tasks, edges }, current, run) {
  const attempts = new Map(run?.attempts.map((attempt) => [attempt.name, attempt]));
  const nodes = tasks.map((task) => {
    const attempt = attempts.get(task.name);
    return {
      key: task.name,
      kind: "TASK",
      name: task.name,
      href: link("tasks", task.database_name, task.schema_name, task.name),
      tone: toneOf(attempt?.state ?? ""),
      isCurrent: task === current,
      title: attempt?.error_message || task.name,
      lines: [attempt ? `${words(attempt.state.split("_")[0])} · ${lengthOf(spanOf(attempt))}` : "Did not run", words(task.state)],
    };
  });
  const graph = layOut({ nodes, edges }, (_, to) => (attempts.get(to)?.state === "EXECUTING" ? "flowing" : ""));
  return h("div", "scroller lanes tall", h("div", "lane", graph.draw()));
}

/** @param {Row} task @param {string | undefined} next When the graph is next due. */
function definition(task, next) {
  return card("Definition", null, h("div", "padded stack",
    facts([
      ["Schedule", task.schedule],
      ["Next run", next && moment(next)],
      ["When", task.condition && h("span", "mono", task.condition)],
      ["State", words(task.state)],
      ["Reason", task.state === "suspended" && words(task.last_suspended_reason)],
      ["Owner", task.owner],
      ["Comment", task.comment],
    ]),
    code(task.definition)));
}

/** @param {Row[]} failures */
function errors(failures) {
  return card("Latest errors in this graph", null, failures.length
    ? table(failures, [
      ["Time", (row) => moment(row.completed_time || row.scheduled_time), "nowrap"],
      ["Error", (row) => [h("strong", "", row.name), h("div", "cause", row.error_message)], "wide"],
    ])
    : empty("good", "No errors", "No task of this graph has failed in the runs that are kept."));
}

/** @param {import("../../lib/router.js").Visit} visit */
export function taskPage({ root, signal, path: [database, schema, name], session }) {
  /** @type {{task: Row, graph: ReturnType<typeof graphAround>, runs: Run[], next?: string, failures: Row[]} | undefined} */
  let known;
  /** @type {Run | undefined} Without one, the page follows the latest run. */
  let pinned;
  /** @type {unknown} Why nothing is known. */
  let failure;
  put(root, loading());

  /** @param {Run | undefined} run */
  function pin(run) {
    pinned = run;
    show();
  }

  function show() {
    const status = latestStatus().find((one) => keyOf(one) === keyOf({ kind: "TASK", database, schema, name }));
    /** @param {import("../../lib/dom.js").Child[]} tools */
    const summary = (...tools) => [
      heading([name, status && healthBadge(status)], [h("a", { href: link("tasks") }, "Tasks"), ` / ${place({ database, schema, name })}`], ...tools),
      h("div", "", status && status.health !== "OK" && h("section", "card", trouble(status, { isNamed: false }))),
    ];
    if (status && isNotFound(failure)) return patch(root, summary(), outOfReach(status, session.role));
    if (!known) return patch(root, failure ? problem(failure) : loading());
    const { task, graph, runs, next, failures } = known;
    const top = graph.root && nameOf(graph.root);
    const run = pinned ? (runs.find(({ id }) => id === pinned?.id) ?? pinned) : (runs.findLast(({ state }) => state !== "SKIPPED") ?? runs.at(-1));
    const isStarted = task.state === "started";
    const follow = () => {
      pin(undefined);
      refresh();
    };
    patch(root,
      summary(
        button(isStarted ? "Suspend" : "Resume", () => setStarted(nameOf(task), !isStarted, refresh), { icon: isStarted ? "pause" : "play" }),
        top && button("Run now", () => runNow(top, follow), { icon: "play", class: "primary" })),
      card(run ? [`Run of ${moment(run.start)}`, badge(toneOf(run.state), words(run.state))] : "Graph", [
        run && h("span", "muted", `${words(run.origin)} · ${lengthOf(run)}`),
        pinned && button("Follow the latest", follow, { class: "small" }),
        top && run && ["FAILED", "CANCELLED"].includes(run.state) && button("Retry this run", () => retry(top, run.id, refresh), { icon: "refresh", class: "small" }),
      ], drawing(graph, task, run)),
      card("Timeline", run && h("span", "muted", "Choose a run to see its tasks"),
        run ? [runs.length > 0 && runBars(runs, run, pin), gantt(run)] : empty("busy", "It has not run yet", "Run now works on a suspended graph too.")),
      h("div", "halves", errors(failures), definition(task, next)),
    );
  }

  const refresh = poll(signal, 2, async () => {
    const siblings = await read("tasks", [identifier(database, schema)], signal);
    const task = siblings.find((one) => one.name === name);
    if (!task) throw new Error(`Task ${name} does not exist, or role ${session.role} does not see it.`);
    const graph = graphAround(task, siblings);
    const limit = Math.min(graph.tasks.length * (RUNS_SHOWN + 2), HISTORY_ROWS_MAX);
    const runsWith = (/** @type {boolean} */ errorsOnly, /** @type {number} */ rows) =>
      graph.root ? read("task-runs", [graph.root.id, String(errorsOnly), rows], signal) : [];
    const [history, failures] = await Promise.all([runsWith(false, limit), runsWith(true, ERRORS_SHOWN)]);
    const runs = runsOf(history);
    // The limit may have cut the oldest run short.
    if (history.length === limit && runs.length > 1) runs.shift();
    failure = undefined;
    known = { task, graph, failures, runs: runs.slice(-RUNS_SHOWN), next: history.find((row) => !row.graph_run_group_id)?.scheduled_time };
    show();
  }, (error) => {
    [known, failure] = [undefined, error];
    show();
  });
  watchStatus(signal, show);
}
