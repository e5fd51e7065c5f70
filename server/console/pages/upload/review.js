// Between the upload and the load: where the rows go, the columns that were found, and the first rows.

import { read } from "../../lib/api.js";
import { h, put, submitting } from "../../lib/dom.js";
import { plural } from "../../lib/format.js";
import { typedName } from "../../lib/sql.js";
import { button, card, choice, field, load, problem } from "../../parts/basics.js";
import { resultGrid } from "../../parts/grid.js";
import { loadFile, preview, survey } from "./transfer.js";

/** The same hints as `moulin load` takes. @type {[key: string, label: string, options: [string, string][]][]} */
const HINTS = [
  ["delimiter", "Delimiter", [[",", "Comma"], [";", "Semicolon"], ["\t", "Tab"], ["|", "Bar"]]],
  ["headerLine", "Header line", [["0", "None"], ...["1", "2", "3", "4", "5"].map((line) => /** @type {[string, string]} */ ([line, line]))]],
  ["encoding", "Encoding", [["WINDOWS1252", "Windows-1252"], ["UTF16LE", "UTF-16LE"], ["SHIFTJIS", "Shift JIS"]]],
  ["dayFirst", "Date order", [["true", "Day first"], ["false", "Month first"]]],
  ["decimalComma", "Decimal mark", [["false", "Point"], ["true", "Comma"]]],
  ["skipsTotals", "Totals", [["true", "Skip"], ["false", "Keep"]]],
];

/** @param {string} fileName */
function tableNameFor(fileName) {
  const name = (fileName.split(".").find(Boolean) ?? "").replace(/[^\p{L}\p{M}\p{N}]+/gu, "_").replace(/^_+|_+$/g, "").toUpperCase();
  return /^\p{L}/u.test(name) ? name : `UPLOAD_${name}`;
}

/** Advice about the command line's flags is about the settings above. @param {string} text */
const inPageTerms = (text) => text.replace(/--([a-z-]+)/g, (_, flag) => flag.replace("-", " ")).replace(/ dmy\b/, " day first").replace(/ mdy\b/, " month first");

/** A bad record ends the preview, but not the load. @param {Error} error */
function misfit(error) {
  const [, cause, place] = error.message.match(/^Statement \d+ of \d+ failed: (.*)\n\s*File '.*', ([^\n]+)/s) ?? [];
  if (!cause) throw error;
  return h("p", "footnote", `No preview, as the record at ${place} does not fit: ${cause}. It will be kept as rejected, and the others load.`);
}

/** @param {import("./transfer.js").Column} column */
const columnChip = ({ name, type }) => h("div", "column", h("strong", "", name), h("span", "mono muted", type.replace(/^VARCHAR\(\d{8,}\)$/, "VARCHAR")));

/**
 * @param {import("./transfer.js").Staged} staged @param {import("../../lib/api.js").Session} session
 * @param {(table: import("../../lib/sql.js").Name, report: import("../../lib/api.js").Row) => void} onLoaded
 */
export async function review(staged, session, onLoaded) {
  const schemas = (await read("schemas")).filter(({ name }) => name !== "INFORMATION_SCHEMA");
  const home = schemas.find((one) => one.database_name === session.database && one.name === session.schema) ?? schemas[0];
  /** @type {Record<string, unknown>} */
  const hints = {};
  /** @param {string} label @param {string} value @param {string[]} known */
  const entry = (label, value, known) => {
    const spelt = (/** @type {string} */ name) => (typedName(name) === name ? name : `"${name.replaceAll('"', '""')}"`);
    const input = h("input", { value: spelt(value), required: true, spellcheck: "false", list: `known-${label}`, onchange: examine });
    const list = h("datalist", { id: `known-${label}` }, [...new Set(known)].map((name) => h("option", { value: spelt(name) })));
    return { input, element: h("div", "", field(label, input), list) };
  };
  const entries = [
    entry("Database", home?.database_name ?? "MAIN", schemas.map((one) => one.database_name)),
    entry("Schema", home?.name ?? "PUBLIC", schemas.map((one) => one.name)),
    entry("Table", tableNameFor(staged.name), []),
  ];
  const settings = HINTS.map(([key, label, options]) => field(label, choice(label, [["", "Detect"], ...options], "", (value) => {
    hints[key] = value ? (key === "delimiter" || key === "encoding" ? value : JSON.parse(value)) : undefined;
    examine();
  })));
  const [textSettings, found] = [h("div", "row", settings), h("div", "stack")];

  function examine() {
    const [database, schema, name] = entries.map(({ input }) => typedName(input.value));
    const table = { database, schema, name };
    const exists = {
      database: schemas.some((one) => one.database_name === database),
      schema: schemas.some((one) => one.database_name === database && one.name === schema),
    };
    load(found, async () => {
      if (!database || !schema || !name) throw new Error("Name a database, a schema and a table.");
      const plan = await survey(staged, table, hints).catch((error) => Promise.reject(new Error(inPageTerms(error.message))));
      textSettings.hidden = plan.format !== "CSV";
      const [isNew, rows, failure] = [plan.columns.length === 0, h("div"), h("div")];
      const go = button(isNew ? "Create the table and load" : "Add to the table", async () => {
        go.disabled = true;
        await loadFile(staged, table, plan, exists).then((report) => onLoaded(table, report), (error) => put(failure, problem(error)));
        go.disabled = false;
      }, { class: "primary", icon: "upload" });
      if (exists.schema) load(rows, () => preview(staged, table, plan).then(resultGrid, misfit));
      else put(rows, h("p", "footnote", `Schema ${database}.${schema} will be created too. Rows can be previewed only in one that exists.`));
      const columns = [...plan.columns, ...plan.added];
      const origin = isNew ? `Inferred from ${plan.format}` : `The table's own${plan.added.length ? `, and ${plan.added.length} to be added` : ""}`;
      return [
        failure,
        card([plural(columns.length, "column"), h("span", "chip", origin)], go,
          h("div", "columns", columns.map(columnChip)),
          plan.notes.length > 0 && h("ul", "notes muted", plan.notes.map((note) => h("li", "", inPageTerms(note)))),
          rows),
      ];
    });
  }

  examine();
  return [
    h("form", { class: "card padded stack", onsubmit: submitting(examine) },
      h("div", "row", entries.map(({ element }) => element)),
      textSettings),
    found,
  ];
}
