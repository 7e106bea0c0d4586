/** The Norms view. */

import { flag, marginQuantile, oneOf, segments, someOf } from "../page/params.js";
import { SEED_FIELDS, variesInGroups } from "../series/labels.js";
import { compare } from "../series/scene.js";
import { bandSentence, keyEntry } from "../series/traces.js";
import { entries } from "./catalog.js";
import { RESULTS, finalChart } from "./final-values.js";
import { epochAxis, lineNotes, lineTraces, linesTable, ringOn, whyEmpty } from "./lines.js";
import { quantityAxis } from "./quantities.js";

/** @import {Chart, ChartView, Plan, Scene, Schemas} from "../types.js" */

const INITIAL = ["spectral_complexity", "lipschitz", "fisher_rao", "weight_norm", "train_error", "excess_risk"];
const FITTED = "First epoch without training error";

/**
 * @param {Scene} scene
 * @param {Schemas["Histories"]} answer
 * @param {{scale: string, logEpochs: boolean, settings?: Record<string, number>}} options
 * @returns {Omit<Chart, "formulas">}
 */
export function historyChart(scene, answer, { scale, logEpochs, settings }) {
  const x = epochAxis(answer.panels, logEpochs);
  const fittedAt = new Map(scene.runs.map((run) => [run.id, run.first_zero_error_epoch]));
  const panels = answer.panels.map((lines) => {
    const { y, caveat } = quantityAxis(scene, lines, lines.runs, scale);
    const rings = lines.runs.flatMap((line) =>
      ringOn(scene, line, line.x.indexOf(fittedAt.get(line.run) ?? NaN), { x, y }, FITTED),
    );
    return {
      subtitle: caveat,
      x,
      y,
      traces: [...lineTraces(scene, lines, { x, y }), ...rings],
      whyEmpty: whyEmpty(lines),
    };
  });
  const anyFitted = [...fittedAt.values()].some((epoch) => epoch !== null);
  return {
    howToRead: `A measure that explains generalization should order the runs as the excess risk does, and level off when it does.${bandSentence(scene)}`,
    panels,
    legend: [...scene.legend, ...(anyFitted ? [keyEntry(FITTED, "ring")] : [])],
    notes: answer.panels.flatMap((lines, index) => lineNotes(scene, lines, panels[index].y.title, panels[index])),
    table: () => linesTable(scene, answer.panels, "epoch", settings),
  };
}

/**
 * @param {URLSearchParams} params
 * @param {Scene} scene
 */
function againstControl(params, { runs, fields, grouped }) {
  const usable = (/** @type {string} */ field) => field !== "name" && !(grouped && variesInGroups(field));
  const differing = fields.filter(usable);
  const shared = [...new Set(runs.flatMap((run) => Object.keys(run.fields)))].filter(
    (one) => usable(one) && !fields.includes(one),
  );
  const numeric = differing.find(
    (field) => !SEED_FIELDS.includes(field) && runs.every((run) => typeof run.fields[field] === "number"),
  );
  const choices = [
    ...differing.map((value) => ({ value, label: value, group: "Differs among these runs" })),
    ...shared.sort().map((value) => ({ value, label: value, group: "The same in all" })),
    ...RESULTS.map((value) => ({ value, label: value, group: "Results" })),
  ];
  return oneOf(params, "against", "Against", choices, numeric);
}

/**
 * @param {URLSearchParams} params
 * @param {Scene} scene
 * @returns {Plan}
 */
function plan(params, scene) {
  const names = someOf(params, "measures", "Measures", [...scene.catalog.measures, ...scene.catalog.series], INITIAL);
  const scale = segments(params, "y", "Values", { auto: "Auto", log: "Log", linear: "Linear" });
  const epochScale = segments(params, "x", "Epochs", { linear: "Linear", log: "Log" });
  const perMargin = flag(params, "per_margin", "Divide by the margin γ");
  const quantile = marginQuantile(params);
  const against = againstControl(params, scene);
  const results = RESULTS.filter((name) => name === against.value);
  const usesGamma = perMargin.value || names.value.includes("gamma");
  const query = { name: names.value, per_margin: perMargin.value, quantile: quantile.value };
  const explained = {
    caption: usesGamma ? `γ is the ${quantile.value}-quantile of the positive training margins` : undefined,
    formulas: entries(scene, ...names.value),
  };
  /** @type {Record<string, number>} */
  const settings = usesGamma ? { quantile: Number(quantile.value) } : {};
  const options = { scale: scale.value, logEpochs: epochScale.value === "log", field: against.value, settings };
  return {
    controls: [names, scale, epochScale, perMargin, ...(usesGamma ? [quantile] : [])],
    charts: [
      {
        id: "norms",
        title: "Across epochs",
        requests: [compare(scene, "history", query)],
        build: ([answer]) => ({ ...historyChart(scene, answer, options), ...explained }),
      },
      {
        id: "final-values",
        title: "Final values",
        requests: [compare(scene, "final", query), ...results.map((name) => compare(scene, "final", { name }))],
        build: ([answer, result]) => ({
          ...finalChart(scene, answer, options, result?.panels[0]),
          ...explained,
          controls: [against],
        }),
      },
    ],
  };
}

/** @type {ChartView} */
export const norms = { id: "norms", title: "Norms", plan };
