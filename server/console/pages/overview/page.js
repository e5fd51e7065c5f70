// The overview: what needs attention, and then the whole flow.

import { read } from "../../lib/api.js";
import { h, patch, put } from "../../lib/dom.js";
import { compact, count, duration, plural } from "../../lib/format.js";
import { poll } from "../../lib/poll.js";
import { link, openInWorksheet } from "../../lib/router.js";
import { keyOf, needsAttention, watchStatus } from "../../lib/status.js";
import { button, card, empty, heading, loading, matches, searchBox, tile } from "../../parts/basics.js";
import { trouble } from "../../parts/trouble.js";
import { flow } from "./flow.js";
import { pipelines } from "./pipelines.js";

/** @typedef {import("../../lib/status.js").Status} Status */

const TROUBLES_AT_ONCE = 5;
const PIPELINES_AT_ONCE = 12;

const FIRST_PIPELINE = `CREATE DATABASE IF NOT EXISTS shop;
CREATE TABLE shop.public.orders (id INT, city VARCHAR, amount NUMBER(10, 2));
CREATE STAGE shop.public.inbox;
-- Each file that is PUT into @inbox now loads by itself, once.
CREATE PIPE shop.public.load_orders AUTO_INGEST = TRUE AS
  COPY INTO orders FROM @inbox FILE_FORMAT = (TYPE = CSV SKIP_HEADER = 1);`;

/** @param {Status[]} all */
function totals(all) {
  const sum = (/** @type {Status[]} */ some, /** @type {"rate" | "backlog" | "errors"} */ figure) =>
    some.reduce((total, status) => total + (status[figure] ?? 0), 0);
  const pipes = all.filter((status) => status.kind === "PIPE");
  const slowest = all.filter((status) => status.lag).sort((a, b) => (b.lag ?? 0) - (a.lag ?? 0))[0];
  const errors = sum(all, "errors");
  return h("div", "tiles",
    tile("Rows per second", compact(sum(pipes, "rate")), "over the last minute"),
    tile("Waiting to load", compact(sum(pipes, "backlog")), "files and records"),
    tile("Longest lag", duration(slowest?.lag ?? 0), slowest?.name ?? "nothing is behind", slowest && needsAttention(slowest) && "warn"),
    tile("Errors", compact(errors), "in the last hour", errors > 0 && "bad"),
  );
}

/** @param {Status[]} all @param {number} troubles */
function verdict(all, troubles) {
  const number = (/** @type {string} */ kind) => all.filter((one) => one.kind === kind.toUpperCase()).length;
  const kinds = ["pipe", "stream", "task", ...["dynamic table", "materialized view"].filter(number)];
  const census = kinds.map((kind) => plural(number(kind), kind));
  const title = troubles ? `${plural(troubles, "problem")} need${troubles === 1 ? "s" : ""} attention` : "Everything is keeping up";
  return heading(title, census.join(" · "));
}

/** @type {import("../../lib/router.js").Page} */
export function overviewPage({ root, signal, session }) {
  /** @type {Status[] | undefined} */
  let all;
  /** @type {Map<string, string>} */
  let tableRows = new Map();
  let [troublesShown, pipelinesShown] = [TROUBLES_AT_ONCE, PIPELINES_AT_ONCE];
  const [summary, lanes] = [h("div", "stack", loading()), h("div", "scroller lanes")];
  const filter = searchBox("Filter by name", show);
  const flowCard = card("Live flow", filter.element, lanes);
  flowCard.hidden = true;
  put(root, summary, flowCard);

  /** @param {number} hidden @param {() => void} widen */
  const more = (hidden, widen) => hidden > 0 && h("div", "more", button(`Show more (${count(hidden)} hidden)`, () => {
    widen();
    show();
  }, { class: "plain" }));

  function show() {
    if (!all) return;
    const troubles = all.filter(needsAttention);
    const groups = pipelines(all);
    flowCard.hidden = groups.length === 0;
    patch(summary,
      groups.length + troubles.length ? [verdict(all, troubles.length), totals(all)] : heading("Overview", ""),
      troubles.length > 0 && h("section", { class: "card", "aria-label": "Needs attention" },
        troubles.slice(0, troublesShown).map((status) => trouble(status)),
        more(troubles.length - troublesShown, () => (troublesShown *= 4))),
      groups.length === 0 && h("section", "card", empty("pipe", "No pipelines to show",
        `Role ${session.role} sees no pipe, stream, task or dynamic table. Make one, or switch to a role that has some.`,
        h("div", "tools",
          button("Write a first pipeline", () => openInWorksheet(FIRST_PIPELINE), { class: "primary" }),
          h("a", { class: "button", href: link("upload") }, "Upload a file")))),
    );
    const text = filter.input.value.trim();
    const isNamed = (/** @type {Status} */ member) =>
      [member, ...member.sources, ...member.targets].some((thing) => matches(text, thing.database, thing.schema, thing.name));
    const found = groups.filter(({ members }) => members.some(isNamed));
    // In a pipeline too large to draw whole, what was asked for comes first.
    if (text) found.forEach(({ members }) => members.sort((a, b) => Number(isNamed(b)) - Number(isNamed(a))));
    patch(lanes,
      flow(found.slice(0, pipelinesShown).map((group) => group.trace()), tableRows),
      found.length === 0 && h("p", "footnote", "No pipeline has such a name in it."),
      more(found.length - pipelinesShown, () => (pipelinesShown *= 3)),
    );
  }

  watchStatus(signal, (latest) => {
    all = latest;
    show();
  });
  const countRows = async () => {
    const tables = await read("tables", [], signal);
    tableRows = new Map(tables.map((row) => [keyOf({ kind: "TABLE", database: row.database_name, schema: row.schema_name, name: row.name }), row.rows]));
    show();
  };
  poll(signal, 6, countRows, () => tableRows.clear());
}
