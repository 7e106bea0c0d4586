/** Tables as CSV files. */

import { download } from "../../app/dom.js";

/** @import {Cell, Table} from "../types.js" */

// What a spreadsheet would run. It also skips spaces in front, and some take the full-width signs.
const FORMULA = /^(\s*[=+\-@＝＋－＠]|[\t\r\n])/;

/** @param {Cell} cell */
function field(cell) {
  if (cell === null || cell === undefined) return "";
  if (typeof cell === "object") return cell.numeral;
  if (typeof cell !== "string") return String(cell);
  const text = FORMULA.test(cell) ? `'${cell}` : cell;
  // Spreadsheets in many locales also split at semicolons.
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/**
 * With a byte-order mark, without which Excel does not read UTF-8.
 * @param {Table} table
 */
export function toCsv({ columns, rows }) {
  // A config may have a key such as "epoch" of its own. Fields come before the chart's columns.
  const names = columns.map((name, index) => (columns.includes(name, index + 1) ? `${name} (run)` : name));
  return `\ufeff${[names, ...rows].map((row) => row.map(field).join()).join("\r\n")}\r\n`;
}

/**
 * @param {string} name
 * @param {Table} table
 */
export function saveCsv(name, table) {
  download(`${name}.csv`, new Blob([toCsv(table)], { type: "text/csv;charset=utf-8" }));
}
