/** The Margins view. */

import { epochParam, flag, focusedRun, oneOf, segments, someOf } from "../page/params.js";
import { compare, requestFor } from "../series/scene.js";
import { timelineOf } from "./epochs.js";
import { overlayChart } from "./margin-overlay.js";
import { classRidges } from "./margins-by-class.js";
import { epochRidges } from "./margins-by-epoch.js";

/** @import {ChartView, Plan, Scene} from "../types.js" */

const RAW = { name: "none", label: "None (raw)", family: "Raw", description: "" };

/** @param {URLSearchParams} params */
const showControl = (params) =>
  segments(params, "show", "Show", { runs: "All runs", epochs: "By epoch", classes: "By class" });

/**
 * @param {URLSearchParams} params
 * @param {Scene} scene
 * @returns {Plan}
 */
function plan(params, scene) {
  const show = showControl(params);
  const space = segments(params, "space", "Space", { output: "Output", input: "Input" });
  const normalizers = someOf(
    params,
    "normalizer",
    "Normalizers",
    [RAW, ...scene.catalog.measures],
    ["spectral_complexity"],
  );
  const split = segments(params, "split", "Split", { train: "Train", test: "Test", both: "Both" });
  const scale = oneOf(params, "scale", "Axis", [
    { value: "auto", label: "Auto" },
    { value: "linear", label: "Linear" },
    { value: "signed_log", label: "Signed log" },
  ]);
  const splits = /** @type {("train" | "test")[]} */ (split.value === "both" ? ["train", "test"] : [split.value]);
  const epoch = epochParam(params);
  // Input margins are free of the weights' scale already, and take no normalizer.
  const inInput = space.value === "input";
  const shown = inInput ? [{ space: space.value }] : normalizers.value.map((normalizer) => ({ normalizer }));
  const queries = shown.map((margins) => ({ ...margins, split: splits, scale: scale.value }));
  const common = [show, space, ...(inInput ? [] : [normalizers]), split];

  if (show.value === "runs") {
    const kind = segments(params, "kind", "Plot", { density: "Density", cdf: "Cumulative", histogram: "Histogram" });
    const fit = flag(params, "fit", "Fit the axis to each epoch");
    const ask = (/** @type {string} */ when) =>
      queries.map((query) => compare(scene, "margins", { ...query, kind: kind.value, epoch: when }));
    // One answer holds every epoch, so the slider steps without the network.
    const everyEpoch = ask("all");
    const chart = {
      id: "margins",
      title: "Margin distributions",
      atEpoch: true,
      requests: epoch === null ? ask("last") : everyEpoch,
      build: (/** @type {any[]} */ answers) => ({
        ...overlayChart(scene, answers, { splits, epoch, fit: fit.value && epoch !== null }),
        controls: [kind, scale],
      }),
    };
    return {
      controls: common,
      charts: [chart],
      timeline: { requests: everyEpoch, epochs: ([overlay]) => overlay.epochs, controls: [fit] },
    };
  }

  const { control: focus, run } = focusedRun(params, scene);
  const controls = [...common, focus];
  if (show.value === "epochs") {
    const requests = queries.map((query) =>
      requestFor([run], "compare/margins", { run: run.id, ...query, epoch: "all" }),
    );
    const build = (/** @type {any[]} */ answers) => ({
      ...epochRidges(scene, run, answers, splits),
      controls: [scale],
    });
    return { controls, charts: [{ id: "margins-by-epoch", title: "Margins by epoch", requests, build }] };
  }
  const requests = queries.flatMap((query) =>
    splits.map((one) => requestFor([run], `runs/${run.id}/subsets`, { ...query, split: one, by: "class", epoch })),
  );
  const build = (/** @type {any[]} */ answers) => ({ ...classRidges(scene, run, answers, splits), controls: [scale] });
  const chart = { id: "margins-by-class", title: "Margins by class", atEpoch: true, requests, build };
  return { controls, charts: [chart], timeline: timelineOf(run) };
}

/** @type {ChartView} */
export const margins = {
  id: "margins",
  title: "Margins",
  showsOneRun: (params) => showControl(params).value !== "runs",
  plan,
};
