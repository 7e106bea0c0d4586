/** Each run's last value of some numbers, against a field of its spec or config. */

import { formatValue } from "../../app/format.js";
import { axisFor, cellOf, positions, toNumbers } from "../figure/axes.js";
import { NEUTRAL, symbolFor } from "../figure/look.js";
import { formatEpoch } from "../page/slider.js";
import { fewerSeedsNotes, mixedEpochsNotes } from "../series/group-notes.js";
import { SEED_FIELDS, fieldName, fieldOf, isIncidental, signature } from "../series/labels.js";
import { GROUP_PARTS, groupCells, ownerColumns, runCells } from "../series/rows.js";
import { labelOf, orderedValues } from "../series/scene.js";
import { identity, keyEntry } from "../series/traces.js";
import { quantityAxis } from "./quantities.js";

/** @import {Axis, Chart, Run, Scene, Schemas, Trace} from "../types.js" */
/** @typedef {Schemas["FinalPanel"]} Finals */
/** @typedef {{x: Axis, place: (run: Run) => number | null}} FieldAxis */

/** @param {Schemas["Number"][]} numbers */
const asColumn = (numbers) => ({ values: numbers.map(({ value }) => value), log10: numbers.map(({ log10 }) => log10) });

/**
 * Numbers lie at their values, on a log axis if they are positive and far apart. Anything else is a category.
 * @param {Scene} scene
 * @param {string} field
 * @returns {FieldAxis}
 */
function fieldAxis({ runs }, field) {
  const values = orderedValues(runs, field).filter((value) => value !== null);
  const name = fieldName(field);
  const names = { key: `field:${field}`, title: name.charAt(0).toUpperCase() + name.slice(1) };
  if (values.every((value) => typeof value === "number")) {
    const [least, most] = [values[0], values[values.length - 1]];
    const x = axisFor(names, least > 0 && most >= 8 * least, [toNumbers(values)]);
    const at = positions(x, toNumbers(values));
    // Widths of 64, 128 and 256 are better read at their own ticks than between 50, 100 and 200.
    if (values.length && (values.length <= 3 || (values.length <= 7 && x.scale === "log"))) {
      x.ticks = { positions: /** @type {number[]} */ (at), labels: values.map(formatValue) };
    }
    return { x, place: (run) => at[values.findIndex((value) => value === fieldOf(run, field))] ?? null };
  }
  const ticks = { positions: [...values.keys()], labels: values.map(formatValue) };
  const place = (/** @type {Run} */ run) =>
    ticks.positions[values.findIndex((value) => value === fieldOf(run, field))] ?? null;
  return { x: { ...names, scale: "linear", unit: 0, fixed: true, ticks, range: [-0.5, values.length - 0.5] }, place };
}

/**
 * @param {Scene} scene
 * @param {Finals} finals
 * @param {FieldAxis["place"]} place
 * @param {Axis} y
 * @returns {(Trace & {first: Run})[]}
 */
function points(scene, { runs, groups }, place, y) {
  return scene.series.flatMap((series) => {
    const [first] = series.runs;
    const finished = series.runs.every(({ status }) => status === "finished");
    const symbol = symbolFor(series.dash) + (finished ? "" : "-open");
    const style = { first, x: [place(first)], mode: "markers", marker: { color: series.color, size: 8, symbol } };
    if (series.runs.length === 1) {
      const own = /** @type {Schemas["FinalValue"]} */ (runs.find(({ run }) => run === first.id));
      const details = own.epoch === null ? [] : [`Epoch ${formatEpoch(own.epoch)}, ${first.status}`];
      return { ...style, y: positions(y, asColumn([own])), ...identity(scene, series, first.id, details) };
    }
    const range = groups.find(({ group }) => group === series.group);
    if (!range) return [];
    const [mean, low, high] = positions(y, asColumn([range.mean, range.low, range.high]));
    const [up, down] = [(high ?? 0) - (mean ?? 0), (mean ?? 0) - (low ?? mean ?? 0)];
    const bar = { type: "data", array: [up], arrayminus: [down], color: series.color, thickness: 1.3, width: 3 };
    return { ...style, y: [mean], error_y: bar, ...identity(scene, series, undefined, [`Runs: ${range.count}`]) };
  });
}

/**
 * Joins the points whose runs differ in nothing but this field.
 * @param {Scene} scene
 * @param {(Trace & {first: Run})[]} drawn
 * @param {string} field
 * @returns {Trace[]}
 */
function links(scene, drawn, field) {
  const others = scene.fields.filter(
    (one) => one !== field && !isIncidental(one) && !(scene.grouped && SEED_FIELDS.includes(one)),
  );
  const placed = drawn.filter(({ x }) => x[0] !== null).sort((a, b) => Number(a.x[0]) - Number(b.x[0]));
  return [...Map.groupBy(placed, ({ first }) => signature(first, others)).values()]
    .filter((chain) => chain.length > 1 && new Set(chain.map(({ x }) => x[0])).size === chain.length)
    .map((chain) => {
      const alike = chain.every(({ legendgroup }) => legendgroup === chain[0].legendgroup);
      const style = {
        line: { color: alike ? chain[0].marker.color : NEUTRAL, width: 1 },
        opacity: 0.55,
        mode: "lines",
      };
      return {
        x: chain.map(({ x }) => x[0]),
        y: chain.map(({ y }) => y[0]),
        ...style,
        ...(alike && { legendgroup: chain[0].legendgroup }),
      };
    });
}

/**
 * @param {Scene} scene
 * @param {Finals[]} all
 * @param {Record<string, number>} settings constant columns
 */
function table(scene, all, settings) {
  const rows = all.flatMap(({ name: base, per_margin: perMargin, runs, groups }) => {
    const about = [perMargin ? `${base}/gamma` : base, ...Object.values(settings)];
    const ofRuns = runs.map(({ run, epoch, value, log10, basis, reason }) => [
      ...runCells(scene, run),
      ...about,
      epoch,
      cellOf(value, log10),
      log10,
      basis,
      reason,
    ]);
    const ofGroups = groups
      .filter(({ group }) => scene.series[group].runs.length > 1)
      .flatMap((range) =>
        GROUP_PARTS.map((part) => {
          const { value, log10 } = range[part];
          return [
            ...groupCells(scene, scene.series[range.group], part, range.count),
            ...about,
            null,
            cellOf(value, log10),
            log10,
            null,
            null,
          ];
        }),
      );
    return [...ofRuns, ...ofGroups];
  });
  return {
    columns: [
      ...ownerColumns(scene),
      "quantity",
      ...Object.keys(settings),
      "epoch",
      "value",
      "log10",
      "basis",
      "reason",
    ],
    rows,
  };
}

/**
 * @param {Scene} scene
 * @param {Schemas["FinalValues"]} answer
 * @param {{field: string, scale: string, settings: Record<string, number>}} options
 * @returns {Omit<Chart, "formulas">}
 */
export function finalChart(scene, answer, { field, scale, settings }) {
  const { x, place } = fieldAxis(scene, field);
  const lacking = `The run has no ${field || "fields"}.`;
  /** @type {Chart["notes"]} */
  const notes = scene.runs.flatMap((run) =>
    place(run) === null ? { reason: lacking, who: labelOf(scene, run.id), missing: true } : [],
  );
  const panels = answer.panels.map((finals) => {
    const columns = finals.runs.map((own) => ({ ...asColumn([own]), basis: own.basis }));
    const { y, caveat } = quantityAxis(scene, finals, columns, scale);
    const drawn = points(scene, finals, place, y);
    for (const { run, value, reason, basis } of finals.runs) {
      const about = { what: y.title, who: labelOf(scene, run) };
      if (reason) notes.push({ ...about, reason, missing: basis === "unavailable" });
      if (y.scale !== "linear" && value !== null && value <= 0) {
        notes.push({ ...about, reason: "Values of zero or less have no place on a log axis.", missing: true });
      }
    }
    notes.push(...fewerSeedsNotes(scene, finals.groups, y.title), ...mixedEpochsNotes(scene, finals.runs));
    const traces = [...links(scene, drawn, field), ...drawn.map((point) => ({ ...point, first: undefined }))];
    return { subtitle: caveat, x, y, traces, whyEmpty: finals.runs.find(({ reason }) => reason)?.reason ?? lacking };
  });
  const unfinished = scene.runs.some(({ status }) => status !== "finished") ? [keyEntry("Not finished", "ring")] : [];
  const point = scene.grouped
    ? "A point is the mean over seeds, and its bar spans the lowest to the highest."
    : "A point is one run at its last snapshot.";
  return {
    howToRead: `${point} Lines join runs that differ only in the chosen field.`,
    panels,
    legend: [...scene.legend.map((entry) => ({ ...entry, mark: /** @type {const} */ ("dot") })), ...unfinished],
    notes,
    table: () => table(scene, answer.panels, settings),
  };
}
