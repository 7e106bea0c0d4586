/** Every measure's scores as a table that sorts, and whose rows choose the scatter plot. */

import { badge, notice } from "../../app/controls.js";
import { el } from "../../app/dom.js";
import { MISSING, formatCount, plural } from "../../app/format.js";
import { fieldName } from "../series/labels.js";
import { choose, onArrow, reveal } from "./ranking-choosing.js";
import { BY_TAU, GRANULATED, intervalText, rowLabel, scoreOf, scoresTable } from "./ranking-rows.js";
import { signed, sortedRows, varied } from "./ranking-rows.js";

/** @import {Chart, Note, ParamChanges, Scene} from "../types.js" */
/** @import {Ranking, Row} from "./ranking-rows.js" */
/** @import {Control} from "../page/params.js" */
/** @typedef {(changes: ParamChanges) => void} Change */

/**
 * @typedef {object} Column
 * @property {string} name Its key in the `sort` parameter.
 * @property {string} label
 * @property {string} about
 * @property {boolean} [lowFirst] Whether the first click sorts ascending.
 */

const SCORES = {
  tau: "Kendall’s τ",
  granulated_tau: "Granulated τ",
  mutual_information: "Mutual information",
  sign_error: "Sign-error",
};

/**
 * @param {Column} column
 * @param {string} sort
 * @param {Change} change
 * @param {Record<string, any>} [attributes]
 */
function heading({ name, label, about, lowFirst }, sort, change, attributes) {
  const order = sort === name ? "ascending" : sort === `-${name}` ? "descending" : null;
  const next = (order ? order === "descending" : lowFirst) ? name : `-${name}`;
  const onclick = (/** @type {Event} */ { target }) => {
    /** @type {Element} */ (target).closest(".ranking-table")?.scrollTo({ top: 0 });
    change({ sort: next === BY_TAU ? null : next });
  };
  const control = { type: "button", class: "sorter chart-text", title: about, "data-key": `sort ${name}`, onclick };
  return el("th", { scope: "col", class: "number", "aria-sort": order, ...attributes }, el("button", control, label));
}

/**
 * @param {string[]} fields
 * @param {string} sort
 * @param {Change} change
 */
function head(fields, sort, change) {
  const sorter = (/** @type {Column} */ column, attributes = {}) => heading(column, sort, change, attributes);
  const tall = { rowspan: 2 };
  const group = (/** @type {string} */ label, /** @type {number} */ colspan) =>
    el("th", { scope: "colgroup", colspan, class: "ranking-group" }, el("span", null, label));
  const information =
    "Conditional mutual information: 1 tells the order in full, and 0 adds nothing to some two hyperparameters.";
  const upper = [
    sorter({ name: "name", label: "Measure", about: "Sort by name", lowFirst: true }, { ...tall, class: null }),
    sorter({ name: "runs", label: "Runs", about: "The runs that have this measure" }, tall),
    group(SCORES.tau, 2),
    sorter({ name: "mutual_information", label: "CMI", about: information }, tall),
    group(SCORES.sign_error, 2),
    group(SCORES.granulated_tau, fields.length + 1),
  ];
  const wrong = "share of wrongly ordered pairs among two configurations. 0.5 is chance.";
  const lower = [
    sorter({ name: "tau", label: "τ", about: "+1 orders the runs as the excess risk does, and −1 in reverse." }),
    sorter({ name: "tau_low", label: "95% interval", about: "From a bootstrap. Sorts by its lower end." }),
    sorter({ name: "sign_error_mean", label: "mean", about: `The mean ${wrong}`, lowFirst: true }),
    sorter({ name: "sign_error_max", label: "max", about: `The worst ${wrong}`, lowFirst: true }),
    sorter({ name: "granulated_tau", label: "mean", about: "The mean over hyperparameters" }),
    fields.map((field) =>
      sorter({ name: GRANULATED + field, label: fieldName(field, fields), about: `τ where only ${field} varies` }),
    ),
  ];
  return el("thead", null, el("tr", null, upper), el("tr", null, lower));
}

/** @param {Row} row */
function intervalCell(row) {
  const [tau, low, high] = [row.tau ?? 0, row.tau_low ?? 0, row.tau_high ?? 0];
  const at = (/** @type {number} */ value) => `${50 * (value + 1)}%`;
  const side = low > 0 ? "above" : high < 0 ? "below" : "";
  const style = { "--tau": at(tau), "--low": at(low), "--high": at(high) };
  const text = el("span", { class: "ranking-ends muted" }, intervalText(row));
  return el("td", { class: "number" }, el("span", { class: `ranking-interval ${side}`, style }), text);
}

/**
 * @param {Row} row
 * @param {string[]} fields
 */
function scoreCells(row, fields) {
  const { reasons } = row;
  if (row.tau === null) {
    const why = el("div", { class: "truncate ranking-why", title: reasons.tau }, reasons.tau);
    return [el("td", { class: "muted", colspan: fields.length + 6 }, why)];
  }
  /** @type {(column: string, format: (value: number) => string, title?: string, more?: string) => HTMLElement} */
  const cell = (column, format, title, more = "") => {
    const value = scoreOf(row, column);
    return el("td", { class: `number ${more}`, title }, value === null ? MISSING : format(value));
  };
  const cells = (/** @type {string} */ field) =>
    Object.hasOwn(row.cells, field) ? plural(row.cells[field], "cell") : "Its runs form no cell.";
  const environments = reasons.sign_error ?? plural(row.environments, "environment");
  return [
    cell("tau", signed, undefined, "ranking-main"),
    intervalCell(row),
    cell("mutual_information", (value) => value.toFixed(3), reasons.mutual_information),
    ...["sign_error_mean", "sign_error_max"].map((column) => cell(column, (value) => value.toFixed(2), environments)),
    cell("granulated_tau", signed, reasons.granulated_tau, "ranking-main"),
    ...fields.map((field) => cell(GRANULATED + field, signed, cells(field), "muted")),
  ];
}

/**
 * @param {Scene} scene
 * @param {Ranking} ranking
 * @param {{rows: Row[], sort: string, row: Row}} shown
 * @param {Change} change
 */
function scoresElement(scene, ranking, { rows, sort, row: chosen }, change) {
  const fields = varied(ranking);
  const line = (/** @type {Row} */ row) => {
    const pressed = row === chosen;
    const control = { type: "button", class: "chart-text", "data-key": `row ${row.name}`, "aria-pressed": pressed };
    return el(
      "tr",
      {
        class: pressed && "chosen",
        "data-row": row.name,
        onclick: (/** @type {Event} */ event) => choose(event, row, change),
      },
      el(
        "th",
        { scope: "row" },
        el("button", { ...control, title: row.name, tabindex: pressed ? 0 : -1 }, rowLabel(scene, row)),
        row.baseline && badge("baseline"),
        row.reads_test_labels && badge("test labels", "warning", "It reads test labels, so it is no fair predictor."),
      ),
      el("td", { class: "number" }, formatCount(row.runs)),
      scoreCells(row, fields),
    );
  };
  const body = el("tbody", { onkeydown: onArrow }, rows.map(line));
  const table = el("table", { class: "table" }, head(fields, sort, change), body);
  const box = el("div", { class: "chart-table ranking-table", role: "group", "aria-label": "Table of scores" }, table);
  // The table that this one replaces is still in the page.
  const before = document.querySelector(".ranking-table .chosen")?.getAttribute("data-row");
  if (before !== chosen.name) requestAnimationFrame(() => reveal(box, body.rows[rows.indexOf(chosen)]));
  return box;
}

/**
 * @param {Scene} scene
 * @param {Ranking} ranking
 * @returns {Note[]}
 */
function notesOf(scene, ranking) {
  const scored = ranking.rows.filter(({ tau }) => tau !== null);
  const unscored = Object.entries(SCORES).flatMap(([score, what]) =>
    scored.flatMap((row) => {
      const [reason, inAll] = [
        row.reasons[score],
        scored.every(({ reasons }) => reasons[score] === row.reasons[score]),
      ];
      return reason ? { what, reason, missing: true, who: inAll ? undefined : rowLabel(scene, row) } : [];
    }),
  );
  const unpaired = ranking.hyperparameters.filter((name) => !varied(ranking).includes(name));
  const alone = "No granulated τ, since no two runs of unequal excess risk differ in it alone.";
  return [
    ...unscored,
    ...(varied(ranking).length ? unpaired.map((what) => ({ what, reason: alone })) : []),
    ...ranking.notes.map((reason) => ({ reason })),
    ...Object.entries(ranking.ignored).map(([what, reason]) => ({ what, reason })),
  ];
}

/**
 * @param {Ranking} ranking
 * @param {string[]} chosen
 * @returns {Control[]}
 */
function hyperparameterControl({ hyperparameters, ignored }, chosen) {
  const choices = [...new Set([...hyperparameters, ...Object.keys(ignored), ...chosen])]
    .sort()
    .map((value) => ({ value, label: value, group: "Fields that differ among the runs" }));
  const value = chosen.length ? chosen : hyperparameters;
  return choices.length
    ? [{ kind: "several", param: "hyperparameters", caption: "Hyperparameters", choices, value }]
    : [];
}

/**
 * @param {Scene} scene
 * @param {Ranking} ranking
 * @param {{sort: string, chosen: string[], row: Row}} options
 * @returns {Chart}
 */
export function tableChart(scene, ranking, { sort, chosen, row }) {
  const { reason, summary } = ranking;
  const rows = sortedRows(scene, ranking, sort || BY_TAU);
  const howToRead =
    "A τ of +1 orders the runs as the excess risk does, 0 is chance, and below 0 is worse than chance. Choose a row to see its runs.";
  return {
    caption: summary,
    howToRead: reason ? "" : howToRead,
    formulas: [],
    panels: [],
    legend: [],
    notes: reason ? [] : notesOf(scene, ranking),
    controls: reason ? [] : hyperparameterControl(ranking, chosen),
    body: (change) =>
      reason
        ? notice("info", `${reason} Select more runs, or rank a whole sweep.`)
        : scoresElement(scene, ranking, { rows, sort: sort || BY_TAU, row }, change),
    table: () => scoresTable(ranking, rows),
  };
}
