/** The Bounds view. */

import { epochParam, marginQuantile, numeric, oneOf, segments, someOf } from "../page/params.js";
import { compare, requestFor } from "../series/scene.js";
import { breakdownChart } from "./bound-breakdown.js";
import { certificateChart } from "./bound-certificate.js";
import { boundsAcrossEpochs, boundsAcrossGamma } from "./bound-curves.js";
import { valuesChart } from "./bound-values.js";
import { allEpochs } from "./epochs.js";

/** @import {ChartView, Plan, PlannedChart, Scene, Schemas} from "../types.js" */

const INITIAL = ["bartlett", "bartlett_leading", "test_set"];
// It is for another classifier than the test error that the others are drawn beside, so it has its own chart.
const CERTIFICATE = "certificate";

/**
 * @param {URLSearchParams} params
 * @param {Scene} scene
 * @returns {Plan}
 */
function plan(params, scene) {
  const items = scene.catalog.bounds.map((item) => ({
    ...item,
    family: item.basis === "theorem" ? "Theorems" : "Heuristics",
  }));
  const certified = scene.runs.some(({ spec }) => spec?.certificate);
  const chosen = someOf(params, "bounds", "Bounds", items, certified ? [CERTIFICATE, ...INITIAL] : INITIAL);
  const deltaControl = numeric(params, "delta", "Failure chance δ", 0.01, { min: 1e-300, max: 0.999999 });
  const quantileControl = marginQuantile(params);
  const scale = segments(params, "y", "Values", { log: "Log", linear: "Linear" });
  const epochScale = segments(params, "x", "Epochs", { linear: "Linear", log: "Log" });
  // Only a margin bound has a complexity term to take apart.
  const withGamma = items.filter(({ formula }) => formula.includes("\\gamma"));
  const firstChosen = chosen.value.find((name) => withGamma.some((item) => item.name === name));
  const apart = oneOf(
    params,
    "breakdown",
    "Bound",
    withGamma.map(({ name, label }) => ({ value: name, label })),
    firstChosen,
  );

  const names = chosen.value.filter((name) => name !== CERTIFICATE);
  const [delta, quantile] = [Number(deltaControl.value), Number(quantileControl.value)];
  const options = { names, delta, quantile, logarithmic: scale.value === "log", logEpochs: epochScale.value === "log" };
  const epoch = epochParam(params);
  const history = compare(scene, "bounds", { name: names.length ? names : [CERTIFICATE], delta, quantile });
  const curves = compare(scene, "bounds/gamma", { name: names, delta, epoch });
  const query = {
    run: scene.runs.map(({ id }) => id),
    name: [...new Set([...chosen.value, apart.value])],
    delta,
    quantile,
    epoch,
  };
  const values = requestFor(scene.runs, "compare/bounds/breakdown", query);
  /** @type {PlannedChart} */
  const certificate = {
    id: "certificate",
    title: "Certificate for the randomized classifier",
    atEpoch: true,
    requests: [values],
    build: ([answer]) => certificateChart(scene, answer, options),
  };
  /** @type {PlannedChart[]} */
  const ofTheNetwork = [
    {
      id: "bounds",
      title: "Across epochs",
      requests: [history],
      build: ([answer]) => boundsAcrossEpochs(scene, answer, options),
    },
    {
      id: "bounds-across-gamma",
      title: "Across γ",
      atEpoch: true,
      requests: [curves, values],
      build: ([answer, atQuantile]) => boundsAcrossGamma(scene, answer, atQuantile, options),
    },
    {
      id: "bound-breakdown",
      title: "Where the orders of magnitude come from",
      atEpoch: true,
      requests: [values],
      build: ([answer]) => ({
        ...breakdownChart(scene, answer, { ...options, name: apart.value }),
        controls: [apart],
      }),
    },
    {
      id: "bound-values",
      title: "Values",
      atEpoch: true,
      requests: [values],
      build: ([answer]) => valuesChart(scene, answer, options),
    },
  ];
  return {
    controls: [chosen, deltaControl, quantileControl, scale, epochScale],
    timeline: {
      requests: [history],
      epochs: (/** @type {Schemas["Histories"][]} */ [{ panels }]) => allEpochs(panels[0].runs.map(({ x }) => x)),
    },
    charts: [...(chosen.value.includes(CERTIFICATE) ? [certificate] : []), ...(names.length ? ofTheNetwork : [])],
  };
}

/** @type {ChartView} */
export const bounds = { id: "bounds", title: "Bounds", plan };
