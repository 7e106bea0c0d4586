/** The margin distributions of all selected runs at one epoch, with a panel for each normalizer. */

import { translucent } from "../../app/colors.js";
import { TEST_DASH } from "../figure/look.js";
import { formatEpoch } from "../page/slider.js";
import { fewerSeedsNotes, mixedEpochsNotes } from "../series/group-notes.js";
import { GROUP_PARTS, groupCells, ownerColumns, runCells } from "../series/rows.js";
import { labelOf } from "../series/scene.js";
import { bandSentence, bandTrace, identity, keyEntry, lineStyle } from "../series/traces.js";
import * as shared from "./distributions.js";
import { epochCaption, indexAt } from "./epochs.js";

/** @import {Chart, Note, Range, Scene, Schemas, Series, Trace} from "../types.js" */
/** @typedef {Schemas["MarginOverlay"]} Overlay */

const MOST_TINTED = 4;

const HOW_TO_READ = {
  density: "Mass further right means more confident correct predictions, and mass left of the zero line is error.",
  histogram: "Mass further right means more confident correct predictions, and mass left of the zero line is error.",
  cdf: "The height is the share of examples with at most that margin, so a curve crosses the zero line at the error.",
};

/**
 * Each run's and each group's curve at an epoch.
 * @param {Overlay} overlay
 * @param {number | null} epoch
 */
function frameAt(overlay, epoch) {
  /** @type {<C extends {epoch: number}>(curves: C[]) => C | undefined} */
  const at = (curves) =>
    curves[
      indexAt(
        curves.map((curve) => curve.epoch),
        epoch,
      )
    ];
  const runs = overlay.runs.map(({ run, split, curves, reason }) => {
    const curve = at(curves);
    const early = `It has no snapshot by epoch ${formatEpoch(epoch ?? 0)}.`;
    const why = curve ? curve.reason : (reason ?? early);
    return { run, split, reached: curve?.epoch, curve: why ? undefined : curve, reason: why };
  });
  const groups = overlay.groups.map(({ group, split, curves }) => ({ group, split, band: at(curves) }));
  const curves = runs.flatMap(({ curve }) => curve ?? []);
  return { overlay, runs, groups, curves };
}

/** @typedef {ReturnType<typeof frameAt>} Frame */

/**
 * @param {Scene} scene
 * @param {Frame} frame
 * @param {Series} series
 * @param {"train" | "test"} split
 * @param {boolean} bothSplits
 * @returns {Trace[]}
 */
function seriesTraces(scene, { overlay: { kind }, runs, groups }, series, split, bothSplits) {
  const line = { ...lineStyle(scene, series), ...(bothSplits && split === "test" && { dash: TEST_DASH }) };
  const which = bothSplits ? [`${shared.SPLIT_NAMES[split]} set`] : [];
  const own = runs.filter((one) => one.split === split && series.runs.some(({ id }) => id === one.run));
  const band = groups.find((one) => one.group === series.group && one.split === split)?.band;
  if (series.runs.length > 1 && band && own.some(({ curve }) => curve)) {
    const [mean, low, high] = GROUP_PARTS.map((part) => shared.outline(kind, band.x, band[part]));
    const about = identity(scene, series, undefined, [
      ...which,
      `Epoch ${formatEpoch(band.epoch)}, ${band.count} runs`,
    ]);
    return [bandTrace(series, low.x, low.y, high.y), { ...mean, ...about, mode: "lines", line }];
  }
  // A tint gives a few distributions body, and would turn many into mud.
  const filled = kind !== "cdf" && scene.series.length <= MOST_TINTED && !scene.grouped && line.dash !== TEST_DASH;
  const tint = { fill: "tozeroy", fillcolor: translucent(series.color, 0.1) };
  return own.flatMap(({ run, curve }) => {
    if (!curve) return [];
    const about = identity(scene, series, run, [...which, ...shared.curveDetails(curve)]);
    return { ...shared.outline(kind, curve.x, curve.y), ...about, mode: "lines", line, ...(filled && tint) };
  });
}

/**
 * @param {Frame} frame
 * @returns {Range | undefined}
 */
function fittedRange({ curves }) {
  const ends = curves.flatMap(({ x }) => [x[0], x[x.length - 1]]);
  return ends.some(Boolean) ? [Math.min(0, ...ends), Math.max(0, ...ends)] : undefined;
}

/**
 * @param {Scene} scene
 * @param {Frame[]} frames
 */
function table(scene, frames) {
  const { kind, space } = frames[0].overlay;
  const rows = frames.flatMap(({ overlay, runs, groups }) => {
    const cells = (/** @type {number[]} */ x, /** @type {number[]} */ y) =>
      shared.curveCells(overlay.kind, shared.marginAxis(overlay), x, y);
    const ofRuns = runs.flatMap(({ run, split, curve }) => {
      const owner = [...runCells(scene, run), overlay.normalizer, split];
      return curve ? cells(curve.x, curve.y).map((point) => [...owner, curve.epoch, ...point]) : [];
    });
    const ofGroups = groups.flatMap(({ group, split, band }) =>
      !band || scene.series[group].runs.length < 2
        ? []
        : GROUP_PARTS.flatMap((part) => {
            const owner = [...groupCells(scene, scene.series[group], part, band.count), overlay.normalizer, split];
            return cells(band.x, band[part]).map((point) => [...owner, band.epoch, ...point]);
          }),
    );
    return [...ofRuns, ...ofGroups];
  });
  return {
    columns: [...ownerColumns(scene), "normalizer", "split", "epoch", ...shared.curveColumns(kind, space)],
    rows,
  };
}

/**
 * @param {Scene} scene
 * @param {Overlay[]} overlays
 * @param {{splits: ("train" | "test")[], epoch: number | null, fit: boolean}} options
 * @returns {Chart}
 */
export function overlayChart(scene, overlays, { splits, epoch, fit }) {
  const frames = overlays.map((overlay) => frameAt(overlay, epoch));
  const [{ kind }] = overlays;
  const both = splits.length > 1;
  const panels = frames.map((frame) => {
    const x = shared.marginAxis(frame.overlay, fit ? fittedRange(frame) : undefined);
    return {
      title: shared.marginsTitle(scene, frame.overlay),
      x,
      y: shared.heightAxis(kind, x),
      traces: scene.series.flatMap((series) =>
        splits.flatMap((split) => seriesTraces(scene, frame, series, split, both)),
      ),
      rules: shared.ZERO_LINE,
      whyEmpty: frame.runs[0].reason ?? undefined,
    };
  });
  /** @type {Note[]} */
  const missing = frames.flatMap(({ runs }, index) =>
    runs.flatMap(({ run, split, curve, reason }) => {
      const what = frames.length > 1 ? panels[index].title : undefined;
      const who = labelOf(scene, run);
      if (reason) return { reason, what, who, missing: true };
      return shared.undefinedNotes(curve, both ? `${who}, ${split}` : who);
    }),
  );
  const ofGroups = frames.flatMap(({ runs, groups }) => [
    ...fewerSeedsNotes(
      scene,
      groups.flatMap(({ group, band }) => (band ? { group, count: band.count } : [])),
    ),
    ...mixedEpochsNotes(
      scene,
      runs.map(({ run, curve }) => ({ run, epoch: curve?.epoch })),
    ),
  ]);
  const curves = frames.flatMap((frame) => frame.curves);
  const epochs = curves.length ? curves.map((curve) => curve.epoch) : frames[0].runs.map(({ reached }) => reached);
  const sets = both ? "Training and test sets" : `${shared.SPLIT_NAMES[splits[0]]} set`;
  const splitKey = [keyEntry("Training set", "line"), keyEntry("Test set", "line", { dash: TEST_DASH })];
  return {
    caption: `${sets}, ${epochCaption(epochs)}`,
    howToRead: HOW_TO_READ[kind] + shared.spaceSentence(overlays[0]) + bandSentence(scene),
    formulas: shared.marginFormulas(scene, overlays),
    panels,
    legend: [...scene.legend, ...(both ? splitKey : [])],
    notes: [...missing, ...ofGroups, ...(kind === "cdf" ? [] : shared.outsideNotes(curves))],
    table: () => table(scene, frames),
  };
}
