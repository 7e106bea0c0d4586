/** One run's margin distributions, with a row for each snapshot. */

import { scaleColor } from "../../app/colors.js";
import { TEST_DASH } from "../figure/look.js";
import { formatEpoch } from "../page/slider.js";
import { labelOf } from "../series/scene.js";
import { keyEntry } from "../series/traces.js";
import * as shared from "./distributions.js";
import { MOST_RIDGES, rowsPanel, setsOf } from "./ridges.js";

/** @import {Chart, Run, Scene, Schemas} from "../types.js" */

/** @param {("train" | "test")[]} splits */
function splitLegend(splits) {
  return splits.length > 1 ? [keyEntry("Training set", "band"), keyEntry("Test set", "line", { dash: TEST_DASH })] : [];
}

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
