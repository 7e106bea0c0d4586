/** Per-layer norms: along the network, layer by layer across epochs, and inside one run. */

import { categoryColor, scaleColor, translucent } from "../../app/colors.js";
import { axisFor, positions, toNumbers } from "../figure/axes.js";
import { mixedEpochsNotes } from "../series/group-notes.js";
import { GROUP_PARTS, groupCells, ownerColumns, runCells } from "../series/rows.js";
import { labelOf } from "../series/scene.js";
import { bandSentence, lineTrace } from "../series/traces.js";
import { definitions } from "./catalog.js";
import { epochCaption, indexAt } from "./epochs.js";
import { epochAxis, lineNotes, lineTraces, whyEmpty } from "./lines.js";

/** @import {Axis, Chart, Run, Scene, Schemas} from "../types.js" */
/** @typedef {Schemas["LayerPanel"]} Quantity */
/** @typedef {{layers: string[], epochs: number[]}} Extent */
/** @typedef {{x: number, row: number, layer: number}[]} Cut Which cells of a table by epoch and layer form a line. */

const MOST_LEGEND_LAYERS = 24;

/**
 * Cuts a line out of each run's and each group's table.
 * @param {Quantity} quantity
 * @param {(extent: Extent) => Cut} cut
 * @returns {Schemas["Panel"]}
 */
function slice({ name, runs, groups }, cut) {
  const column = (/** @type {Cut} */ cells, /** @type {(number | null)[][]} */ table) =>
    toNumbers(cells.map(({ row, layer }) => table[row]?.[layer] ?? null));
  return {
    name,
    per_margin: false,
    runs: runs.map((own) => {
      const cells = cut(own);
      return {
        run: own.run,
        x: cells.map(({ x }) => x),
        ...column(cells, own.values),
        basis: "exact",
        reason: own.reason,
      };
    }),
    groups: groups.map((own) => {
      const cells = cut(own);
      const [mean, low, high] = GROUP_PARTS.map((part) => column(cells, own[part]));
      return {
        group: own.group,
        x: cells.map(({ x }) => x),
        count: cells.map(({ row }) => own.count[row]),
        mean,
        low,
        high,
      };
    }),
  };
}

/** @type {(layer: number) => (extent: Extent) => Cut} */
const alongEpochs =
  (layer) =>
  ({ layers, epochs }) =>
    layer < layers.length ? epochs.map((x, row) => ({ x, row, layer })) : [];

/**
 * @param {Scene} scene
 * @param {string} name
 * @param {Schemas["Numbers"][]} columns
 * @param {{logarithmic: boolean, key: string}} options
 */
function normAxis(scene, name, columns, { logarithmic, key }) {
  const percent = name === "share";
  const axis = { key: `${key}:${name}`, title: definitions(scene, name)[0]?.label ?? name, percent, fromZero: true };
  return axisFor(axis, logarithmic && !percent, columns);
}

/**
 * @param {Scene} scene
 * @param {Quantity[]} quantities
 * @param {(extent: Extent) => Cut} cut
 */
function table(scene, quantities, cut) {
  const rows = quantities.flatMap(({ name, runs, groups }) => {
    const place = (/** @type {Extent} */ own, /** @type {Cut[number]} */ { row, layer }) => [
      name,
      own.epochs[row],
      layer + 1,
      own.layers[layer],
    ];
    const ofRuns = runs.flatMap((own) =>
      cut(own).map((cell) => [...runCells(scene, own.run), ...place(own, cell), own.values[cell.row][cell.layer]]),
    );
    const ofGroups = groups
      .filter(({ group }) => scene.series[group].runs.length > 1)
      .flatMap((own) =>
        GROUP_PARTS.flatMap((part) =>
          cut(own).map((cell) => {
            const owner = groupCells(scene, scene.series[own.group], part, own.count[cell.row]);
            return [...owner, ...place(own, cell), own[part][cell.row][cell.layer]];
          }),
        ),
      );
    return [...ofRuns, ...ofGroups];
  });
  return { columns: [...ownerColumns(scene), "quantity", "epoch", "layer", "layer_name", "value"], rows };
}

/** @param {Extent} extent */
const everyCell = (extent) => extent.layers.flatMap((_, layer) => alongEpochs(layer)(extent));

/** @param {Quantity} quantity */
export const depthOf = ({ runs }) => Math.max(0, ...runs.map(({ layers }) => layers.length));

/**
 * @param {Scene} scene
 * @param {Quantity[]} quantities
 * @param {{epoch: number | null, logarithmic: boolean}} options
 * @returns {Chart}
 */
export function profileChart(scene, quantities, { epoch, logarithmic }) {
  /** @type {(extent: Extent) => Cut} */
  const cut = ({ layers, epochs }) => {
    const row = indexAt(epochs, epoch);
    return row < 0 ? [] : layers.map((_, layer) => ({ x: layer + 1, row, layer }));
  };
  const depth = depthOf(quantities[0]);
  const numbers = Array.from({ length: depth }, (_, layer) => layer + 1);
  /** @type {Axis} */
  const x = { key: "layer", title: "Layer", scale: "linear", unit: 0, range: [0.7, depth + 0.3] };
  if (depth <= 20) x.ticks = { positions: numbers, labels: numbers.map(String) };
  const drawn = quantities.map((quantity) => {
    const lines = slice(quantity, cut);
    const y = normAxis(scene, quantity.name, lines.runs, { logarithmic, key: "profile" });
    const traces = lineTraces(scene, lines, { x, y }).map((trace) => {
      const names = quantity.runs.find(({ run }) => run === trace.meta?.run)?.layers;
      const dots = trace.about &&
        depth <= 20 && { mode: "lines+markers", marker: { size: 2.5 * trace.line.width + 1 } };
      return { ...trace, ...dots, ...(names && { text: names.map((name) => `Module: ${name}`) }) };
    });
    return { panel: { x, y, traces, whyEmpty: whyEmpty(lines) }, notes: lineNotes(scene, lines, y.title, { x, y }) };
  });
  const shown = quantities[0].runs.map(({ run, epochs }) => ({ run, epoch: epochs[indexAt(epochs, epoch)] }));
  return {
    caption: epochCaption(shown.map((own) => own.epoch)).replace(/^./, (first) => first.toUpperCase()),
    howToRead: `Layers run from the input to the output. Spectral norms multiply in R, so a rise in any one layer raises all of it.${bandSentence(scene)}`,
    formulas: definitions(scene, ...quantities.map(({ name }) => name)),
    panels: drawn.map(({ panel }) => panel),
    legend: scene.legend,
    notes: [...drawn.flatMap(({ notes }) => notes), ...mixedEpochsNotes(scene, shown)],
    table: () => table(scene, quantities, cut),
  };
}

/**
 * @param {Scene} scene
 * @param {Quantity} quantity
 * @param {{layers: number[], logarithmic: boolean, logEpochs: boolean}} options layers count from 0
 * @returns {Chart}
 */
export function layerHistories(scene, quantity, { layers, logarithmic, logEpochs }) {
  const sliced = layers.map((layer) => slice(quantity, alongEpochs(layer)));
  const x = epochAxis(sliced, logEpochs);
  const panels = sliced.map((lines, index) => {
    const layer = layers[index];
    const y = normAxis(scene, quantity.name, lines.runs, { logarithmic, key: `layer${layer + 1}` });
    const names = new Set(quantity.runs.flatMap((own) => own.layers[layer] ?? []));
    const title = names.size === 1 ? `Layer ${layer + 1} (${[...names][0]})` : `Layer ${layer + 1}`;
    return { title, x, y, traces: lineTraces(scene, lines, { x, y }), whyEmpty: whyEmpty(lines) };
  });
  return {
    howToRead: `A panel follows one layer of every run, counted from the input. Where runs part, that layer tells them apart.${bandSentence(scene)}`,
    formulas: definitions(scene, quantity.name),
    panels,
    legend: scene.legend,
    notes: lineNotes(scene, sliced[0], panels[0].y.title, panels[0]),
    table: () => table(scene, [quantity], everyCell),
  };
}

/**
 * @param {Scene} scene
 * @param {Run} run
 * @param {Quantity[]} all
 * @param {{logarithmic: boolean, logEpochs: boolean}} options
 * @returns {Chart}
 */
export function insideRun(scene, run, all, { logarithmic, logEpochs }) {
  const quantities = all.map(({ name, runs }) => ({
    name,
    runs: runs.filter((own) => own.run === run.id),
    groups: [],
  }));
  const { layers } = quantities[0].runs[0];
  const legend = layers.map((name, layer) => ({
    label: `Layer ${layer + 1} (${name})`,
    color: layers.length > 1 ? scaleColor(0.15 + (0.8 * layer) / (layers.length - 1)) : categoryColor(0),
    mark: /** @type {const} */ ("line"),
  }));
  const drawn = quantities.map((quantity) => {
    const sliced = legend.map((_, layer) => slice(quantity, alongEpochs(layer)));
    const lines = sliced.map(({ runs }) => runs[0]);
    const x = epochAxis(sliced, logEpochs);
    const y = normAxis(scene, quantity.name, lines, { logarithmic, key: "inside" });
    const stacked = quantity.name === "share";
    const traces = lines.map((line, layer) => {
      const { label: name, color } = legend[layer];
      const points = { x: positions(x, toNumbers(line.x)), y: positions(y, line), name, about: [] };
      if (!stacked) return lineTrace({ ...points, line: { color, width: layers.length > 8 ? 1.2 : 2 } });
      const area = {
        stackgroup: "shares",
        stackgaps: "interpolate",
        fillcolor: translucent(color, 0.7),
        hoveron: "points",
      };
      return { ...points, ...area, mode: "lines", line: { color, width: 1 } };
    });
    const [{ reason }] = quantity.runs;
    const notes = sliced.length ? lineNotes(scene, sliced[0], y.title, { x, y }) : [];
    return {
      panel: {
        x,
        y: stacked ? { ...y, range: /** @type {[number, number]} */ ([0, 1]) } : y,
        traces,
        whyEmpty: reason ?? undefined,
      },
      notes,
    };
  });
  const every = Math.ceil(layers.length / MOST_LEGEND_LAYERS);
  return {
    caption: labelOf(scene, run.id),
    howToRead:
      "A line is one layer, from dark at the input to light at the output. The shares of R are stacked, and add up to 100%.",
    formulas: definitions(scene, ...all.map(({ name }) => name)),
    panels: drawn.map(({ panel }) => panel),
    legend: legend.filter((_, layer) => layer % every === 0 || layer === layers.length - 1),
    notes: drawn.flatMap(({ notes }) => notes),
    table: () => table(scene, quantities, everyCell),
  };
}
