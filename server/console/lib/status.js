// The health of every pipeline, read once for the whole console.

import { messageOf, read } from "./api.js";
import { poll } from "./poll.js";

/** @typedef {import("./sql.js").Name & {kind: string}} Thing */
/** @typedef {"bad" | "warn" | "good" | "busy" | "idle"} Tone */

/**
 * A row of PIPELINE_STATUS.
 * @typedef {Thing & {
 *   health: string, tone: Tone, state: string, lag: number | null, backlog: number | null,
 *   rate: number | null, errors: number, lastSuccess: string, lastFailure: string,
 *   cause: string, nextStep: string, fix: string, sources: Thing[], targets: Thing[],
 * }} Status
 */

/** @type {Record<string, Tone>} */
const TONES = { FAILING: "bad", BEHIND: "warn", WARNING: "warn", PAUSED: "idle", OK: "good" };

const events = new EventTarget();
/** @type {Status[] | undefined} Worst first. */
let latest;
let refreshNow = () => {};

/** @param {import("./api.js").Row} row @returns {Status} */
function parse(row) {
  const number = (/** @type {string} */ text) => (text ? Number(text) : null);
  return {
    kind: row.kind,
    database: row.database_name,
    schema: row.schema_name,
    name: row.name,
    health: row.health,
    tone: TONES[row.health] ?? "idle",
    state: row.state,
    lag: number(row.lag_seconds),
    backlog: number(row.backlog),
    rate: row.rows_last_minute ? Number(row.rows_last_minute) / 60 : null,
    errors: number(row.errors_last_hour) ?? 0,
    lastSuccess: row.last_success,
    lastFailure: row.last_failure,
    cause: row.cause,
    nextStep: row.next_step,
    fix: row.fix,
    sources: JSON.parse(row.sources || "[]"),
    targets: JSON.parse(row.targets || "[]"),
  };
}

/** @param {Thing} thing */
export const keyOf = ({ kind, database, schema, name }) => JSON.stringify([kind, database || "", schema || "", name]);

/** A dynamic table or a materialized view. @param {string} kind In any case. */
export const isDerived = (kind) => ["DYNAMIC TABLE", "MATERIALIZED VIEW"].includes(kind.toUpperCase());

/** Something paused counts only while work piles up behind it. @param {Status} status */
export const needsAttention = (status) => status.health !== "OK" && (status.health !== "PAUSED" || Boolean(status.backlog || status.lag));

/** @param {AbortSignal} signal @param {(trouble: string | null) => void} onRound Gets why the figures are old, if they are. */
export function startStatus(signal, onRound) {
  latest = undefined;
  const round = async () => {
    latest = (await read("status", [], signal)).map(parse);
    events.dispatchEvent(new Event("change"));
    onRound(null);
  };
  refreshNow = poll(signal, 2, round, (error) => onRound(messageOf(error)));
}

/** Calls `show` with what is known now, and with every later reading. @param {AbortSignal} signal @param {(all: Status[]) => void} show */
export function watchStatus(signal, show) {
  const tell = () => latest && show(latest);
  events.addEventListener("change", tell, { signal });
  tell();
}

export const latestStatus = () => latest ?? [];
export const refreshStatus = () => refreshNow();
