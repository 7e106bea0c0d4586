/** A study's results as a table. */

import { el } from "../app/dom.js";
import { numeric, scrollingCard, table } from "../app/tables.js";

/** @param {import("./common.js").Schemas["StudyTable"]} shown */
export function resultTable({ name, title, columns: [first, ...others], rows, notes }) {
  if (!rows.length) return null;
  return el(
    "section",
    { class: "study-table", "data-table": name },
    el("h2", null, title),
    scrollingCard(title, table([first, ...others.map(numeric)], rows)),
    el("p", { class: "muted" }, notes.join(" ")),
  );
}
