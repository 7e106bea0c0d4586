/** Each field of a run as a column: its heading, its value and how that is shown. */

import { api, once } from "../../app/api.js";
import { el } from "../../app/dom.js";
import { formatMeasure, formatPercent, formatTime, formatValue, MISSING } from "../../app/format.js";
import { epochText, statusBadges } from "../../app/status.js";

/** @typedef {import("../../app/view.js").Run} Run */
/** @typedef {import("../../app/view.js").Schemas} Schemas */

/**
 * @typedef {object} Column
 * @property {string} name as the API's filters and sorting know it
 * @property {string} label
 * @property {(run: Run) => unknown} value all that its cell depends on
 * @property {(run: Run) => import("../../app/dom.js").Child} cell
 * @property {boolean} [numeric]
 */

const MEASURE_PREFIX = "measures.";
const AUTOMATIC_FIELDS = 3;

/** @type {() => Promise<Schemas["Catalog"]>} */
export const loadCatalog = once(() => api.get("catalog"));

/** The measures' labels by name. */
export async function loadLabels() {
  return new Map((await loadCatalog()).measures.map(({ name, label }) => [name, label]));
}

/** @param {boolean | null} answer */
const yesOrNo = (answer) => (answer === null ? MISSING : answer ? "yes" : "no");

/** @type {Column[]} */
const OWN_COLUMNS = [
  { name: "number", label: "Number", numeric: true, value: (run) => run.number, cell: (run) => run.number },
  { name: "name", label: "Name", value: (run) => run.name, cell: (run) => run.name },
  {
    name: "status",
    label: "Status",
    value: (run) => run.status,
    cell: (run) => el("div", { class: "badges" }, statusBadges(run)),
  },
  { name: "source", label: "Source", value: (run) => run.source, cell: (run) => run.source },
  { name: "epoch", label: "Epoch", numeric: true, value: epochText, cell: (run) => epochText(run) || MISSING },
  {
    name: "train_error",
    label: "Train error",
    numeric: true,
    value: (run) => run.train_error,
    cell: (run) => formatPercent(run.train_error),
  },
  {
    name: "test_error",
    label: "Test error",
    numeric: true,
    value: (run) => run.test_error,
    cell: (run) => formatPercent(run.test_error),
  },
  { name: "fitted", label: "Fitted", value: (run) => run.fitted, cell: (run) => yesOrNo(run.fitted) },
  {
    name: "created_at",
    label: "Created",
    value: (run) => run.created_at,
    cell: (run) => el("time", { class: "muted time", datetime: run.created_at }, formatTime(run.created_at)),
  },
];

/**
 * A number that says so where it is not exact, and gives its reason where it is missing.
 * @param {Run["measures"][string] | undefined} measure
 */
function measureCell(measure) {
  if (!measure) return el("span", { class: "muted", title: "Not computed for this run." }, MISSING);
  if (measure.basis === "unavailable") return el("span", { class: "muted explained", title: measure.reason }, "n/a");
  const title = measure.basis === "heuristic" ? `Heuristic. ${measure.reason ?? ""}` : measure.reason;
  return el("span", { class: title && "explained", title }, formatMeasure(measure));
}

/**
 * @param {string} name
 * @param {Map<string, string>} labels of measures
 * @returns {Column}
 */
export function columnFor(name, labels) {
  const own = OWN_COLUMNS.find((column) => column.name === name);
  if (own) return own;
  if (name.startsWith(MEASURE_PREFIX)) {
    const key = name.slice(MEASURE_PREFIX.length);
    const value = (/** @type {Run} */ run) => (Object.hasOwn(run.measures, key) ? run.measures[key] : undefined);
    return { name, label: labels.get(key) ?? key, numeric: true, value, cell: (run) => measureCell(value(run)) };
  }
  const value = (/** @type {Run} */ run) => (Object.hasOwn(run.fields, name) ? run.fields[name] : undefined);
  const cell = (/** @type {Run} */ run) => {
    const text = formatValue(value(run));
    return el("span", { class: "field-value", title: text.length > 24 && text }, text);
  };
  return { name, label: name, value, cell };
}

/**
 * A spec's or a config's field is set to the right where these runs hold numbers in it.
 * @param {Column} column
 * @param {Run[]} runs
 * @returns {Column}
 */
export function aligned(column, runs) {
  return { numeric: runs.some((run) => typeof column.value(run) === "number"), ...column };
}

/**
 * How many of the values that are present differ from the most common one.
 * @param {unknown[]} values
 */
function outsideCommonest(values) {
  const present = values.filter((value) => value !== undefined);
  const alike = [...Map.groupBy(present, (value) => value).values()];
  return present.length - Math.max(...alike.map((group) => group.length));
}

/**
 * The columns until the user chooses: first the fields that best tell these runs apart.
 * @param {Run[]} runs
 */
export function automaticColumns(runs) {
  const names = [...new Set(runs.flatMap((run) => Object.keys(run.fields)))];
  const spread = new Map(names.map((name) => [name, outsideCommonest(runs.map((run) => run.fields[name]))]));
  const spreadOf = (/** @type {string} */ name) => spread.get(name) ?? 0;
  const varying = names.filter(spreadOf).sort((one, other) => spreadOf(other) - spreadOf(one));
  const telling = [...varying.filter((name) => name !== "seed"), ...varying.filter((name) => name === "seed")];
  const fields = telling.length ? telling : ["data.dataset", "model.kind"].filter((name) => names.includes(name));
  return [
    "epoch",
    ...fields.slice(0, AUTOMATIC_FIELDS),
    "train_error",
    "test_error",
    `${MEASURE_PREFIX}spectral_complexity`,
    "created_at",
  ];
}
