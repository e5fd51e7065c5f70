// Draws pipelines, with the rate, lag and errors of each step.

import { h } from "../../lib/dom.js";
import { ago, compact, duration, place, plural, words } from "../../lib/format.js";
import { linkTo } from "../../lib/router.js";
import { isDerived, keyOf } from "../../lib/status.js";
import { layOut } from "../../parts/graph.js";

/** @typedef {import("../../lib/status.js").Status} Status */
/** @typedef {import("./pipelines.js").Pipeline} Pipeline */

const COLUMNS_MIN = 6;

/** @param {Status} status */
function figures({ kind, health, state, rate, lag, backlog, errors, lastSuccess }) {
  const waits = lag !== null && lag >= 1;
  const waiting = backlog ? `${compact(backlog)} waiting` : "";
  const faults = errors ? plural(errors, "error", compact) : "";
  const delay = waits ? `lag ${duration(Math.round(lag))}` : "";
  if (kind === "STREAM") return [health === "FAILING" ? words(state) : waiting || (waits ? "Has data" : "Up to date"), delay || "no lag"];
  const halted = /^(PAUSED|STOPPED|STALLED|SUSPENDED)/.test(state) ? words(state.split("_")[0]) : health === "PAUSED" && "Waits for its root";
  const activity = kind === "PIPE" ? `${compact(rate ?? 0)} rows/s` : lastSuccess ? `${isDerived(kind) ? "Refreshed" : "Ran"} ${ago(lastSuccess)}` : "No success yet";
  const otherwise = health === "FAILING" ? words(state.replace(/^[A-Z]+_|^.*/, "") || health) : "no lag or errors";
  return [[halted || activity, halted && waiting].filter(Boolean).join(" · "), [delay, faults].filter(Boolean).join(" · ") || otherwise];
}

/** @param {Pipeline} pipeline @param {Map<string, string>} tableRows */
function graphOf({ things, edges, members }, tableRows) {
  const statuses = new Map(members.map((member) => [keyOf(member), member]));
  /** What the pipes that touch a source or a table move through it. @param {string} key @param {"sources" | "targets"} side */
  const pipesAt = (key, side) => members.filter((member) => member.kind === "PIPE" && member[side].some((thing) => keyOf(thing) === key));
  const nodes = [...things].map(([key, thing]) => {
    const status = statuses.get(key);
    const [readers, writers, rows] = [pipesAt(key, "sources"), pipesAt(key, "targets"), tableRows.get(key)];
    const backlog = readers.reduce((sum, pipe) => sum + (pipe.backlog ?? 0), 0);
    const inflow = writers.reduce((sum, pipe) => sum + (pipe.rate ?? 0), 0);
    const lines = status ? figures(status) : [
      readers.length ? (backlog ? `${compact(backlog)} waiting` : "Nothing waiting") : rows ? plural(rows, "row", compact) : "",
      inflow ? `+${compact(inflow)} rows/s` : place(thing),
    ];
    const title = [`${place(thing) && `${place(thing)}.`}${thing.name}`, status?.cause].filter(Boolean).join("\n");
    return { key, kind: thing.kind, name: thing.name, href: linkTo(thing), tone: status?.tone, title, lines };
  });
  const edgeStyle = (/** @type {string} */ from, /** @type {string} */ to) => {
    const mover = statuses.get(to) ?? statuses.get(from);
    if (mover && mover.tone !== "good") return statuses.has(to) ? mover.tone : "";
    if (mover?.kind === "STREAM" && statuses.has(to)) return pipesAt(from, "targets").some((pipe) => pipe.rate) ? "flowing" : "";
    const isRecent = mover?.kind === "PIPE" ? mover.rate : Date.now() - Date.parse(mover?.lastSuccess ?? "") < 60_000;
    return isRecent ? "flowing" : "";
  };
  return layOut({ nodes, edges }, edgeStyle);
}

/** @param {Pipeline[]} pipelines @param {Map<string, string>} tableRows By the tables' keys. */
export function flow(pipelines, tableRows) {
  const graphs = pipelines.map((pipeline) => graphOf(pipeline, tableRows));
  const columns = Math.max(COLUMNS_MIN, ...graphs.map((graph) => graph.width));
  return graphs.map((graph, index) => h("div", "lane",
    graph.draw(columns),
    pipelines[index].omitted > 0 && h("p", "muted", `${plural(pipelines[index].omitted, "more part")} of this pipeline would not fit. Filter by name to see one.`),
  ));
}
