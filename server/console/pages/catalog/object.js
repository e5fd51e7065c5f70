// One object of a schema, in tabs.

import { grid, query } from "../../lib/api.js";
import { h, put } from "../../lib/dom.js";
import { bytes, moment, place, plural, words } from "../../lib/format.js";
import { linkTo, openInWorksheet } from "../../lib/router.js";
import { literal, qualified } from "../../lib/sql.js";
import { isDerived } from "../../lib/status.js";
import { button, empty, facts, heading, load } from "../../parts/basics.js";
import { code } from "../../parts/code.js";
import { resultGrid } from "../../parts/grid.js";
import { loadsTable } from "../../parts/loads.js";
import { table } from "../../parts/table.js";
import { tabs } from "../../parts/tabs.js";
import { rejectsTab } from "../pipes/rejects.js";
import { refreshButtons, refreshes } from "./refreshes.js";

/** @typedef {import("../../parts/tabs.js").Tab} Tab */
/** @typedef {import("./contents.js").Entry} Entry */

const PREVIEW_ROWS = 100;

/** @param {(signal: AbortSignal) => Promise<import("../../lib/dom.js").Child>} make @returns {Tab} */
const loaded = (make) => (panel, signal) => load(panel, () => make(signal));

/** @param {string} kind @param {string} name */
const columnsTab = (kind, name) => loaded(async () => table(await query(`DESCRIBE ${kind.toUpperCase()} ${name}`), [
  ["Column", (column) => h("strong", "", column.name)],
  ["Type", (column) => h("span", "mono", column.type), "nowrap"],
  ["Nullable", (column) => (column["null?"] === "Y" ? "yes" : "no")],
  ["Default", (column) => h("span", "mono", column.default)],
  ["Comment", (column) => column.comment, "wide"],
]));

/** @param {string} name */
const loadsTab = (name) => loaded(async (signal) => {
  const sql = "SELECT * FROM TABLE(COPY_HISTORY(TABLE_NAME => ?, START_TIME => ?)) ORDER BY last_load_time DESC LIMIT 100";
  const loads = await query(sql, [name, new Date(Date.now() - 86_400_000).toISOString()], signal);
  return loads.length ? loadsTable(loads, [["By", (one) => one.pipe_name || "COPY"]]) : empty("file", "No loads", "Nothing was loaded in the last 24 hours.");
});

/** Listing a bucket costs time and money, so it waits to be asked for. @param {string} name */
const filesTab = (name) => loaded(async (signal) => {
  const files = await query(`LIST ${literal(`@${name}`)}`, [], signal);
  if (!files.length) return empty("stage", "No files", "The stage is empty.");
  return table(files, [
    ["File", (file) => h("span", "mono", file.name), "wide"],
    ["Size", (file) => bytes(file.size), "number"],
    ["Modified", (file) => moment(file.last_modified), "number"],
  ]);
});

/** @param {Entry[]} entries @returns {Tab} */
function detailsTab(entries) {
  const shown = (/** @type {Entry} */ entry) =>
    facts(Object.entries(entry).map(([key, value]) => [words(key), key.endsWith("_on") && value ? moment(value) : value]));
  return (panel) => put(panel, h("div", "padded stack", entries.map(shown)));
}

/** @param {string} database @param {string} schema @param {Entry[]} entries Several for an overloaded name. @param {AbortSignal} signal */
export function objectView(database, schema, entries, signal) {
  const [{ kind, name, rows, bytes: size, comment, is_external }] = entries;
  const object = { kind: kind.toUpperCase(), database, schema, name };
  const full = qualified(object);
  const [hasRows, isStored] = [["table", "view", "stream"].includes(kind) || isDerived(kind), kind === "table" && is_external !== "Y"];
  const select = `SELECT * FROM ${full} LIMIT ${PREVIEW_ROWS}`;
  const { element } = tabs(signal, {
    ...(isDerived(kind) && { Refreshes: loaded((left) => refreshes(object, left)) }),
    ...(hasRows && kind !== "stream" && { Columns: columnsTab(kind, full) }),
    ...(hasRows && { Preview: loaded(async (left) => resultGrid(await grid(select, [], left))) }),
    ...(isStored && { Loads: loadsTab(full), "Rejected rows": rejectsTab(object) }),
    Details: detailsTab(entries),
    ...(kind === "stage" && { Files: filesTab(full) }),
    ...(kind !== "function" && kind !== "procedure" && {
      Definition: loaded(async () => h("div", "padded", code((await query("SELECT GET_DDL(?, ?) AS ddl", [kind.replace(" ", "_"), full]))[0].ddl))),
    }),
  });
  const summary = [`${words(kind)} in ${place(object)}`, isStored && plural(rows, "row"), isStored && bytes(size), comment];
  return [
    heading(name, summary.filter(Boolean).join(" · "),
      isDerived(kind) && refreshButtons(object, entries[0]),
      hasRows && button("Query", () => openInWorksheet(`${select};`), { icon: "worksheet" }),
      (kind === "pipe" || kind === "task") && h("a", { class: "button primary", href: linkTo(object) }, "Monitor")),
    element,
  ];
}
