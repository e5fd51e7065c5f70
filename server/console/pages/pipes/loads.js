// The files that a pipe has loaded, newest first.

import { query, read } from "../../lib/api.js";
import { h, patch, put, submitting } from "../../lib/dom.js";
import { NOTHING, duration } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import { qualified } from "../../lib/sql.js";
import { button, empty, load, loading, problem, searchBox } from "../../parts/basics.js";
import { loadsTable } from "../../parts/loads.js";
import { undo } from "./commands.js";

/** @typedef {import("../../lib/api.js").Row} Row */
/** @typedef {import("../../lib/sql.js").Name} Name */

const LATEST = 25;
const FOUND_MAX = 200;

/** @param {Name} pipe @param {Name | undefined} table @param {boolean} loadsFiles @returns {import("../../parts/tabs.js").Tab} */
export function loadsTab(pipe, table, loadsFiles) {
  return (panel, signal) => {
    const [live, found] = [h("div", "", loading()), h("div", { hidden: true })];
    const name = searchBox("Search all history by name", (text) => text || search());
    const errorsOnly = h("input", { type: "checkbox", onchange: search });
    put(panel,
      h("form", { class: "toolbar", onsubmit: submitting(search) }, name.element, h("button", "button", "Search"), h("label", "check", errorsOnly, "Only with errors")),
      live, found);

    /** @param {Row[]} loads @param {number} limit */
    const list = (loads, limit) => [
      loadsTable(loads, [
        ["Latency", (load) => (load.latency_ms ? duration(Number(load.latency_ms) / 1000) : NOTHING), "number"],
        ["", (load) => table && load.stage_location && /^(Partially l|L)oaded$/.test(load.status) &&
          button("Undo", () => undo(table, load.stage_location + load.file_name, search), { icon: "undo", class: "small plain" }), "number"],
      ]),
      loads.length === limit && h("p", "footnote", `These are the latest ${limit}. Search by name for older ones.`),
    ];

    // A search may read the whole history, so it runs once, and only the latest loads are followed.
    function search() {
      const text = name.input.value.trim();
      live.hidden = Boolean(text) || errorsOnly.checked;
      found.hidden = !live.hidden;
      if (!live.hidden) return refresh();
      load(found, async (superseded) => {
        const sql = "SELECT * FROM TABLE(PIPE_LOADS(?, NAME_CONTAINS => ?, ERROR_ONLY => ?, RESULT_LIMIT => ?))";
        const loads = await query(sql, [qualified(pipe), text, String(errorsOnly.checked), FOUND_MAX], superseded);
        return loads.length ? list(loads, FOUND_MAX) : empty("search", "No such load", loadsFiles && "If you expected one, the next tab says why a file has not loaded.");
      });
    }

    const refresh = poll(signal, 3, async () => {
      const loads = await read("pipe-loads", [qualified(pipe), LATEST], signal);
      patch(live, loads.length ? list(loads, LATEST) :
        empty("file", "Nothing has been loaded yet", loadsFiles ? "Files that were there before the pipe load only through Refresh." : "Each batch of records is listed here."));
    }, (error) => patch(live, problem(error)));
  };
}
