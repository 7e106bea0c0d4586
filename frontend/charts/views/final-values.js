/** Each run's last value of some numbers, against a field of its spec or config, or against an error. */

import { formatValue } from "../../app/format.js";
import { axisFor, cellOf, positions, toNumbers } from "../figure/axes.js";
import { NEUTRAL, symbolFor } from "../figure/look.js";
import { formatEpoch } from "../page/slider.js";
import { fewerSeedsNotes, mixedEpochsNotes } from "../series/group-notes.js";
import { SEED_FIELDS, fieldName, fieldOf, isIncidental, signature, variesInGroups } from "../series/labels.js";
import { GROUP_PARTS, groupCells, ownerColumns, runCells } from "../series/rows.js";
import { UNCHANGED, labelOf, orderedValues } from "../series/scene.js";
import { identity, keyEntry } from "../series/traces.js";
import { quantityAxis } from "./quantities.js";

/** @import {Axis, Chart, Run, Scene, Schemas, Trace} from "../types.js" */
/** @typedef {Schemas["FinalPanel"]} Finals */
/**
 * @typedef {object} FieldAxis
 * @property {Axis} x
 * @property {(run: Run) => number | null} place
 * @property {Finals} [finals] Where it shows a result, and no field.
 */

/** What can take a field's place on the x axis. */
export const RESULTS = ["test_error", "excess_risk", "train_error"];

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
 * @returns {FieldAxis}
 */
function resultAxis(scene, finals) {
  const columns = finals.runs.map((own) => ({ ...asColumn([own]), basis: own.basis }));
  // Errors that differ by a point or two would crowd the far end of an axis from zero.
  const x = { ...quantityAxis(scene, finals, columns, "linear").y, key: `against:${finals.name}`, fromZero: false };
  const at = new Map(finals.runs.map(({ run }, index) => [run, positions(x, columns[index])[0]]));
  return { x, place: ({ id }) => at.get(id) ?? null, finals };
}

/**
 * A group's mean on one axis, and its bar from the lowest to the highest.
 * @param {Axis} axis
 * @param {Finals} finals
 * @param {Scene["series"][number]} series
 */
function spread(axis, { groups }, { group, color }) {
  const range = groups.find((one) => one.group === group);
  if (!range) return null;
  const [mean, low, high] = positions(axis, asColumn([range.mean, range.low, range.high]));
  const [up, down] = [(high ?? 0) - (mean ?? 0), (mean ?? 0) - (low ?? mean ?? 0)];
  const bar = { type: "data", array: [up], arrayminus: [down], color, thickness: 1.3, width: 3 };
  return { mean, bar, count: range.count };
}

/**
 * @param {Scene} scene
 * @param {Finals} finals
 * @param {FieldAxis} against
 * @param {Axis} y
 * @returns {(Trace & {first: Run})[]}
 */
function points(scene, finals, against, y) {
  return scene.series.flatMap((series) => {
    const [first] = series.runs;
    const finished = series.runs.every(({ status }) => status === "finished");
    const symbol = symbolFor(series.dash) + (finished ? "" : "-open");
    const style = {
      first,
      x: [against.place(first)],
      mode: "markers",
      marker: { color: series.color, size: 8, symbol },
    };
    if (series.runs.length === 1) {
      const own = /** @type {Schemas["FinalValue"]} */ (finals.runs.find(({ run }) => run === first.id));
      const details = own.epoch === null ? [] : [`Epoch ${formatEpoch(own.epoch)}, ${first.status}`];
      return { ...style, y: positions(y, asColumn([own])), ...identity(scene, series, first.id, details) };
    }
    const [across, up] = [against.finals && spread(against.x, against.finals, series), spread(y, finals, series)];
    if (!up) return [];
    return {
      ...style,
      ...(across && { x: [across.mean], error_x: across.bar }),
      y: [up.mean],
      error_y: up.bar,
      ...identity(scene, series, undefined, [`Runs: ${up.count}`]),
    };
  });
}

/**
 * Joins the points whose runs differ in nothing but this field, in the order of its values.
 * @param {Scene} scene
 * @param {(Trace & {first: Run})[]} drawn
 * @param {string} field
 * @returns {Trace[]}
 */
function links(scene, drawn, field) {
  const others = scene.fields.filter(
    (one) => one !== field && !isIncidental(one) && !(scene.grouped && SEED_FIELDS.includes(one)),
  );
  const values = orderedValues(scene.runs, field);
  const rank = (/** @type {{first: Run}} */ { first }) => values.indexOf(fieldOf(first, field));
  const placed = drawn.filter(({ x }) => x[0] !== null).sort((a, b) => rank(a) - rank(b));
  return [...Map.groupBy(placed, ({ first }) => signature(first, others)).values()]
    .filter((chain) => chain.length > 1 && new Set(chain.map(rank)).size === chain.length)
    .map((chain) => {
      // The unchanged run of an ablation starts every line.
      const [own = chain[0], ...rest] = chain.filter(({ legendgroup }) => legendgroup !== UNCHANGED);
      const alike = rest.every(({ legendgroup }) => legendgroup === own.legendgroup);
      const style = {
        line: { color: alike ? own.marker.color : NEUTRAL, width: 1 },
        opacity: 0.55,
        mode: "lines",
      };
      return {
        x: chain.map(({ x }) => x[0]),
        y: chain.map(({ y }) => y[0]),
        ...style,
        ...(alike && { legendgroup: own.legendgroup }),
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
 * @param {Finals} [result] the last values of `field`, where it is one of `RESULTS`
 * @returns {Omit<Chart, "formulas">}
 */
export function finalChart(scene, answer, { field, scale, settings }, result) {
  const against = result ? resultAxis(scene, result) : fieldAxis(scene, field);
  const { x, place } = against;
  const linked = result ? scene.fields.filter((one) => !variesInGroups(one)) : [field];
  const lacking = `The run has no ${field || "fields"}.`;
  /** @type {Chart["notes"]} */
  const notes = scene.runs.flatMap((run) =>
    place(run) === null ? { reason: lacking, who: labelOf(scene, run.id), missing: true } : [],
  );
  const panels = answer.panels.map((finals) => {
    const columns = finals.runs.map((own) => ({ ...asColumn([own]), basis: own.basis }));
    const { y, caveat } = quantityAxis(scene, finals, columns, scale);
    const drawn = points(scene, finals, against, y);
    for (const { run, value, reason, basis } of finals.runs) {
      const about = { what: y.title, who: labelOf(scene, run) };
      if (reason) notes.push({ ...about, reason, missing: basis === "unavailable" });
      if (y.scale !== "linear" && value !== null && value <= 0) {
        notes.push({ ...about, reason: "Values of zero or less have no place on a log axis.", missing: true });
      }
    }
    notes.push(...fewerSeedsNotes(scene, finals.groups, y.title), ...mixedEpochsNotes(scene, finals.runs));
    const traces = [
      ...linked.flatMap((one) => links(scene, drawn, one)),
      ...drawn.map((point) => ({ ...point, first: undefined })),
    ];
    return { subtitle: caveat, x, y, traces, whyEmpty: finals.runs.find(({ reason }) => reason)?.reason ?? lacking };
  });
  const unfinished = scene.runs.some(({ status }) => status !== "finished") ? [keyEntry("Not finished", "ring")] : [];
  const shown = answer.panels.map(({ name }) => name);
  const point = scene.grouped
    ? "A point is the mean over seeds, and its bar spans the lowest to the highest."
    : "A point is one run at its last snapshot.";
  return {
    howToRead: `${point} Lines join runs that differ only in ${result ? "one field, in the order of its values" : "the chosen field"}.`,
    panels,
    legend: [...scene.legend.map((entry) => ({ ...entry, mark: /** @type {const} */ ("dot") })), ...unfinished],
    notes,
    table: () => table(scene, result && !shown.includes(field) ? [...answer.panels, result] : answer.panels, settings),
  };
}
