// Finds the bad field of a rejected record, from where the loader says that it is.

/**
 * @typedef {object} Fault
 * @property {string} record
 * @property {number} line Within the record, from 0.
 * @property {number} character Within that line, in code points from 1. 0 if unknown.
 * @property {string} column
 * @property {string} message
 */

/** @typedef {{start: number, end: number}} Span */

/** A string may lack its end. */
const JSON_TOKEN = /"(?:[^"\\\n]|\\.)*"?|[{}[\]:,]|[^\s{}[\]:,"]+/g;

/** Where the fault is, in UTF-16 units. @param {Fault} fault */
function offsetOf({ record, line, character }) {
  const lines = record.split("\n");
  if (!character || line >= lines.length) return undefined;
  return lines.slice(0, line).reduce((sum, text) => sum + text.length + 1, 0) + [...lines[line]].slice(0, character - 1).join("").length;
}

/** Each token of JSON, valid or not. An opening bracket reaches to its partner. @param {string} record */
function jsonPieces(record) {
  /** @type {(Span & {text: string, depth: number, key?: string})[]} */
  const pieces = [];
  /** @type {Span[]} */
  const open = [];
  for (const { 0: text, index: start } of record.matchAll(JSON_TOKEN)) {
    const key = pieces.at(-1)?.text === ":" ? pieces.at(-2)?.text : undefined;
    const piece = { text, start, end: start + text.length, depth: open.length, key };
    pieces.push(piece);
    if (text === "{" || text === "[") open.push(piece);
    else if (text === "}" || text === "]") Object.assign(open.pop() ?? {}, { end: piece.end });
  }
  return pieces;
}

/** @param {Fault} fault @returns {Span | undefined} */
function spanInJson(fault) {
  const { record, column, message } = fault;
  const [pieces, offset] = [jsonPieces(record), offsetOf(fault)];
  if (offset) return pieces.find(({ start, text }) => start + text.length > offset) ?? { start: record.length, end: record.length };
  // A transform, a constraint and a columnar file give no place, but a column and perhaps the value.
  const values = pieces.filter(({ depth, text }, index) => depth > 0 && !/^[\]}:,]/.test(text) && pieces[index + 1]?.text !== ":");
  const quoted = values.filter(({ start, end }) => {
    const text = record.slice(start, end);
    return message.includes(`'${text.replace(/^"|"$/g, "")}'`) || message.includes(` value ${text} to `);
  });
  const named = values.find(({ depth, key }) => depth === 1 && key?.toUpperCase() === JSON.stringify(column.toUpperCase()));
  if (!column || !quoted.length) return named;
  return quoted.length === 1 ? quoted[0] : quoted.find((value) => value === named);
}

/** The one field that the message quotes. @param {Fault} fault @returns {Span | undefined} */
function quotedField({ record, message }) {
  const fields = [...record.matchAll(/"((?:[^"]|"")*)"|[^,;|\t\r\n]+/g)];
  const found = fields.filter(([text, enclosed]) => message.includes(`'${enclosed?.replaceAll('""', '"') ?? text}'`));
  return found.length === 1 ? { start: found[0].index, end: found[0].index + found[0][0].length } : undefined;
}

/** @param {Fault} fault @returns {Span | undefined} */
function spanInDelimited(fault) {
  const [{ record, column, message }, start] = [fault, offsetOf(fault)];
  if (start === undefined) return quotedField(fault);
  const rest = record.slice(start);
  const quoted = message.match(/'(.+)'/s)?.[1];
  if (quoted && rest.startsWith(quoted) && /^($|[^\w.])/.test(rest.slice(quoted.length))) return { start, end: start + quoted.length };
  // A transform and a constraint blame the record's start, whichever field it was.
  if (start === 0 && column) return quotedField(fault);
  const enclosed = rest.match(/^"(?:[^"]|"")*"/)?.[0];
  const delimiter = (/[,;|\t]/.test(record[start - 1] ?? "") ? record[start - 1] : rest.match(/[,;|\t]/)?.[0]) ?? "\n";
  return { start, end: start + (enclosed ?? rest.split(delimiter)[0]).length };
}

/** The record before, in and after its bad field, which may be empty; or nothing if the field is unknown. @param {Fault} fault */
export function splitAtFault(fault) {
  const { record } = fault;
  const span = /^\s*[{[]/.test(record) ? spanInJson(fault) : spanInDelimited(fault);
  return span && [record.slice(0, span.start), record.slice(span.start, span.end), record.slice(span.end)];
}
