// One pipe: its health and figures, and tabs for its files and rejected rows.

import { isNotFound, query, read } from "../../lib/api.js";
import { h, patch, put } from "../../lib/dom.js";
import { NOTHING, ago, compact, moment, place, words } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import { link, linkTo } from "../../lib/router.js";
import { qualified } from "../../lib/sql.js";
import { keyOf, watchStatus } from "../../lib/status.js";
import { button, empty, facts, heading, load, loading, problem, tile } from "../../parts/basics.js";
import { code } from "../../parts/code.js";
import { tabs } from "../../parts/tabs.js";
import { healthBadge, lagOf, outOfReach, rateOf, trouble } from "../../parts/trouble.js";
import { auditTab } from "./audit.js";
import { pipeCharts } from "./charts.js";
import { refresh, setPaused } from "./commands.js";
import { loadsTab } from "./loads.js";
import { rejectsTab } from "./rejects.js";

/** @typedef {import("../../lib/status.js").Status} Status */

/** @param {Status} pipe */
const loadsFiles = (pipe) => !pipe.sources.some(({ kind }) => kind === "KAFKA" || kind === "CHANNELS");

/** @param {Status} pipe */
function summary(pipe) {
  const isPaused = pipe.state === "PAUSED";
  const names = (/** @type {Status["sources"]} */ things) => things.map((thing) => h("a", { href: linkTo(thing), class: "chip" }, thing.name));
  return [
    heading([pipe.name, healthBadge(pipe)],
      [h("a", { href: link("pipes") }, "Pipes"), ` / ${place(pipe)} `, names(pipe.sources), pipe.targets.length > 0 && " → ", names(pipe.targets)],
      button(isPaused ? "Resume" : "Pause", () => setPaused(pipe, !isPaused), { icon: isPaused ? "play" : "pause" }),
      loadsFiles(pipe) && button("Refresh", () => refresh(pipe), { icon: "refresh", title: "Load every file that has been missed" })),
    h("div", "tiles",
      tile("Rows per second", rateOf(pipe), "over the last minute"),
      tile("Waiting", pipe.backlog === null ? NOTHING : compact(pipe.backlog), loadsFiles(pipe) ? "files" : "records"),
      tile("Lag", lagOf(pipe), pipe.lastSuccess ? `last load ${ago(pipe.lastSuccess)}` : "no load yet"),
      tile("Errors", compact(pipe.errors), "in the last hour", pipe.errors > 0 && "bad")),
    pipe.health !== "OK" && h("section", "card", trouble(pipe, { isNamed: false })),
  ];
}

/** @param {Status} pipe @returns {import("../../parts/tabs.js").Tab} */
function detailsTab(pipe) {
  return (panel, signal) => {
    const [definition, state] = [h("div"), h("div")];
    put(panel, h("div", "padded stack", definition, state));
    load(definition, async () => code((await query(`DESCRIBE PIPE ${qualified(pipe)}`))[0].definition));
    const shown = (/** @type {string} */ key, /** @type {unknown} */ value) =>
      key.endsWith("Timestamp") ? moment(String(value)) : Array.isArray(value) ? value.map((one) => h("div", "mono", JSON.stringify(one))) : String(value);
    poll(signal, 3, async () => {
      const [{ status }] = await read("pipe-status", [qualified(pipe)], signal);
      patch(state, facts(Object.entries(JSON.parse(status)).map(([key, value]) => [words(key.replace(/[A-Z]/g, "_$&")), shown(key, value)])));
    }, (error) => patch(state, problem(error)));
  };
}

/** @param {Status} pipe @param {AbortSignal} signal */
function history(pipe, signal) {
  const [table] = pipe.targets;
  const pages = tabs(signal, {
    [loadsFiles(pipe) ? "Files" : "Batches"]: loadsTab(pipe, table, loadsFiles(pipe)),
    ...(loadsFiles(pipe) && { "Why is a file not in my table?": auditTab(pipe, () => pages.open("Rejected rows")) }),
    "Rejected rows": rejectsTab(table),
    Details: detailsTab(pipe),
  });
  return [...pipeCharts(pipe, signal), pages.element];
}

/** @param {import("../../lib/router.js").Visit} visit */
export function pipePage({ root, signal, path: [database, schema, name], session }) {
  const key = keyOf({ kind: "PIPE", database, schema, name });
  const [top, rest] = [h("div", "stack", loading()), h("div", "stack")];
  put(root, top, rest);
  watchStatus(signal, (all) => {
    const pipe = all.find((status) => keyOf(status) === key);
    rest.hidden = !pipe;
    if (!pipe) {
      return patch(top, h("section", "card", empty("pipe", "No such pipe", `${name} does not exist, or role ${session.role} may not monitor it.`)));
    }
    patch(top, summary(pipe));
    if (rest.hasChildNodes()) return;
    load(rest, async () => {
      const isHidden = await read("pipe-status", [qualified(pipe)], signal).then(() => false, isNotFound);
      return isHidden ? outOfReach(pipe, session.role) : history(pipe, signal);
    });
  });
}
