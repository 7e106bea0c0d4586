/** One run's margin distributions in rows: by epoch, or by class. */

import { scaleColor, translucent } from "../../app/colors.js";
import { cellAt } from "../figure/axes.js";
import { TEST_DASH } from "../figure/look.js";
import { formatEpoch } from "../page/slider.js";
import { labelOf, seriesOf } from "../series/scene.js";
import { keyEntry } from "../series/traces.js";
import * as shared from "./distributions.js";
import { epochCaption } from "./epochs.js";

/** @import {Axis, Chart, Run, Scene, Schemas, Trace} from "../types.js" */
/** @typedef {Schemas["Curve"]} Curve */
/** @typedef {{label: string, name: string, color: string, curves: (Curve | undefined)[]}} Row The second is dotted. */

const MOST_RIDGES = 24;
const MOST_ROWS = 100;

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
function rowsPanel(rows, title, peak) {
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
function splitLegend(splits) {
  return splits.length > 1 ? [keyEntry("Training set", "band"), keyEntry("Test set", "line", { dash: TEST_DASH })] : [];
}

/** @param {("train" | "test")[]} splits */
const setsOf = (splits) =>
  splits.length > 1 ? "training and test sets" : `${shared.SPLIT_NAMES[splits[0]].toLowerCase()} set`;

/**
 * @param {Scene} scene
 * @param {Run} run
 * @param {Schemas["MarginOverlay"][]} overlays of that run alone, with all epochs
 * @param {("train" | "test")[]} splits
 * @returns {Chart}
 */
export function epochRidges(scene, run, overlays, splits) {
  const [{ epochs: snapshots, space, runs }] = overlays;
  // Few snapshots have input margins, and thinning could pass over those.
  const has = (/** @type {number} */ at) => runs.some(({ curves }) => curves.some((c) => c.epoch === at && !c.reason));
  const all = space === "input" ? snapshots.filter(has) : snapshots;
  const count = Math.min(all.length, MOST_RIDGES);
  const epochs = Array.from(
    { length: count },
    (_, row) => all[Math.round((row * (all.length - 1)) / Math.max(count - 1, 1))],
  );
  const panels = overlays.map((overlay) => {
    const rows = epochs.map((epoch, row) => ({
      label: formatEpoch(epoch),
      name: `Epoch ${formatEpoch(epoch)}`,
      color: scaleColor(0.92 - (0.72 * row) / Math.max(count - 1, 1)),
      curves: overlay.runs.map(({ curves }) => curves.find((curve) => curve.epoch === epoch)),
    }));
    const [{ reason, curves }] = overlay.runs;
    const title = shared.marginsTitle(scene, overlay);
    return {
      title,
      x: shared.marginAxis(overlay),
      ...rowsPanel(rows, "Epoch", 2),
      whyEmpty: reason ?? curves.at(-1)?.reason ?? undefined,
    };
  });
  const curves = overlays.flatMap((overlay) =>
    overlay.runs.flatMap((own) => own.curves.map((curve) => ({ overlay, own, curve }))),
  );
  const notes = curves.flatMap(({ curve }) => {
    const who = `epoch ${formatEpoch(curve.epoch)}`;
    return curve.reason ? { reason: curve.reason, who, missing: true } : shared.undefinedNotes(curve, who);
  });
  const rows = () =>
    curves.flatMap(({ overlay, own, curve }) =>
      shared
        .curveCells("density", shared.marginAxis(overlay), curve.x, curve.y)
        .map((point) => [run.name, run.id, overlay.normalizer, own.split, curve.epoch, ...point]),
    );
  return {
    caption: `${labelOf(scene, run.id)} · ${setsOf(splits)}, ${count < snapshots.length ? `${count} of ` : ""}${snapshots.length} snapshots`,
    howToRead:
      "Training runs from the top down, one snapshot a row, with each row scaled to the same height. Mass left of the zero line is error.",
    formulas: shared.marginFormulas(scene, overlays),
    panels,
    panelHeight: Math.max(240, 20 * count),
    legend: splitLegend(splits),
    notes: [...notes, ...shared.outsideNotes(curves.map(({ curve }) => curve))],
    table: () => ({
      columns: ["run_name", "run_id", "normalizer", "split", "epoch", ...shared.curveColumns("density", space)],
      rows: rows(),
    }),
  };
}

/**
 * @param {Run} run
 * @param {Schemas["MarginSubsets"][]} answers
 */
function classTable(run, answers) {
  const rows = answers.flatMap((answer) => {
    const axis = shared.marginAxis(answer);
    return answer.subsets.flatMap(({ name, label, curve }) => {
      const quartiles = curve.reason ? [null, null, null] : curve.quartiles.map((position) => cellAt(axis, position));
      const owner = [
        run.name,
        run.id,
        answer.normalizer,
        answer.split,
        curve.epoch,
        name,
        label,
        curve.count,
        curve.error,
      ];
      const points = curve.x.length ? shared.curveCells("density", axis, curve.x, curve.y) : [[null, null]];
      return points.map((point) => [...owner, ...quartiles, ...point]);
    });
  });
  const statistics = ["count", "error", "lower_quartile", "median", "upper_quartile"];
  return {
    columns: [
      "run_name",
      "run_id",
      "normalizer",
      "split",
      "epoch",
      "class",
      "label",
      ...statistics,
      ...shared.curveColumns("density", answers[0].space),
    ],
    rows,
  };
}

/**
 * The answer on an axis that also holds its normalizer's other split. Side by side, 10⁻⁶ and 10⁻⁷ look alike.
 * Signed-log axes stay as they are: their ticks name true values.
 * @param {Schemas["MarginSubsets"]} answer
 * @param {Schemas["MarginSubsets"][]} answers
 * @returns {Schemas["MarginSubsets"]}
 */
export function onSharedAxis(answer, answers) {
  const axes = answers.flatMap((one) => (one.normalizer === answer.normalizer && one.subsets.length ? one.axis : []));
  if (!answer.subsets.length || axes.some(({ scale }) => scale !== "linear")) return answer;
  const unit = Math.max(...axes.map((axis) => axis.log10_unit));
  const moved = (/** @type {number[]} */ positions, from = answer.axis) =>
    positions.map((position) => position * 10 ** (from.log10_unit - unit));
  const ends = axes.flatMap((axis) => moved(axis.range, axis));
  return {
    ...answer,
    axis: { scale: "linear", log10_unit: unit, range: [Math.min(...ends), Math.max(...ends)] },
    // Rows are scaled to one height, so heights need no change.
    subsets: answer.subsets.map(({ curve, ...subset }) => ({
      ...subset,
      curve: { ...curve, x: moved(curve.x), quartiles: moved(curve.quartiles) },
    })),
  };
}

/**
 * @param {Scene} scene
 * @param {Run} run
 * @param {Schemas["MarginSubsets"][]} answers one for each normalizer and split
 * @param {("train" | "test")[]} splits
 * @returns {Chart}
 */
export function classRidges(scene, run, answers, splits) {
  const { color } = seriesOf(scene, run.id);
  const classes = Math.max(...answers.map(({ subsets }) => subsets.length));
  const asRidges = classes <= MOST_RIDGES;
  const panels = answers.map((own) => {
    const answer = onSharedAxis(own, answers);
    const ordered = asRidges
      ? answer.subsets
      : answer.subsets.toSorted((a, b) => (a.curve.quartiles[1] ?? 0) - (b.curve.quartiles[1] ?? 0));
    const rows = ordered
      .slice(0, MOST_ROWS)
      .map(({ name, curve }) => ({ label: name, name: `Class ${name}`, color, curves: [curve] }));
    return {
      title: shared.marginsTitle(scene, answer),
      subtitle: splits.length > 1 ? `${shared.SPLIT_NAMES[answer.split]} set` : undefined,
      x: shared.marginAxis(answer),
      ...rowsPanel(rows, "Class", 1.15),
      whyEmpty: answer.reason ?? undefined,
    };
  });
  const cut = `Of ${classes} classes, the ${MOST_ROWS} with the lowest median are drawn. The CSV has all.`;
  return {
    caption: `${labelOf(scene, run.id)} · ${setsOf(splits)}, ${epochCaption(answers.map(({ epoch }) => epoch))}`,
    howToRead: asRidges
      ? "A row holds the examples with one label, scaled to the same height. Classes further left are harder, and mass left of the zero line is error."
      : "A row spans the middle half of one label's margins, with a dot at the median. The hardest classes come first.",
    formulas: shared.marginFormulas(scene, answers),
    panels,
    panelHeight: Math.max(240, asRidges ? Math.min(38 * classes, 520) : 14 * Math.min(classes, MOST_ROWS)),
    legend: [],
    notes: [
      ...answers.flatMap(({ reason }) => (reason ? { reason, missing: true } : [])),
      ...answers.flatMap(({ subsets }) =>
        subsets.flatMap(({ name, curve }) => shared.undefinedNotes(curve, `class ${name}`)),
      ),
      ...(classes > MOST_ROWS ? [{ reason: cut, missing: true }] : []),
    ],
    table: () => classTable(run, answers),
  };
}
