// A file's way into a table: to the user's stage, past the survey that `moulin load` makes, and in through COPY.

import { call, execute, grid, isNotFound, query } from "../../lib/api.js";
import { identifier, literal, qualified } from "../../lib/sql.js";

/** @typedef {import("../../lib/sql.js").Name} Name */
/** @typedef {{name: string, type: string, nullable: boolean}} Column */
/** @typedef {{folder: string, name: string, token: string, loading: Promise<unknown>}} Staged The file must stay until `loading` settles. */
/** @typedef {{columns: Column[], added: Column[], notes: string[], format: string, file: string, columnList: string, options: string}} Plan */

const PREVIEW_ROWS = 10;

/**
 * A file of the same name gets the same path each time, so that the table's ledger knows one that it has loaded.
 * @param {File} file @param {(part: number) => void} onProgress @param {AbortSignal} signal @returns {Promise<Staged>}
 */
export async function stage(file, onProgress, signal) {
  const folder = `@~/console-uploads/${file.name}/`;
  const { stageInfo } = await execute(`PUT 'file://*' ${literal(folder)} OVERWRITE = TRUE AUTO_COMPRESS = FALSE`);
  const token = stageInfo.creds.GCS_ACCESS_TOKEN;
  signal.throwIfAborted();
  // Unlike fetch, this tells of an upload's progress.
  const request = new XMLHttpRequest();
  await new Promise((resolve, reject) => {
    request.open("PUT", `${stageInfo.location}${encodeURIComponent(file.name)}`);
    request.responseType = "json";
    request.setRequestHeader("Authorization", `Bearer ${token}`);
    request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    request.onloadend = () => (request.status === 200 ? resolve(undefined) : reject(new Error(request.response?.message ?? "The upload was cut short.")));
    signal.addEventListener("abort", () => request.abort());
    request.send(file);
  });
  return { folder, name: file.name, token, loading: Promise.resolve() };
}

/** @param {Staged} staged */
export const discard = ({ folder, loading }) => loading.then(() => query(`REMOVE ${literal(folder)}`));

/** The table's columns, or none if it does not exist. @param {Name} table @returns {Promise<Column[]>} */
async function columnsOf(table) {
  const rows = await query(`DESCRIBE TABLE ${qualified(table)}`).catch((error) => {
    if (isNotFound(error)) return [];
    throw error;
  });
  return rows.map((row) => ({ name: row.name, type: row.type, nullable: row["null?"] === "Y" }));
}

/** Whether a load may add columns to the table. @param {Name} table */
async function evolves({ database, schema, name }) {
  const [found] = await query(`SHOW TABLES IN SCHEMA ${identifier(database, schema)} STARTS WITH ${literal(name)} LIMIT 1`);
  return found?.enable_schema_evolution === "Y";
}

/** @param {Staged} staged @param {Name} table @param {Record<string, unknown>} hints @returns {Promise<Plan>} */
export async function survey({ name, token }, table, hints) {
  const columns = await columnsOf(table);
  const headers = { Authorization: `Bearer ${token}` };
  const asked = { columns, evolves: columns.length > 0 && (await evolves(table)), hints };
  return { columns, ...(await call("POST", `survey/${encodeURIComponent(name)}`, asked, { headers })) };
}

/** The types come from the server. @param {Column[]} columns */
const definitions = (columns) => columns.map(({ name, type }) => `${identifier(name)} ${type}`).join(", ");

/** @param {string} table @param {Staged} staged @param {Plan} plan */
const copy = (table, { folder }, { columnList, file, options }) =>
  `COPY INTO ${table} ${columnList} FROM ${literal(folder)} FILES = (${literal(file)}) ${options}`;

/** The first rows as the table would hold them. The schema must exist. @param {Staged} staged @param {Name} table @param {Plan} plan */
export function preview(staged, { database, schema }, plan) {
  const scratch = identifier(database, schema, "Upload preview");
  return grid([
    `CREATE TEMPORARY TABLE ${scratch} (${definitions([...plan.columns, ...plan.added])})`,
    `${copy(scratch, staged, plan)} VALIDATION_MODE = RETURN_${PREVIEW_ROWS}_ROWS`,
  ]);
}

/**
 * Makes what is missing, and gives COPY's report on the file.
 * @param {Staged} staged @param {Name} table @param {Plan} plan @param {{database: boolean, schema: boolean}} exists
 */
export async function loadFile(staged, table, plan, exists) {
  const name = qualified(table);
  const loading = query([
    ...(exists.database ? [] : [`CREATE DATABASE IF NOT EXISTS ${identifier(table.database)}`]),
    ...(exists.schema ? [] : [`CREATE SCHEMA IF NOT EXISTS ${identifier(table.database, table.schema)}`]),
    ...(plan.columns.length
      ? plan.added.map((column) => `ALTER TABLE ${name} ADD COLUMN ${definitions([column])}`)
      : [`CREATE TABLE ${name} (${definitions(plan.added)}) ENABLE_SCHEMA_EVOLUTION = TRUE`]),
    `${copy(name, staged, plan)} ON_ERROR = CONTINUE ON_FILE_CHANGE = FAIL FORCE = FALSE RETURN_FAILED_ONLY = FALSE`,
  ]);
  staged.loading = loading.catch(() => {});
  return (await loading)[0];
}
