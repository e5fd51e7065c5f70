// The rejected rows of a pipe's table, and replaying them.

import { isNotFound } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { count, plural } from "../../lib/format.js";
import { openInWorksheet } from "../../lib/router.js";
import { qualified } from "../../lib/sql.js";
import { button, empty, load } from "../../parts/basics.js";
import { rejectsOf } from "../../parts/rejects.js";
import { replay } from "./commands.js";

/** @param {import("../../lib/sql.js").Name | undefined} table @returns {import("../../parts/tabs.js").Tab} */
export function rejectsTab(table) {
  return function show(panel, signal) {
    load(panel, async () => {
      const found = table && await rejectsOf(table, signal).catch((error) => (isNotFound(error) ? undefined : Promise.reject(error)));
      if (!found) return empty("table", "The table is out of sight", "It is gone, or this role has no privilege on it.");
      const { total, replayable, list } = found;
      if (!total) return empty("good", "No rejected rows", `A record that does not fit ${table.name} is kept here, with its cause.`);
      return [
        h("div", "toolbar",
          h("span", "grow", h("strong", "", plural(total, "rejected row")), ` in ${table.name}; ${count(replayable)} can be replayed`),
          button("Query them", () => openInWorksheet(`SELECT * FROM ERROR_TABLE(${qualified(table)});`), { icon: "worksheet" }),
          button("Replay", () => replay(table, () => show(panel, signal)), { icon: "refresh", class: "primary", disabled: !replayable })),
        ...list,
      ];
    });
  };
}
