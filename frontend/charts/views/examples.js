/** The Examples view. */

import { api } from "../../app/api.js";
import { translucent } from "../../app/colors.js";
import { formatCount } from "../../app/format.js";
import { epochParam, focusedRun, numeric, oneOf, segments } from "../page/params.js";
import { labelOf, requestFor, seriesOf } from "../series/scene.js";
import * as shared from "./distributions.js";
import { epochCaption, timelineOf } from "./epochs.js";
import { className, gallery } from "./gallery.js";

/** @import {Query} from "../../app/api.js" */
/** @import {Chart, ChartView, Plan, Range, Run, Scene, Schemas} from "../types.js" */

const OFFSETS = ["offset", "corrupted_offset"];
// Clean and corrupted, in a pair that stays apart for every eye, whatever the run's own colour.
const SUBSET_COLORS = ["#2a9bb8", "#e76300"];
const MOST_PER_REQUEST = 100_000;

/**
 * @param {Scene} scene
 * @param {Run} run
 * @param {Schemas["MarginSubsets"]} answer
 * @param {{low: number | null, high: number | null}} chosen
 * @returns {Chart}
 */
function brushChart(scene, run, answer, { low, high }) {
  const x = shared.marginAxis(answer);
  const [left, right] = /** @type {Range} */ (x.range);
  const unit = 10 ** x.unit;
  const isSplit = answer.subsets.some(({ name }) => name === "corrupted");
  const parts = answer.subsets.map(({ name, curve }) => ({
    curve,
    name,
    label: `${isSplit ? { clean: "Clean", corrupted: "Corrupted" }[name] : "All"} (${formatCount(curve.count)})`,
    color: isSplit ? SUBSET_COLORS[name === "corrupted" ? 1 : 0] : seriesOf(scene, run.id).color,
  }));
  const traces = parts.map(({ curve, label, color }) => ({
    ...shared.outline("histogram", curve.x, curve.y),
    ...{ name: label, about: shared.curveDetails(curve), mode: "lines", line: { color, width: 1.5 } },
    ...{ fill: "tozeroy", fillcolor: translucent(color, 0.25) },
  }));
  const within = (/** @type {number} */ margin) => Math.min(Math.max(margin / unit, left), right);
  /** @type {Range | undefined} */
  const shaded = low === null && high === null ? undefined : [within(low ?? -Infinity), within(high ?? Infinity)];
  const rows = () =>
    parts.flatMap(({ name, curve }) =>
      shared
        .curveCells("histogram", x, curve.x, curve.y)
        .map((bin) => [run.name, run.id, answer.split, curve.epoch, name, curve.count, ...bin]),
    );
  return {
    caption: `${labelOf(scene, run.id)} · ${shared.SPLIT_NAMES[answer.split].toLowerCase()} set, ${epochCaption([answer.epoch])}`,
    howToRead: `Drag across the plot to see the examples in that range, and double-click to see all.${isSplit ? " Each histogram has an area of 1." : ""}`,
    formulas: shared.marginFormulas(scene, [answer]),
    panels: [
      {
        x,
        y: { ...shared.heightAxis("histogram", x), fixed: true },
        traces,
        shaded,
        rules: shared.ZERO_LINE,
        whyEmpty: answer.reason ?? undefined,
      },
    ],
    panelHeight: 170,
    legend: isSplit ? parts.map(({ label, color }) => ({ label, color, mark: "box" })) : [],
    notes: shared.outsideNotes(parts.map(({ curve }) => curve)),
    table: () => ({
      columns: ["run_name", "run_id", "split", "epoch", "subset", "count", ...shared.curveColumns("histogram")],
      rows: rows(),
    }),
    brush: (range) => {
      // A brush that reaches an edge also takes the outliers beyond it.
      const edge = 0.005 * (right - left);
      const step = 10 ** Math.floor(Math.log10(Math.min(edge, range ? (range[1] - range[0]) / 10 : edge) * unit));
      const margin = (/** @type {number} */ position) =>
        Number((Math.round((position * unit) / step) * step).toPrecision(12));
      return {
        low: range && range[0] > left + edge ? margin(range[0]) : null,
        high: range && range[1] < right - edge ? margin(range[1]) : null,
        ...Object.fromEntries(OFFSETS.map((param) => [param, null])),
      };
    },
  };
}

/**
 * Every example in the range, not only those on the page.
 * @param {Run} run
 * @param {Query} query
 */
async function examplesTable(run, query) {
  const rows = [];
  /** @type {Schemas["ExamplePage"]} */
  let page;
  do {
    page = await api.get(`runs/${run.id}/examples`, {
      query: { ...query, inputs: false, offset: rows.length, limit: MOST_PER_REQUEST },
    });
    for (const {
      index,
      source_index: source,
      margin,
      label,
      original_label: original,
      prediction,
      corrupted,
    } of page.items) {
      const classes = [label, original, prediction].map((one) => className(page, one));
      rows.push([run.name, run.id, page.split, page.epoch, index, source, margin, ...classes, corrupted]);
    }
  } while (page.items.length && rows.length < page.total);
  const columns = [
    "run_name",
    "run_id",
    "split",
    "epoch",
    "index",
    "source_index",
    "margin",
    "label",
    "original_label",
    "prediction",
    "corrupted",
  ];
  return { columns, rows };
}

/**
 * @param {number | null} low
 * @param {number | null} high
 */
function rangeCaption(low, high) {
  if (low === null) return high === null ? "All margins" : `Margins up to ${high}`;
  return high === null ? `Margins of ${low} or more` : `Margins from ${low} to ${high}`;
}

/**
 * @param {URLSearchParams} params
 * @param {Scene} scene
 * @returns {Plan}
 */
function plan(params, scene) {
  const { control: focus, run } = focusedRun(params, scene);
  const split = segments(params, "split", "Split", { train: "Train", test: "Test" });
  const lowest = numeric(params, "low", "Margin from", null, { placeholder: "Any" });
  const highest = numeric(params, "high", "Margin to", null, { placeholder: "Any", min: lowest.value ?? undefined });
  const order = segments(params, "order", "First", { ascending: "Lowest margin", descending: "Highest margin" });
  const [low, high, epoch] = [lowest.value, highest.value, epochParam(params)];
  const label = numeric(params, "class", "Label", null, { min: 0, max: 2 ** 31 - 1, step: 1 }).value;
  const spread = requestFor([run], `runs/${run.id}/subsets`, {
    by: "corruption",
    kind: "histogram",
    scale: "linear",
    split: split.value,
    epoch,
  });
  const query = { split: split.value, low, high, label, order: order.value };
  const size = run.fields["data.label_noise"] ? 20 : 40;
  const offsets = OFFSETS.map((param) =>
    Number(numeric(params, param, "", 0, { min: 0, max: 2 ** 31, step: 1 }).value),
  );
  const pages = ["clean", "corrupted"].map((subset, index) =>
    requestFor([run], `runs/${run.id}/examples`, { ...query, epoch, subset, offset: offsets[index], limit: size }),
  );

  /** @type {(answers: any[]) => Chart} */
  function inputs([{ subsets }, ...answers]) {
    const isSplit = subsets.some((/** @type {Schemas["Subset"]} */ { name }) => name === "corrupted");
    const titles = isSplit ? ["Clean labels", "Corrupted labels"] : ["Examples"];
    const sections = titles.map((title, index) => ({
      title,
      page: answers[index],
      param: OFFSETS[index],
      offset: offsets[index],
      size,
    }));
    /** @type {Schemas["ExamplePage"]} */
    const page = answers[0];
    const classes = [
      { value: "", label: "All" },
      ...page.class_names.map((name, number) => ({ value: String(number), label: name })),
    ];
    return {
      caption: `${rangeCaption(low, high)}, ${epochCaption([page.epoch])}`,
      howToRead: `The lowest margins are the inputs that the network finds hardest${isSplit ? ", and corrupted labels tend to gather there" : ""}. A cross marks an error.`,
      controls: [order, ...(classes.length > 1 ? [oneOf(params, "class", "Label", classes)] : [])].map((one) => ({
        ...one,
        resets: OFFSETS,
      })),
      formulas: [],
      panels: [],
      legend: [],
      notes: sections.flatMap(({ page: { inputs_reason: reason } }) => (reason ? { reason, missing: true } : [])),
      body: (change) => gallery(sections, change),
      table: () => examplesTable(run, { ...query, epoch: page.epoch }),
    };
  }

  /** @type {Plan["charts"]} */
  const charts = [
    {
      id: "example-margins",
      title: "Margins",
      atEpoch: true,
      requests: [spread],
      build: ([answer]) => brushChart(scene, run, answer, { low, high }),
    },
  ];
  // Without margins there is nothing to list, and the first chart says why.
  const hasMargins = (split.value === "train" ? run.train_error : run.test_error) !== null;
  if (hasMargins)
    charts.push({ id: "examples", title: "Inputs", atEpoch: true, requests: [spread, ...pages], build: inputs });
  return {
    controls: [
      { ...focus, resets: [...OFFSETS, "class"] },
      ...[split, lowest, highest].map((one) => ({ ...one, resets: OFFSETS })),
    ],
    charts,
    timeline: timelineOf(run),
  };
}

/** @type {ChartView} */
export const examples = { id: "examples", title: "Examples", showsOneRun: () => true, plan };
