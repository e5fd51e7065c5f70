// What is wrong with one pipe, task, stream or derived table, and what to press.

import { grid } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { NOTHING, ago, compact, duration, place, words } from "../lib/format.js";
import { linkTo, openInWorksheet } from "../lib/router.js";
import { identifier } from "../lib/sql.js";
import { propose } from "./actions.js";
import { badge, button, empty, load } from "./basics.js";
import { code } from "./code.js";
import { dialog } from "./dialog.js";
import { resultGrid } from "./grid.js";
import { icon } from "./icons.js";

/** @typedef {import("../lib/status.js").Status} Status */

/** @type {[RegExp, string][]} What a button says of the statement that it runs. */
const VERBS = [
  [/^ALTER PIPE .*PAUSED = FALSE$|^ALTER (TASK|DYNAMIC TABLE|MATERIALIZED VIEW) .* RESUME$/s, "Resume"],
  [/^ALTER PIPE .* RESET OFFSETS TO EARLIEST$/s, "Skip the gap"],
  [/^EXECUTE TASK /, "Run again"],
  [/^ALTER (DYNAMIC TABLE|MATERIALIZED VIEW) .* REFRESH$/s, "Refresh"],
  [/^UNDROP /, "Bring it back"],
];

/** @param {Status} status */
export const healthBadge = ({ tone, health }) => badge(tone, health === "OK" ? "Healthy" : words(health));

/** @param {Status} status */
export const lagOf = ({ lag }) => (lag === null ? NOTHING : duration(lag));

/** @param {Status} status */
export const rateOf = ({ rate }) => (rate === null ? NOTHING : compact(rate));

/** MONITOR EXECUTION shows the health of everything, but opens no schema. @param {Status} status @param {string} role */
export function outOfReach({ database, schema }, role) {
  const grants = [`DATABASE ${identifier(database)}`, `SCHEMA ${identifier(database, schema)}`].map((what) => `GRANT USAGE ON ${what} TO ROLE ${identifier(role)};`);
  return h("section", "card", empty("schema", "Its history is out of sight", `Role ${role} sees only its health. For the rest it needs:`, code(grants.join("\n"))));
}

/** @param {string} name @param {string} sql */
function showEvidence(name, sql) {
  const slot = h("div", "roomy card");
  const shown = dialog(name, "", h("h2", "", name), code(sql), slot, h("footer", "",
    button("Close", () => shown.close()),
    button("Open in worksheet", () => {
      shown.close();
      openInWorksheet(`${sql};`);
    }, { icon: "worksheet" })));
  load(slot, async () => resultGrid(await grid(sql)));
}

/** @param {Status} status */
function fixButton({ fix, nextStep, name }) {
  if (/^(SELECT|SHOW|DESCRIBE) /.test(fix)) {
    return button(fix.includes(" FROM ERROR_TABLE(") ? "Show errors" : "Show details", () => showEvidence(name, fix), { title: fix });
  }
  const verb = VERBS.find(([pattern]) => pattern.test(fix))?.[1] ?? "Run the fix";
  const action = { title: name, effect: nextStep, verb, sql: fix, destroys: verb === "Skip the gap", report: () => `Done: ${fix}` };
  return button(verb, () => propose(action), { class: "primary", title: fix });
}

/** @param {Status} status @param {{isNamed?: boolean}} [options] Leave the name out on the object's own page. */
export function trouble(status, { isNamed = true } = {}) {
  const href = linkTo(status);
  const figures = [
    status.lag && `${duration(Math.ceil(status.lag))} behind`,
    status.backlog && `${compact(status.backlog)} waiting`,
    status.lastSuccess && `last success ${ago(status.lastSuccess)}`,
  ];
  return h("article", `trouble ${status.tone}`,
    icon(status.tone),
    h("div", "story",
      isNamed && h("div", "who",
        h("a", { href }, status.name),
        healthBadge(status),
        h("span", "muted", [`${words(status.kind)} ${place(status) && `in ${place(status)}`}`, ...figures].filter(Boolean).join(" · ")),
      ),
      h("p", "cause", status.cause),
      h("p", "muted", status.nextStep),
    ),
    h("div", "tools", isNamed && href && h("a", { class: "button", href }, "Inspect"), status.fix && fixButton(status)),
  );
}
