/** The Layers view. */

import { epochParam, focusedRun, oneOf, segments, someOf } from "../page/params.js";
import { compare } from "../series/scene.js";
import { allEpochs } from "./epochs.js";
import { depthOf, insideRun, layerHistories, profileChart } from "./layer-charts.js";

/** @import {ChartView, Plan, Scene, Schemas} from "../types.js" */

const LAYERS_AT_ONCE = 12;

/**
 * A deep network's layers are shown a dozen at a time.
 * @param {URLSearchParams} params
 * @param {number} depth
 */
function layerRange(params, depth) {
  const all = Array.from({ length: Math.max(depth, 1) }, (_, layer) => layer);
  const pages = [...Map.groupBy(all, (layer) => Math.floor(layer / LAYERS_AT_ONCE)).values()];
  const choices = pages.map((page) => ({
    value: String(page[0] + 1),
    label: `${page[0] + 1} to ${page[0] + page.length}`,
  }));
  const control = oneOf(params, "from_layer", "Layers", choices);
  return {
    layers: pages[choices.findIndex(({ value }) => value === control.value)],
    controls: pages.length > 1 ? [control] : [],
  };
}

/**
 * @param {URLSearchParams} params
 * @param {Scene} scene
 * @returns {Plan}
 */
function plan(params, scene) {
  const items = scene.catalog.definitions.filter(({ family }) => family === "Layers");
  const names = someOf(params, "quantities", "Quantities", items, ["spectral_norm", "norm_2_1", "share"]);
  const scale = segments(params, "y", "Norms", { log: "Log", linear: "Linear" });
  const epochScale = segments(params, "x", "Epochs", { linear: "Linear", log: "Log" });
  const chosen = names.value.flatMap((name) => names.choices.find(({ value }) => value === name) ?? []);
  const followed = oneOf(
    params,
    "quantity",
    "Quantity",
    chosen.map(({ value, label }) => ({ value, label })),
  );
  const { control: focus, run } = focusedRun(params, scene);
  const options = {
    epoch: epochParam(params),
    logarithmic: scale.value === "log",
    logEpochs: epochScale.value === "log",
  };
  const requests = [compare(scene, "layers", { name: names.value })];
  // A mean across epochs drops a run where it ends, while at one epoch that run stays at its last snapshot.
  const atEpoch = scene.grouped
    ? [compare(scene, "layers", { name: names.value, epoch: options.epoch ?? "last" })]
    : requests;

  /** @param {Schemas["LayerNorms"][]} answers */
  function eachLayer([{ panels }]) {
    const quantity = panels[names.value.indexOf(followed.value)];
    const { layers, controls } = layerRange(params, depthOf(quantity));
    return { ...layerHistories(scene, quantity, { ...options, layers }), controls: [followed, ...controls] };
  }

  return {
    controls: [names, scale, epochScale],
    timeline: {
      requests,
      epochs: (/** @type {Schemas["LayerNorms"][]} */ [{ panels }]) =>
        allEpochs(panels[0].runs.map(({ epochs }) => epochs)),
    },
    charts: [
      {
        id: "layers",
        title: "Along the network",
        atEpoch: true,
        requests: atEpoch,
        build: ([{ panels }]) => profileChart(scene, panels, options),
      },
      { id: "layers-across-epochs", title: "Each layer across epochs", requests, build: eachLayer },
      {
        id: "layers-of-one-run",
        title: "Inside one run",
        requests,
        build: ([{ panels }]) => ({ ...insideRun(scene, run, panels, options), controls: [focus] }),
      },
    ],
  };
}

/** @type {ChartView} */
export const layers = { id: "layers", title: "Layers", plan };
