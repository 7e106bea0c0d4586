/** How the Norms view names and scales a measure, an error or a logged scalar. */

import { axisFor } from "../figure/axes.js";
import { entries } from "./catalog.js";

/** @import {Scene, Schemas} from "../types.js" */

const SHARES = ["train_error", "test_error", "excess_risk", "noise_flips_low_margin", "noise_flips_high_margin"];

/**
 * @param {Scene} scene
 * @param {{name: string, per_margin: boolean}} panel
 * @param {(Schemas["Numbers"] & {basis: string})[]} columns
 * @param {string} scale `auto`, `log` or `linear`
 */
export function quantityAxis(scene, { name, per_margin: perMargin }, columns, scale) {
  const [item] = entries(scene, name);
  const percent = SHARES.includes(name) && !perMargin;
  const values = columns.flatMap((column) => column.values);
  const positive =
    columns.some(({ log10 }) => log10.some((size) => size !== null)) && !values.some((value) => (value ?? 0) < 0);
  const logarithmic = scale === "auto" ? positive && !percent : scale === "log";
  const title = `${item?.label ?? name}${perMargin ? " / γ" : ""}`;
  const caveats = [
    columns.some(({ basis }) => basis === "heuristic") && "heuristic",
    item?.reads_test_labels && !SHARES.includes(name) && "reads test labels",
  ];
  const axis = { key: `${name}${perMargin ? "/gamma" : ""}`, title, percent, fromZero: percent };
  return { y: axisFor(axis, logarithmic, columns), caveat: caveats.filter(Boolean).join(", ") || undefined };
}
