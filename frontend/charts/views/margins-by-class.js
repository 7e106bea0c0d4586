/** One run's margin distributions, with a row for each class. */

import { cellAt } from "../figure/axes.js";
import { labelOf, seriesOf } from "../series/scene.js";
import * as shared from "./distributions.js";
import { epochCaption } from "./epochs.js";
import { MOST_RIDGES, rowsPanel, setsOf } from "./ridges.js";

/** @import {Chart, Run, Scene, Schemas} from "../types.js" */

const MOST_ROWS = 100;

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
