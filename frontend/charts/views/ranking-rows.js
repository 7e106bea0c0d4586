/** How the Ranking view names, sorts and exports a ranking's rows. */

import { titleOf } from "./catalog.js";

/** @import {Scene, Schemas, Table} from "../types.js" */
/** @typedef {Schemas["Ranking"]} Ranking */
/** @typedef {Schemas["RankingRow"]} Row */

export const BY_TAU = "-tau";
export const GRANULATED = "granulated_by.";

/**
 * A row's name without its division by the margin.
 * @param {Scene} scene
 * @param {Row} row
 */
export function plainLabel(scene, { measure, reciprocal, baseline }) {
  if (measure === null) return baseline ? "Random number" : "1";
  return `${reciprocal ? "1 / " : ""}${titleOf(scene, measure)}`;
}

/**
 * Whether it is divided by γ·n/‖X‖₂.
 * @param {Row} row
 */
export const isScaled = ({ name }) => name.endsWith("/scaled_gamma");

/**
 * @param {Scene} scene
 * @param {Row} row
 */
export function rowLabel(scene, row) {
  const by = row.divided_by;
  return plainLabel(scene, row) + (by ? ` / ${isScaled(row) ? `(${by})` : by}` : "");
}

/**
 * A score with its sign, where −0.001 reads as 0.00.
 * @param {number} value
 */
export function signed(value) {
  const digits = Math.abs(value).toFixed(2);
  return Number(digits) ? `${value < 0 ? "−" : "+"}${digits}` : digits;
}

/** @param {Row} row */
export function intervalText({ tau_low: low, tau_high: high }) {
  return low === null || high === null ? "" : `${signed(low)} to ${signed(high)}`;
}

/**
 * The row that the URL names, or else the one with the highest τ that plays fair.
 * @param {Ranking} ranking
 * @param {string | null} name
 */
export function chosenRow({ rows }, name) {
  const fair = rows.find((row) => row.runs > 0 && !row.baseline && !row.reads_test_labels);
  return rows.find((row) => row.name === name) ?? fair ?? rows[0];
}

/**
 * The hyperparameters that have a granulated τ.
 * @param {Ranking} ranking
 */
export function varied({ hyperparameters, rows }) {
  return hyperparameters.filter((name) => rows.some(({ cells }) => Object.hasOwn(cells, name)));
}

/**
 * @param {Row} row
 * @param {string} column a field of the row, or `granulated_by.` and a hyperparameter
 */
export function scoreOf(row, column) {
  const value = column.startsWith(GRANULATED)
    ? row.granulated_by[column.slice(GRANULATED.length)]
    : row[/** @type {keyof Row} */ (column)];
  return typeof value === "number" ? value : null;
}

/**
 * Rows without that score come last in either direction.
 * @param {Scene} scene
 * @param {Ranking} ranking
 * @param {string} sort a column, after `-` for descending
 */
export function sortedRows(scene, { rows }, sort) {
  const [column, direction] = sort.startsWith("-") ? [sort.slice(1), -1] : [sort, 1];
  return rows.toSorted((one, other) => {
    if (column === "name") return direction * rowLabel(scene, one).localeCompare(rowLabel(scene, other), "en");
    const [a, b] = [scoreOf(one, column), scoreOf(other, column)];
    return a === null || b === null ? Number(a === null) - Number(b === null) : direction * (a - b);
  });
}

/**
 * @param {Ranking} ranking
 * @param {Row[]} rows
 * @returns {Table}
 */
export function scoresTable(ranking, rows) {
  const plain = /** @type {const} */ ([
    "name",
    "measure",
    "divided_by",
    "baseline",
    "reads_test_labels",
    "runs",
    "tau",
    "tau_low",
    "tau_high",
    "resampled",
    "mutual_information",
    "sign_error_mean",
    "sign_error_max",
    "environments",
    "granulated_tau",
  ]);
  const granulated = varied(ranking).map((name) => GRANULATED + name);
  return {
    columns: [...plain, ...granulated, "quantile", "reasons"],
    rows: rows.map((row) => [
      ...plain.map((column) => row[column]),
      ...granulated.map((column) => scoreOf(row, column)),
      ranking.quantile,
      [...new Set(Object.values(row.reasons))].join(" "),
    ]),
  };
}
