// How a dynamic table or materialized view has been refreshed, and the buttons that steer that.

import { query } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { count, moment, words } from "../../lib/format.js";
import { qualified } from "../../lib/sql.js";
import { perform } from "../../parts/actions.js";
import { button, empty } from "../../parts/basics.js";
import { table } from "../../parts/table.js";

/** @typedef {import("../../lib/status.js").Thing} Thing */

const OUTCOME = `state, state_message, refresh_action, reinit_reason, refresh_trigger,
  statistics:numInsertedRows::INT AS inserted, statistics:numDeletedRows::INT AS deleted`;
const OF_TABLE = `SELECT refresh_start_time AS started, ${OUTCOME} FROM TABLE(DYNAMIC_TABLE_REFRESH_HISTORY(NAME => ?))`;
const OF_VIEW = `SELECT start_time AS started, ${OUTCOME} FROM TABLE(MATERIALIZED_VIEW_REFRESH_HISTORY(MATERIALIZED_VIEW_NAME => ?))`;

/** @param {Thing} object @param {AbortSignal} signal */
export async function refreshes(object, signal) {
  const sql = `${object.kind === "DYNAMIC TABLE" ? OF_TABLE : OF_VIEW} ORDER BY started DESC LIMIT 100`;
  const rows = await query(sql, [qualified(object)], signal);
  if (!rows.length) return empty("refresh", "No recent refreshes", "Its sources have not changed lately, or this role does not monitor it.");
  return table(rows, [
    ["Started", (one) => moment(one.started), "nowrap"],
    ["State", (one) => words(one.state)],
    ["Action", (one) => words(one.refresh_action)],
    ["By", (one) => words(one.refresh_trigger)],
    ["Inserted", (one) => one.inserted && count(one.inserted), "number"],
    ["Deleted", (one) => one.deleted && count(one.deleted), "number"],
    ["Note", (one) => h("span", "", one.state_message || one.reinit_reason), "wide"],
  ]);
}

/** @param {Thing} object @param {import("./contents.js").Entry} entry */
export function refreshButtons(object, entry) {
  /** @param {string} verb @param {string} state @param {() => unknown} [after] */
  const alter = (verb, state, after) =>
    perform({ sql: `ALTER ${object.kind} ${qualified(object)} ${verb}`, report: () => `${object.name} is ${state}.`, after });
  const isSuspended = () => entry.scheduling_state === "SUSPENDED" || entry.invalid === "true";
  /** @returns {HTMLElement} */
  const toggle = () => {
    const resumes = isSuspended();
    const flip = () => {
      Object.assign(entry, "invalid" in entry ? { invalid: String(!resumes) } : { scheduling_state: resumes ? "RUNNING" : "SUSPENDED" });
      own.replaceWith(toggle());
    };
    const own = button(resumes ? "Resume" : "Suspend", () => alter(resumes ? "RESUME" : "SUSPEND", resumes ? "resumed" : "suspended", flip),
      { icon: resumes ? "play" : "pause" });
    return own;
  };
  return [toggle(), button("Refresh now", () => alter("REFRESH", "refreshed"), { icon: "refresh" })];
}
