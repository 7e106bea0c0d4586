/** Numbers of many runs along an x axis, as the Norms, Bounds and Layers views draw them. */

import { axisFor, cellOf, positions, toNumbers } from "../figure/axes.js";
import { fewerSeedsNotes } from "../series/group-notes.js";
import { GROUP_PARTS, groupCells, ownerColumns, runCells } from "../series/rows.js";
import { labelOf } from "../series/scene.js";
import { bandTrace, identity, lineStyle, lineTrace } from "../series/traces.js";

/** @import {Axis, Note, Scene, Schemas, Table, Trace} from "../types.js" */
/** @typedef {Schemas["Panel"]} Lines */

/**
 * @param {Lines[]} all
 * @returns {Schemas["Numbers"][]}
 */
export const columnsOf = (all) => all.flatMap(({ runs }) => runs);

/**
 * @param {Lines[]} all
 * @param {{key: string, title: string}} names
 * @param {boolean} logarithmic
 */
export function xAxisFor(all, names, logarithmic) {
  return axisFor(
    names,
    logarithmic,
    all.flatMap(({ runs }) => runs.map(({ x }) => toNumbers(x))),
  );
}

/**
 * @param {Lines[]} all
 * @param {boolean} logarithmic
 */
export const epochAxis = (all, logarithmic) => xAxisFor(all, { key: "epoch", title: "Epoch" }, logarithmic);

/**
 * A line for each run, or a mean and a band for each group. A group without any point falls back to its runs.
 * @param {Scene} scene
 * @param {Lines} lines
 * @param {{x: Axis, y: Axis}} axes
 * @param {{dash?: string, details?: (line?: Schemas["Line"]) => string[]}} [options]
 * @returns {Trace[]}
 */
export function lineTraces(scene, { runs, groups }, axes, { dash, details = () => [] } = {}) {
  return scene.series.flatMap((series) => {
    const line = { ...lineStyle(scene, series), ...(dash && { dash }) };
    const band = series.runs.length > 1 ? groups.find(({ group }) => group === series.group) : undefined;
    if (band?.x.length) {
      const x = positions(axes.x, toNumbers(band.x));
      const [mean, low, high] = GROUP_PARTS.map((part) => positions(axes.y, band[part]));
      const text = band.count.map((count) => `Runs: ${count}`);
      const middle = lineTrace({ x, y: mean, text, line, ...identity(scene, series, undefined, details()) });
      return [bandTrace(series, x, low, high), middle];
    }
    return runs
      .filter(({ run, x }) => x.length && series.runs.some(({ id }) => id === run))
      .map((own) => {
        const points = { x: positions(axes.x, toNumbers(own.x)), y: positions(axes.y, own) };
        return lineTrace({ ...points, line, ...identity(scene, series, own.run, details(own)) });
      });
  });
}

/**
 * A mark on one point of a run's line.
 * @param {Scene} scene
 * @param {Schemas["Line"]} line
 * @param {number} index
 * @param {{x: Axis, y: Axis}} axes
 * @param {string} meaning
 * @returns {Trace[]}
 */
export function ringOn(scene, line, index, axes, meaning) {
  const series = scene.series.find(({ runs }) => runs.some(({ id }) => id === line.run));
  if (!series || index < 0 || index >= line.x.length) return [];
  const point = { x: positions(axes.x, toNumbers([line.x[index]])), y: [positions(axes.y, line)[index]] };
  const size = scene.runs.length > 8 ? 6 : 8;
  const marker = { symbol: "circle-open", size, color: series.color, line: { width: size / 5 } };
  return [{ ...point, mode: "markers", marker, ...identity(scene, series, line.run, [meaning]) }];
}

/**
 * The API's reasons, and what the axes cannot hold.
 * @param {Scene} scene
 * @param {Lines} lines
 * @param {string} what
 * @param {{x: Axis, y: Axis}} axes
 * @returns {Note[]}
 */
export function lineNotes(scene, { runs, groups }, what, axes) {
  const ofRuns = runs.flatMap(({ run, x, values, log10, reason }) => {
    const who = scene.runs.length > 1 ? labelOf(scene, run) : undefined;
    const ofAll = runs.every((other) => other.reason === reason);
    const missing = values.every((value, at) => value === null && log10[at] === null);
    const offAxis = axes.y.scale !== "linear" && values.some((value) => value !== null && value <= 0);
    return [
      ...(reason ? [{ reason, what, who: ofAll ? undefined : who, missing }] : []),
      ...(offAxis ? [{ reason: "Values of zero or less have no place on a log axis.", what, who }] : []),
      ...(axes.x.scale !== "linear" && x.includes(0) ? [{ reason: "Epoch 0 has no place on a log axis." }] : []),
    ];
  });
  return [...ofRuns, ...fewerSeedsNotes(scene, groups, what)];
}

/** @param {Lines} lines */
export const whyEmpty = ({ runs }) => runs.find(({ reason }) => reason)?.reason ?? undefined;

/**
 * @param {Scene} scene
 * @param {Lines[]} all
 * @param {string} xName
 * @param {Record<string, number | null>} [settings] constant columns
 * @returns {Table}
 */
export function linesTable(scene, all, xName, settings = {}) {
  const rows = all.flatMap(({ name: base, per_margin: perMargin, runs, groups }) => {
    const about = [perMargin ? `${base}/gamma` : base, ...Object.values(settings)];
    const ofRuns = runs.flatMap(({ run, x, values, log10, basis }) => {
      const owner = runCells(scene, run);
      return x.map((at, index) => {
        const value = cellOf(values[index], log10[index]);
        return [...owner, ...about, at, value, log10[index], value === null ? "unavailable" : basis];
      });
    });
    const ofGroups = groups
      .filter(({ group }) => scene.series[group].runs.length > 1)
      .flatMap((band) =>
        GROUP_PARTS.flatMap((part) =>
          band.x.map((at, index) => {
            const { values, log10 } = band[part];
            const owner = groupCells(scene, scene.series[band.group], part, band.count[index]);
            return [...owner, ...about, at, cellOf(values[index], log10[index]), log10[index], null];
          }),
        ),
      );
    return [...ofRuns, ...ofGroups];
  });
  return {
    columns: [...ownerColumns(scene), "quantity", ...Object.keys(settings), xName, "value", "log10", "basis"],
    rows,
  };
}
