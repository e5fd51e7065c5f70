// What the account, a database and a schema hold, as far as the role sees.

import { query } from "../../lib/api.js";
import { identifier } from "../../lib/sql.js";

/** @typedef {import("../../lib/api.js").Row & {kind: string}} Entry A row of SHOW. */

const KINDS = ["table", "dynamic table", "view", "materialized view", "stream", "stage", "pipe", "task", "file format", "sequence", "function", "procedure"];

/** @param {string} kind @param {string} scope @returns {Promise<Entry[]>} */
async function show(kind, scope) {
  const rows = await query(`SHOW ${kind === "function" ? "USER " : ""}${kind.toUpperCase()}S ${scope}`);
  // SHOW TABLES and SHOW VIEWS also have the derived kinds.
  const isOwn = (/** @type {import("../../lib/api.js").Row} */ row) =>
    row.is_dynamic !== "Y" && row.is_materialized !== "true" && (kind !== "schema" || row.name !== "INFORMATION_SCHEMA");
  return rows.filter(isOwn).map((row) => ({ ...row, kind }));
}

/** Each place is listed once for as long as the result is kept. */
export function contents() {
  /** @type {Map<string, Promise<Entry[]>>} */
  const known = new Map();
  /** @param {string[]} path Nothing, a database, or a database and a schema. */
  return (path) => {
    const name = identifier(...path);
    const list = async () => {
      if (path.length < 2) return path.length ? show("schema", `IN DATABASE ${name}`) : show("database", "");
      return (await Promise.all(KINDS.map((kind) => show(kind, `IN SCHEMA ${name}`)))).flat();
    };
    const found = known.get(name) ?? list();
    known.set(name, found);
    found.catch(() => known.delete(name));
    return found;
  };
}
