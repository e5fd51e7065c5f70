// Ctrl+K: go to any page, pipe, task or table by typing part of its name.

import { read } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { place } from "../lib/format.js";
import { linkTo } from "../lib/router.js";
import { latestStatus } from "../lib/status.js";
import { matches } from "./basics.js";
import { dialog } from "./dialog.js";
import { icon } from "./icons.js";

const SHOWN_MAX = 9;

/** @typedef {{kind: string, name: string, note: string, href: string | undefined}} Destination */

/** @param {import("../lib/status.js").Thing} thing @returns {Destination} */
const destination = (thing) => ({ kind: thing.kind, name: thing.name, note: place(thing), href: linkTo(thing) });

/** @param {Destination[]} pages */
export function openPalette(pages) {
  let all = [...pages, ...latestStatus().map(destination).filter(({ href }) => href)];
  let [found, chosen] = [all, 0];
  const list = h("div", { id: "destinations", role: "listbox", "aria-label": "Destinations" });
  const input = h("input", {
    role: "combobox",
    placeholder: "Go to a page, pipe, task or table",
    "aria-label": "Go to",
    "aria-controls": list.id,
    "aria-expanded": true,
    spellcheck: "false",
    oninput: () => show(0),
    onkeydown,
  });
  const shown = dialog("Go to", "palette", input, list);

  /** @param {number} index */
  function show(index) {
    found = all.filter(({ name, note }) => matches(input.value.trim(), note, name)).slice(0, SHOWN_MAX);
    chosen = (index + found.length) % found.length || 0;
    input.setAttribute("aria-activedescendant", `destination-${chosen}`);
    const option = (/** @type {Destination} */ one, /** @type {number} */ at) =>
      h("div", { id: `destination-${at}`, role: "option", "aria-selected": at === chosen, onclick: () => go(one) },
        icon(one.kind), h("span", "", one.name), h("span", "muted", one.note));
    put(list, found.length ? found.map(option) : h("p", "footnote", "Nothing that this role sees has such a name."));
  }

  /** @param {Destination | undefined} where */
  function go(where) {
    if (!where?.href) return;
    shown.close();
    location.hash = where.href;
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!step && event.key !== "Enter") return;
    event.preventDefault();
    if (step) show(chosen + step);
    else go(found[chosen]);
  }

  show(0);
  // The pages are worth offering even if the tables cannot be listed.
  read("tables").catch(() => []).then((rows) => {
    all = all.concat(rows.filter((row) => row.is_dynamic !== "Y").map((row) => destination({ kind: "TABLE", database: row.database_name, schema: row.schema_name, name: row.name })));
    show(chosen);
  });
}
