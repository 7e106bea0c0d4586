/** Margin distributions in rows: as ridges, or as quartile bars where there are many. */

import { translucent } from "../../app/colors.js";
import { TEST_DASH } from "../figure/look.js";
import * as shared from "./distributions.js";

/** @import {Axis, Schemas, Trace} from "../types.js" */
/** @typedef {Schemas["Curve"]} Curve */
/** @typedef {{label: string, name: string, color: string, curves: (Curve | undefined)[]}} Row The second is dotted. */

export const MOST_RIDGES = 24;

/**
 * @param {Row} row
 * @param {number} base
 * @param {number} peak in rows
 * @returns {Trace[]}
 */
function ridge({ name, color, curves }, base, peak) {
  const tallest = Math.max(...curves.flatMap((curve) => curve?.y ?? []));
  return curves.flatMap((curve, index) => {
    if (!curve?.x.length) return [];
    const { x } = curve;
    const y = curve.y.map((height) => base + (peak * height) / tallest);
    const line = { color, width: 1.3, dash: index ? TEST_DASH : undefined };
    /** @type {Trace} */
    const top = { x, y, name, about: shared.curveDetails(curve), reads: "x", mode: "lines", line };
    if (index) return [top];
    const area = { x: [x[0], ...x, x[x.length - 1]], y: [base, ...y, base], mode: "lines", line: { width: 0 } };
    return [{ ...area, fill: "toself", fillcolor: translucent(color, 0.3) }, top];
  });
}

/**
 * @param {Row} row
 * @param {number} base
 * @returns {Trace[]}
 */
function quartileBar({ name, color, curves: [curve] }, base) {
  if (!curve?.quartiles.length) return [];
  const marker = { color, size: [0, 7, 0], opacity: 1, line: { width: 0 } };
  const style = { mode: "lines+markers", marker, line: { color, width: 1.5 } };
  return [{ x: curve.quartiles, y: [base, base, base], name, about: shared.curveDetails(curve), reads: "x", ...style }];
}

/**
 * Rows run from the top down.
 * @param {Row[]} rows
 * @param {string} title
 * @param {number} peak how many rows a ridge is tall
 */
export function rowsPanel(rows, title, peak) {
  const asRidges = rows.length <= MOST_RIDGES;
  const positions = rows.map((_, index) => rows.length - 1 - index);
  const ticks = { positions, labels: rows.map(({ label }) => label) };
  /** @type {Axis} */
  const y = { key: "rows", title, scale: "linear", unit: 0, fixed: true, ticks };
  y.range = asRidges ? [-0.15, Math.max(rows.length, 1) - 0.9 + peak] : [-0.8, rows.length - 0.2];
  const traces = rows.flatMap((row, index) =>
    asRidges ? ridge(row, positions[index], peak) : quartileBar(row, positions[index]),
  );
  return { y, traces, rules: shared.ZERO_LINE };
}

/** @param {("train" | "test")[]} splits */
export const setsOf = (splits) =>
  splits.length > 1 ? "training and test sets" : `${shared.SPLIT_NAMES[splits[0]].toLowerCase()} set`;
