// Results as CSV for a spreadsheet, in which text stays text.

/** A spreadsheet would run such a cell as a formula, also after white space and in full-width characters. */
const FORMULA = /^[\t\r\n]|^\s*[=+\-@＝＋－＠]/;
/** One that is set to another delimiter ignores the quotes, and starts a cell here. */
const INNER_FORMULA = /[;\t\r\n](?=[ "]*(?:[=＝]|[+\-@＋－＠][^;\t\r\n]*[(|]))/g;
/** It would turn these into numbers, dates or booleans, losing zeros, digits and spelling. */
const FIGURE = /^\s*[($€£]*[.,]?\d[\d.,:/eE+\- ]*(?:[%)€]|[ap]m)?$/i;
const MONTH = "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?";
const DAY_OR_TRUTH = new RegExp(String.raw`^(true|false|(?=.*\d)(\d+[-/ ]?)?(${MONTH})[-/, \d]*)$`, "i");
/** It keeps only 15 digits of a number. */
const LONG_INTEGER = /^-?\d{16,}$/;
const TEXT_TYPES = ["text", "variant", "object", "array", "binary"];

/** @param {string | null} value @param {boolean} isText */
function cell(value, isText) {
  if (value === null) return "";
  const isPlainNumber = !isText && /^-[\d.eE+-]+$/.test(value);
  const wouldChange = isText ? FIGURE.test(value) || DAY_OR_TRUTH.test(value) : LONG_INTEGER.test(value);
  const guard = (FORMULA.test(value) && !isPlainNumber) || wouldChange ? "'" : "";
  return `"${guard}${value.replace(INNER_FORMULA, "$&'").replaceAll('"', '""')}"`;
}

/**
 * @param {import("./api.js").Column[]} columns @param {AsyncIterable<import("./api.js").Cells[]>} chunks
 */
export async function csvFile(columns, chunks) {
  const isText = columns.map((column) => TEXT_TYPES.includes(column.type));
  // Without the byte order mark, Excel does not read UTF-8.
  const parts = [new Blob([`\uFEFF${columns.map((column) => cell(column.name, true)).join(",")}\r\n`])];
  for await (const rows of chunks) {
    parts.push(new Blob([rows.map((row) => `${row.map((value, index) => cell(value, isText[index])).join(",")}\r\n`).join("")]));
  }
  return new Blob(parts, { type: "text/csv" });
}
