/** The columns that say whose numbers a row of a chart's table holds. */

import { fieldOf } from "./labels.js";
import { labelOf } from "./scene.js";

/** @import {Cell, Run, Scene, Series} from "../types.js" */

/** @param {Scene} scene */
export function ownerColumns(scene) {
  return ["label", "run_name", "run_id", "statistic", "run_count", ...scene.fields];
}

/**
 * @param {Scene} scene
 * @param {string} id
 * @returns {Cell[]}
 */
export function runCells(scene, id) {
  const run = /** @type {Run} */ (scene.runs.find((one) => one.id === id));
  return [labelOf(scene, id), run.name, id, "run", 1, ...scene.fields.map((field) => fieldOf(run, field))];
}

/**
 * @param {Scene} scene
 * @param {Series} series
 * @param {keyof typeof STATISTICS} part
 * @param {number} count
 * @returns {Cell[]}
 */
export function groupCells(scene, { label, runs }, part, count) {
  const shared = (/** @type {string} */ field) =>
    runs.every((run) => fieldOf(run, field) === fieldOf(runs[0], field)) ? fieldOf(runs[0], field) : null;
  return [label, null, null, STATISTICS[part], count, ...scene.fields.map(shared)];
}

const STATISTICS = { mean: "mean", low: "min", high: "max" };

/** The parts of a group, as the API names them. */
export const GROUP_PARTS = /** @type {const} */ (["mean", "low", "high"]);
