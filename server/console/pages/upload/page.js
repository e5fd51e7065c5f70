// Loads a file from the user's machine.

import { h, put } from "../../lib/dom.js";
import { bytes, plural } from "../../lib/format.js";
import { linkTo } from "../../lib/router.js";
import { button, empty, heading, load } from "../../parts/basics.js";
import { icon } from "../../parts/icons.js";
import { review } from "./review.js";
import { discard, stage } from "./transfer.js";

/** @param {import("../../lib/sql.js").Name} table @param {import("../../lib/api.js").Row} report */
function outcome(table, { status, rows_loaded, errors_seen, first_error }) {
  const open = h("a", { class: "button primary", href: linkTo({ kind: "TABLE", ...table }) }, "Open the table");
  if (status === "LOAD_SKIPPED") return empty("good", "This file has been loaded before", `${table.name} already has its rows, so nothing was added.`, open);
  if (status === "LOAD_FAILED") {
    const isEdited = first_error.startsWith("File was loaded before");
    return empty("bad", "Nothing was loaded", isEdited ? "A different file of this name was loaded before. Rename this one to add its rows beside those." : first_error, open);
  }
  const title = `Loaded ${plural(rows_loaded, "row")} into ${table.name}`;
  if (errors_seen === "0") return empty("good", title, "Every row fitted.", open);
  return empty("warn", title, `${plural(errors_seen, "error")}, which the table's page shows. The first: ${first_error}`, open);
}

/** @type {import("../../lib/router.js").Page} */
export function uploadPage({ root, signal, session }) {
  let attempt = new AbortController();
  /** Settles once the last file has left the stage. @type {Promise<unknown>} */
  let cleared = Promise.resolve();
  const picker = h("input", { type: "file", hidden: true });
  picker.onchange = () => take(picker.files?.[0]);
  const label = h("div");
  const zone = h("div", "dropzone", icon("upload"), label, button("Choose a file", () => picker.click()), picker);
  const steps = h("div", "stack");
  put(root, heading("Upload a file", "CSV, JSON, Parquet, Avro, ORC or XML, compressed or not"), zone, steps);

  /** @param {File} [file] */
  function showFile(file) {
    zone.classList.toggle("filled", Boolean(file));
    put(label, h("strong", "", file?.name ?? "Drop a file here"),
      h("p", "muted", file ? bytes(file.size) : "You will see its columns and types before anything is loaded."));
  }

  /** @param {File | undefined} file */
  function take(file) {
    if (!file) return;
    picker.value = "";
    attempt.abort();
    const current = (attempt = new AbortController());
    const ended = AbortSignal.any([signal, current.signal]);
    showFile(file);
    load(steps, async () => {
      const progress = h("progress", { max: 1, value: 0, "aria-label": "Upload" });
      put(steps, progress);
      await cleared;
      const staged = await stage(file, (part) => (progress.value = part), ended);
      // What cannot be removed now is overwritten by the next upload of that name.
      ended.addEventListener("abort", () => (cleared = discard(staged).catch(() => {})));
      return review(staged, session, (table, report) => {
        if (ended.aborted) return;
        current.abort();
        showFile();
        put(steps, h("section", "card", outcome(table, report)));
      });
    });
  }

  // A file that is dropped beside the zone would otherwise replace the console.
  addEventListener("dragover", (event) => {
    event.preventDefault();
    zone.classList.add("over");
  }, { signal });
  addEventListener("dragleave", () => zone.classList.remove("over"), { signal });
  addEventListener("drop", (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    take(event.dataTransfer?.files[0]);
  }, { signal });
  showFile();
}
