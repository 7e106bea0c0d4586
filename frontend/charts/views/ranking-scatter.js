/** One row of a ranking against the excess risk, with a point for each run. */

import { PALETTE, categoryColor, scaleColor } from "../../app/colors.js";
import { formatValue, plural } from "../../app/format.js";
import { axisFor, cellOf, positions } from "../figure/axes.js";
import { NEUTRAL } from "../figure/look.js";
import { oneOf } from "../page/params.js";
import { describeField, fieldName } from "../series/labels.js";
import { entries } from "./catalog.js";
import { intervalText, rowLabel, signed } from "./ranking-rows.js";

/** @import {Axis, Chart, Note, Scene, Trace} from "../types.js" */
/** @import {Ranking, Row} from "./ranking-rows.js" */

// Beyond this many values of a number, neighbours share a colour.
const MOST_SHADES = 8;

/**
 * The runs by their value of a hyperparameter: numbers by size, then texts, then the absent one.
 * @param {Ranking} ranking
 * @param {string} field
 * @returns {{key: string, label: string, color: string, members: number[]}[]}
 */
function colorGroups({ runs, hyperparameters }, field) {
  if (!field) return [{ key: "runs", label: "Runs", color: PALETTE[0], members: [...runs.keys()] }];
  const byValue = Map.groupBy(runs.keys(), (index) => runs[index].hyperparameters[field]);
  const numbers = [...byValue.keys()].filter((value) => typeof value === "number").sort((a, b) => a - b);
  const others = [...byValue.keys()].filter((value) => typeof value !== "number" && value !== null).sort();
  const size = Math.ceil(numbers.length / MOST_SHADES);
  const spans = [...Map.groupBy(numbers, (_, index) => Math.floor(index / size)).values()];
  const shaded = numbers.length > 3 && !others.length;
  return [...spans, ...others.map((value) => [value]), ...(byValue.has(null) ? [[null]] : [])].map((values, order) => {
    const [first, last] = [values[0], values[values.length - 1]];
    const span = `${fieldName(field, hyperparameters)} ${formatValue(first)} to ${formatValue(last)}`;
    return {
      key: `${field}=${JSON.stringify(first)}`,
      label: values.length > 1 ? span : describeField(field, first, hyperparameters),
      color: first === null ? NEUTRAL : shaded ? scaleColor(order / (spans.length - 1)) : categoryColor(order),
      members: values.flatMap((value) => byValue.get(value) ?? []),
    };
  });
}

/**
 * Logarithmic, unless that would hide a run or the values lie close together.
 * @param {Row} row
 * @param {string} title
 */
function measureAxis(row, title) {
  const sizes = row.log10.filter((size) => size !== null);
  const positive = sizes.length > 0 && !row.values.some((value) => value !== null && value <= 0);
  const random = row.measure === null && row.baseline;
  const logarithmic = positive && !random && Math.max(...sizes) - Math.min(...sizes) > 0.5;
  return axisFor({ key: `ranking:${row.name}`, title }, logarithmic, [row]);
}

/**
 * @param {Scene} scene
 * @param {Ranking} ranking
 * @param {Row} row
 * @param {URLSearchParams} params
 * @returns {Chart}
 */
export function scatterChart(scene, ranking, row, params) {
  const { runs, hyperparameters, quantile } = ranking;
  const rows = ranking.rows.map((one) => ({ value: one.name, label: rowLabel(scene, one) }));
  rows.sort((a, b) => a.label.localeCompare(b.label, "en"));
  const measure = oneOf(params, "row", "Measure", rows, row.name);
  const fields = hyperparameters.map((value) => ({ value, label: value }));
  const by = { ...oneOf(params, "by", "Colour by", fields), resets: ["hide"] };
  const label = rowLabel(scene, row);
  const x = measureAxis(row, label);
  /** @type {Axis} */
  const y = { key: "excess_risk", title: "Excess risk", scale: "linear", unit: 0, percent: true };
  const at = positions(x, row);
  // Coloured first, so that a value keeps its colour from one measure to the next.
  const groups = colorGroups(ranking, by.value)
    .map((group) => ({ ...group, members: group.members.filter((index) => at[index] !== null) }))
    .filter(({ members }) => members.length);
  /** @type {Trace[]} */
  const traces = groups.map(({ key, label: name, color, members }) => ({
    x: members.map((index) => at[index]),
    y: members.map((index) => runs[index].excess_risk),
    text: members.map((index) => runs[index].name),
    name,
    about: [],
    legendgroup: key,
    mode: "markers",
    marker: { color, size: runs.length > 300 ? 5 : 8, opacity: 0.85 },
  }));
  const lacking = runs.length - row.runs;
  /** @type {Note[]} */
  const notes = lacking ? [{ what: label, reason: `${plural(lacking, "run")} without a value.`, missing: true }] : [];
  const caption = [
    row.tau === null ? "No score" : `τ = ${signed(row.tau)} (${intervalText(row)})`,
    plural(row.runs, "run"),
    row.divided_by && `γ is the ${quantile}-quantile of the positive training margins`,
  ];
  const subtitle = row.reads_test_labels ? "reads test labels" : undefined;
  return {
    caption: caption.filter(Boolean).join(", "),
    howToRead: "A point is a run. With a good predictor they rise, also within each colour.",
    formulas: entries(scene, row.measure ?? false),
    controls: fields.length ? [measure, by] : [measure],
    panels: [{ subtitle, x, y, traces, whyEmpty: row.reasons.tau }],
    panelHeight: 280,
    legend: by.value ? groups.map(({ key, label, color }) => ({ key, label, color, mark: "dot" })) : [],
    notes,
    table: () => ({
      columns: [
        "run_name",
        "run_id",
        ...hyperparameters,
        "quantity",
        "divided_by",
        "quantile",
        "value",
        "log10",
        "excess_risk",
      ],
      rows: runs.map((run, index) => [
        ...[run.name, run.id, ...hyperparameters.map((name) => run.hyperparameters[name])],
        ...[row.name, row.divided_by, quantile, cellOf(row.values[index], row.log10[index]), row.log10[index]],
        run.excess_risk,
      ]),
    }),
  };
}
