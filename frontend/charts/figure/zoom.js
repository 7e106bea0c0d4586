/** Zoom is a URL parameter, `zoom=KEY~SCALE~UNIT~LOW~HIGH` for each axis, so links and exports keep it. */

import { log10At, positionOf } from "./axes.js";

/** @import {Axis, Range} from "../types.js" */

/** @param {string} entry */
const keyOf = (entry) => entry.split("~").slice(0, -4).join("~");

/** Plotly gives the range of a log axis as log10, which is the position on an exponent axis. */
const isLog = (/** @type {string} */ scale) => scale === "log" || scale === "exponent";

/**
 * The same numbers as were zoomed to, even if new data has changed the axis's unit since.
 * @param {string[]} zoom
 * @param {Axis} axis
 * @returns {Range | undefined} as Plotly takes it
 */
export function zoomedRange(zoom, axis) {
  const entry = zoom.find((one) => keyOf(one) === axis.key);
  if (!entry || axis.fixed) return undefined;
  const [scale, ...numbers] = entry.split("~").slice(-4);
  const [unit, ...ends] = numbers.map(Number);
  if (isLog(scale) !== isLog(axis.scale)) return undefined;
  const then = { scale: /** @type {Axis["scale"]} */ (scale), unit };
  const same = isLog(scale) || (scale === axis.scale && unit === axis.unit);
  const [low, high] = same ? ends : ends.map((end) => Math.sign(end) * positionOf(axis, log10At(then, end)));
  return Number.isFinite(high - low) && low < high ? [low, high] : undefined;
}

/**
 * @param {string[]} zoom
 * @param {Axis} axis
 * @param {Range | null} range null to fit the data again
 */
export function withZoom(zoom, axis, range) {
  const others = zoom.filter((one) => keyOf(one) !== axis.key);
  if (!range) return others;
  const ends = range.toSorted((a, b) => a - b).map((end) => Number(end.toPrecision(7)));
  return [...others, [axis.key, axis.scale, axis.unit, ...ends].join("~")];
}
