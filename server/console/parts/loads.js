// A history of loads, as PIPE_LOADS and COPY_HISTORY give it.

import { h } from "../lib/dom.js";
import { bytes, count, moment } from "../lib/format.js";
import { badge } from "./basics.js";
import { table } from "./table.js";

/** @typedef {import("../lib/api.js").Row} Row */

/** @type {Record<string, import("../lib/status.js").Tone>} */
const TONES = { Loaded: "good", "Partially loaded": "warn", "Load failed": "bad" };

/** @param {Row[]} loads @param {[string, (load: Row) => import("../lib/dom.js").Child, string?][]} more Further columns. */
export function loadsTable(loads, more) {
  const source = (/** @type {Row} */ { file_name, first_error_message: error, first_error_line_number: line }) =>
    [h("div", "mono", file_name), error && h("div", { class: "clamp fault", title: error }, line && `${/^(kafka|channel):\/\//.test(file_name) ? "Record" : "Line"} ${line}: `, error)];
  return table(loads, [
    ["Source", source, "wide"],
    ["Status", ({ status }) => badge(TONES[status] ?? "idle", status)],
    ["Rows", ({ row_count }) => count(row_count), "number"],
    ["Errors", ({ error_count }) => count(error_count), "number"],
    ["Size", ({ file_size }) => bytes(file_size), "number"],
    ["Loaded", ({ last_load_time }) => moment(last_load_time), "number"],
    ...more,
  ]);
}
