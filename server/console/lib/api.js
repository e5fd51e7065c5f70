// Every request to the server. The session's secret is in two halves: a cookie that no script can read, and a key
// that only pages of this origin can read and send. Neither works alone.

const KEY_HEADER = "x-moulin-console";
const KEY_ITEM = "moulin.key";
const STILL_RUNNING = "333334";
const NOT_FOUND = "002003";

/** @typedef {{name: string, type: string}} Column */
/** @typedef {(string | null)[]} Cells */
/** @typedef {{columns: Column[], rows: Cells[]}} Grid */
/** @typedef {Record<string, string>} Row Keyed by lower-case column name. NULL is the empty string. */
/** @typedef {string | number | null} Bind */
/** @typedef {{user: string, role: string, database: string | null, schema: string | null, inTransaction: boolean, version: string}} Session */

/** The server's answer to something that it will not do. */
export class Refusal extends Error {
  /** @param {{message?: string, code?: string}} reply */
  constructor({ message, code }) {
    super(message);
    this.code = code;
  }
}

/** The object does not exist, or the role may not know that it does. @param {unknown} error */
export const isNotFound = (error) => error instanceof Refusal && error.code === NOT_FOUND;

/** Tells of "signed-out", and of the "role" that each of the pages' statements ran with. */
export const sessionEvents = new EventTarget();

export const hasKey = () => localStorage.getItem(KEY_ITEM) !== null;

/** Not `crypto.randomUUID`, which a page that came over plain http lacks. */
export function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * @param {string} method @param {string} path @param {unknown} [body]
 * @param {{signal?: AbortSignal, headers?: Record<string, string>}} [options]
 */
async function exchange(method, path, body, { signal, headers } = {}) {
  const key = localStorage.getItem(KEY_ITEM);
  const response = await fetch(`console/api/${path}`, {
    method,
    signal,
    headers: { ...headers, [KEY_HEADER]: key ?? "none" },
    body: body === undefined ? undefined : JSON.stringify(body),
  }).catch((error) => {
    throw signal?.aborted ? error : new Error("The server cannot be reached.");
  });
  const reply = await response.json().catch(() => ({ message: `The server answered with status ${response.status}.` }));
  signal?.throwIfAborted();
  if (reply.data?.isSignedOut && key === localStorage.getItem(KEY_ITEM)) {
    localStorage.removeItem(KEY_ITEM);
    sessionEvents.dispatchEvent(new Event("signed-out"));
  }
  if (!reply.success) throw new Refusal(reply);
  return reply;
}

/** @type {(...request: Parameters<typeof exchange>) => Promise<any>} */
export const call = async (...request) => (await exchange(...request)).data;

/** @param {Record<string, string>} credentials As the login request of any client has them. */
export async function signIn(credentials) {
  const { key } = await call("POST", "sign-in", { data: { ...credentials, CLIENT_APP_ID: "MoulinConsole" } });
  localStorage.setItem(KEY_ITEM, key);
}

export async function signOut() {
  await call("POST", "sign-out");
  localStorage.removeItem(KEY_ITEM);
  sessionStorage.clear();
}

/** It also counts as use of the session. @returns {Promise<Session>} */
export const session = () => call("GET", "session");

/** @param {Bind[]} values */
function bindings(values) {
  const binding = (/** @type {Bind} */ value) => ({
    type: typeof value === "number" ? "FIXED" : "TEXT",
    value: value === null ? null : String(value),
  });
  return Object.fromEntries(values.map((value, index) => [index + 1, binding(value)]));
}

/** @param {Grid} grid @returns {Row[]} */
export function records({ columns, rows }) {
  const names = columns.map((column) => column.name.toLowerCase());
  return rows.map((cells) => Object.fromEntries(names.map((name, index) => [name, cells[index] ?? ""])));
}

/** @param {string} path @param {object} body @param {AbortSignal} [signal] @returns {Promise<Grid>} */
async function aside(path, body, signal) {
  const { role, ...grid } = await call("POST", path, body, { signal });
  sessionEvents.dispatchEvent(new CustomEvent("role", { detail: role }));
  return grid;
}

/**
 * Runs a page's statement with the user's role, apart from the worksheet's transaction and settings. Several
 * statements share one session, and the last gives the result.
 * @param {string | string[]} sql @param {Bind[]} [values] @param {AbortSignal} [signal]
 */
export function grid(sql, values = [], signal) {
  const statements = [sql].flat();
  return aside("statements", { statements, bindings: bindings(values) }, signal);
}

/** @type {(...statement: Parameters<typeof grid>) => Promise<Row[]>} */
export const query = async (...statement) => records(await grid(...statement));

/**
 * Runs one of the server's fixed readings, which neither enter the query history nor keep the session alive.
 * @param {string} name @param {Bind[]} [values] @param {AbortSignal} [signal]
 */
export async function read(name, values = [], signal) {
  return records(await aside(`readings/${name}`, { bindings: bindings(values) }, signal));
}

/**
 * Runs a statement in the session itself, and gives the protocol's description of its result.
 * @param {string} sqlText @param {string} [requestId] What `cancel` takes.
 */
export async function execute(sqlText, requestId = newId()) {
  let reply = await exchange("POST", `queries?requestId=${requestId}`, { sqlText });
  while (reply.code === STILL_RUNNING) reply = await exchange("GET", `queries/${reply.data.queryId}`);
  return reply.data;
}

/** @param {string} requestId */
export const cancel = (requestId) => call("POST", "cancel", { requestId });

/**
 * The rows of what `execute` gave, a chunk at a time.
 * @param {any} result @returns {AsyncGenerator<Cells[]>}
 */
export async function* chunks(result) {
  yield result.rowset;
  for (let index = 1; index <= (result.chunks?.length ?? 0); index++) {
    const response = await fetch(`results/${result.queryId}/${index}`, { headers: result.chunkHeaders, cache: "no-store" });
    if (!response.ok) throw new Error("The result has expired. Run the statement again.");
    yield JSON.parse(`[${await response.text()}]`);
  }
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
