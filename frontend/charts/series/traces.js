/** The traces that all views draw a run or a group with. */

import { translucent } from "../../app/colors.js";
import { NEUTRAL } from "../figure/look.js";
import { labelOf } from "./scene.js";

/** @import {LegendEntry, Scene, Series, Trace} from "../types.js" */
/** @typedef {(number | null)[]} Points */

/**
 * A series in its legend entry and hover label. With `id`, one run of it.
 * @param {Scene} scene
 * @param {Series} series
 * @param {string} [id]
 * @param {string[]} [details]
 */
export function identity(scene, series, id, details = []) {
  const run = series.runs.find((one) => one.id === id);
  const name = run ? labelOf(scene, run.id) : series.label;
  const about = run ? [`#${run.number} ${run.name}`] : ["Mean over seeds"];
  return { name, legendgroup: series.legendKey, about: [...about, ...details], meta: { run: id ?? null } };
}

/**
 * Lines thin out as they get more, so that a crowd stays legible.
 * @param {Scene} scene
 * @param {Series} series
 */
export function lineStyle(scene, { color, dash }) {
  const count = scene.series.length;
  return { color, dash, width: count > 20 ? 1.1 : count > 8 ? 1.5 : 2 };
}

/**
 * A line, with a dot for each point that has no neighbour and so would not show.
 * @param {Trace} trace
 * @returns {Trace}
 */
export function lineTrace(trace) {
  const drawn = (/** @type {number} */ at) => (trace.x[at] ?? null) !== null && (trace.y[at] ?? null) !== null;
  const alone = (/** @type {unknown} */ _, /** @type {number} */ at) => drawn(at) && !drawn(at - 1) && !drawn(at + 1);
  if (!trace.y.some(alone)) return { mode: "lines", ...trace };
  const size = trace.y.map((value, at) => (alone(value, at) ? 6 : 0));
  return { mode: "lines+markers", marker: { color: trace.line.color, size, opacity: 1, line: { width: 0 } }, ...trace };
}

/**
 * The area between two lines, as one outline for each stretch that has both.
 * @param {Series} series
 * @param {Points} x
 * @param {Points} low
 * @param {Points} high
 * @returns {Trace}
 */
export function bandTrace({ color, legendKey }, x, low, high) {
  /** @type {number[][]} */
  const stretches = [[]];
  x.forEach((value, at) => {
    if (value !== null && low[at] !== null && high[at] !== null) stretches[stretches.length - 1].push(at);
    else stretches.push([]);
  });
  const outline = (/** @type {Points} */ out, /** @type {Points} */ back) =>
    stretches.flatMap((all) => [...all.map((at) => out[at]), ...all.toReversed().map((at) => back[at]), null]);
  const style = { mode: "lines", fill: "toself", fillcolor: translucent(color, 0.18), line: { width: 0 } };
  return { x: outline(x, x), y: outline(low, high), legendgroup: legendKey, ...style };
}

/**
 * A legend entry that explains a mark, whatever its colour.
 * @param {string} label
 * @param {LegendEntry["mark"]} mark
 * @param {Partial<LegendEntry>} [more]
 * @returns {LegendEntry}
 */
export function keyEntry(label, mark, more) {
  return { label, mark, color: NEUTRAL, ...more };
}

/** @param {Scene} scene */
export function bandSentence(scene) {
  return scene.grouped ? " A line is the mean over seeds, and its band spans the lowest to the highest." : "";
}
