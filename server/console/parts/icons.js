// The icons, as strokes on a grid of 16.

import { svg } from "../lib/dom.js";

const CIRCLE = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5z";
const SHEET = "M9 1.75H4.5a1 1 0 0 0-1 1v10.5a1 1 0 0 0 1 1h7a1 1 0 0 0 1-1v-8zM9 1.75v3.5h3.5";
const FRAME = "M3 2.75h10a1 1 0 0 1 1 1v8.5a1 1 0 0 1-1 1H3a1 1 0 0 1-1-1v-8.5a1 1 0 0 1 1-1z";

/** @type {Record<string, string>} */
const PATHS = {
  overview: "M1.5 8h3l2-5 3 10 2-5h3",
  pipe: "M2 4.5h4a2 2 0 0 1 2 2v3a2 2 0 0 0 2 2h4M11.75 9.25 14 11.5l-2.25 2.25M2 2.5v4",
  task: `${CIRCLE}M6.75 5.75v4.5L10.25 8z`,
  worksheet: `${FRAME}M5 6.25 7 8 5 9.75M8.75 10H11`,
  database: "M2.75 4c0-3 10.5-3 10.5 0s-10.5 3-10.5 0v8c0 3 10.5 3 10.5 0V4M2.75 8c0 3 10.5 3 10.5 0",
  schema: "M8 2 14 5 8 8 2 5zM2 8l6 3 6-3M2 11l6 3 6-3",
  table: `${FRAME}M2 6.25h12M6.25 6.25v7`,
  "dynamic table": `${FRAME}M8.75 4.75 6 8.5h4L7.25 11.25`,
  "materialized view": `${FRAME}M4 8c2-3.25 6-3.25 8 0-2 3.25-6 3.25-8 0zM8 8h.01`,
  view: "M1.5 8C4.5 2.5 11.5 2.5 14.5 8 11.5 13.5 4.5 13.5 1.5 8zM8 6.25a1.75 1.75 0 1 0 0 3.5 1.75 1.75 0 0 0 0-3.5z",
  stream: "M2 4.5c4-3 8 3 12 0M2 8c4-3 8 3 12 0M2 11.5c4-3 8 3 12 0",
  stage: "M2 4a1 1 0 0 1 1-1h3l1.5 1.75H13a1 1 0 0 1 1 1V12a1 1 0 0 1-1 1H3a1 1 0 0 1-1-1z",
  kafka: "M2.5 4h1M6 4h7.5M2.5 8h1M6 8h7.5M2.5 12h1M6 12h7.5",
  channels: "M2 5h8M2 11h8M5 8h9M11.75 5.75 14 8l-2.25 2.25",
  server: `${FRAME}M2 8h12M4.75 5.4h.01M4.75 10.6h.01`,
  file: SHEET,
  upload: "M8 10.5v-8M4.75 5.5 8 2.25l3.25 3.25M2.5 10.5v2a1 1 0 0 0 1 1h9a1 1 0 0 0 1-1v-2",
  download: "M8 2.5v8M4.75 7.25 8 10.5l3.25-3.25M2.5 10.5v2a1 1 0 0 0 1 1h9a1 1 0 0 0 1-1v-2",
  search: "M7 2.25a4.75 4.75 0 1 0 0 9.5 4.75 4.75 0 0 0 0-9.5zM10.5 10.5 14 14",
  play: "M4.75 2.75v10.5L13 8z",
  pause: "M5.5 3v10M10.5 3v10",
  stop: "M4 4h8v8H4z",
  refresh: "M13.5 8a5.5 5.5 0 1 1-1.7-3.95L13.5 5.6M13.5 2.25V5.6h-3.35",
  undo: "M5.5 3 2.5 6l3 3M2.5 6H10a3.5 3.5 0 0 1 0 7H7",
  theme: `${CIRCLE}M8 1.75v12.5M8 5l3.7-2M8 8.5l5.6-3M8 12l6.1-3.3`,
  user: "M8 2.25a2.75 2.75 0 1 0 0 5.5 2.75 2.75 0 0 0 0-5.5zM2.75 14c.5-5 10-5 10.5 0",
  keys: `${FRAME}M5 6.25h.01M8 6.25h.01M11 6.25h.01M5.5 10h5`,
  leave: "M6.5 2.5h-3a1 1 0 0 0-1 1v9a1 1 0 0 0 1 1h3M6.5 8H14M11 5l3 3-3 3",
  chart: "M2.5 2.5v11h11M6 10.5V8M9 10.5v-6M12 10.5v-4",
  good: `${CIRCLE}M5.25 8.25 7.25 10.25 10.75 6`,
  bad: `${CIRCLE}M5.9 5.9l4.2 4.2M10.1 5.9l-4.2 4.2`,
  warn: "M8 2 14.5 13.5h-13zM8 6.5v3M8 11.5h.01",
  idle: `${CIRCLE}M6.5 6v4M9.5 6v4`,
  busy: `${CIRCLE}M8 4.75V8l2.25 1.5`,
};

/** @param {string} name One of the above, or a kind of object. */
export function icon(name) {
  const path = PATHS[name.toLowerCase()] ?? SHEET;
  return svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: path }));
}
