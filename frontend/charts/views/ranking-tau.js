/** Kendall's τ with its interval for every measure, as a figure for a paper. */

import { PALETTE } from "../../app/colors.js";
import { plural } from "../../app/format.js";
import { DASHES, NEUTRAL, symbolFor } from "../figure/look.js";
import { intervalText, isScaled, plainLabel, rowLabel, scoresTable } from "./ranking-rows.js";

/** @import {Chart, LegendEntry, Scene, Trace} from "../types.js" */
/** @import {Ranking, Row} from "./ranking-rows.js" */

/** @type {(Omit<LegendEntry, "mark"> & {shift: number, has: (row: Row) => boolean})[]} */
const KINDS = [
  { key: "plain", label: "Plain", color: PALETTE[0], shift: 0.18, has: (row) => !row.divided_by && !row.baseline },
  {
    key: "divided",
    label: "Divided by the margin",
    color: PALETTE[6],
    dash: DASHES[1],
    shift: -0.18,
    has: (row) => Boolean(row.divided_by),
  },
  { key: "baseline", label: "Baseline", color: NEUTRAL, dash: DASHES[3], shift: 0.18, has: (row) => row.baseline },
];

/**
 * @param {Scene} scene
 * @param {Ranking} ranking
 * @returns {Chart}
 */
export function tauChart(scene, ranking) {
  const rows = ranking.rows.filter(({ tau }) => tau !== null);
  // A measure's two forms share a line, and a third has its own.
  const standsAlone = (/** @type {Row} */ row) => row.measure === null || isScaled(row);
  const lines = [...Map.groupBy(rows, (row) => (standsAlone(row) ? row.name : row.measure)).values()].reverse();
  const lineOf = (/** @type {Row} */ row) => lines.findIndex((line) => line.includes(row));
  const kinds = KINDS.filter(({ has }) => rows.some(has));
  /** @type {Trace[]} */
  const traces = kinds.map(({ key, label, color, dash, shift, has }) => {
    const own = rows.filter(has);
    const reach = (/** @type {"tau_low" | "tau_high"} */ end, /** @type {number} */ sign) =>
      own.map((row) => sign * (Number(row[end]) - Number(row.tau)));
    return {
      x: own.map(({ tau }) => tau),
      y: own.map((row) => lineOf(row) + (lines[lineOf(row)].length > 1 ? shift : 0)),
      text: own.map((row) => `${rowLabel(scene, row)}: ${intervalText(row)}, ${plural(row.runs, "run")}`),
      error_x: { array: reach("tau_high", 1), arrayminus: reach("tau_low", -1), color, thickness: 1.3, width: 0 },
      name: label,
      about: [],
      reads: "x",
      legendgroup: key,
      mode: "markers",
      marker: { color, size: 7, symbol: symbolFor(dash) },
    };
  });
  const labels = lines.map(([row]) => {
    const name = standsAlone(row) ? rowLabel(scene, row) : plainLabel(scene, row);
    // In a figure the runs are not counted beside it.
    const runs = Math.min(...lines[lineOf(row)].map(({ runs }) => runs));
    const remarks = [row.reads_test_labels && "test labels", runs < ranking.runs.length && plural(runs, "run")];
    return remarks.some(Boolean) ? `${name} (${remarks.filter(Boolean).join(", ")})` : name;
  });
  const linear = { scale: /** @type {const} */ ("linear"), unit: 0 };
  const ticks = { positions: [...lines.keys()], labels };
  return {
    caption: rows.length ? `${plural(ranking.runs.length, "run")}, with 95% bootstrap intervals` : undefined,
    howToRead: "An interval that crosses zero does not tell a measure from chance.",
    formulas: [],
    panels: [
      {
        x: { ...linear, key: "tau", title: "Kendall’s τ against the excess risk", range: [-1.03, 1.03] },
        y: { ...linear, key: "rows", title: "", fixed: true, ticks, range: [-0.6, Math.max(lines.length, 1) - 0.4] },
        traces,
        rules: [{ axis: "x", at: 0 }],
        whyEmpty: ranking.reason ?? "No measure has a score.",
      },
    ],
    panelHeight: Math.max(90, 20 * lines.length),
    legend: kinds.map(({ key, label, color, dash }) => ({ key, label, color, dash, mark: "dot" })),
    notes: [],
    table: () => scoresTable(ranking, rows),
  };
}
