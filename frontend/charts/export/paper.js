/** A chart as an SVG document for a paper. */

import { svg } from "../card/marks.js";

import { LINE_HEIGHT, arrange } from "../figure/grid.js";
import { PAPER, PAPER_FONTS } from "../figure/look.js";
import { FONT_SIZE, printable, wrap } from "../figure/text.js";
import { drawLayers } from "./layers.js";
import { paperLegend, textMeasurer } from "./paper-legend.js";

/** @import {Chart} from "../types.js" */
/** @import {ShownChart} from "../card/card.js" */

/**
 * @typedef {object} PaperOptions
 * @property {number} width in inches
 * @property {number | null} height in inches, or null for what suits the chart
 * @property {number} fontSize in points
 * @property {keyof typeof PAPER_FONTS} font
 * @property {"below" | "right" | "top-right" | "top-left" | "none"} legend
 * @property {number | null} columns
 * @property {boolean} grid
 * @property {string} title
 * @property {Map<string, string>} labels What to write for a text of the chart. An empty one removes it.
 */

/** @typedef {{element: SVGElement, width: number, height: number}} Paper Its size is in inches. */

const PADDING = 3;
const LEAST_PLOT = 36;

/**
 * @param {ShownChart} shown
 * @param {Map<string, string>} labels
 * @returns {Chart}
 */
function relabel({ chart, hidden }, labels) {
  const edit = (/** @type {string | undefined} */ text = "") => labels.get(text) ?? text;
  const editAxis = (/** @type {Chart["panels"][number]["x"]} */ axis) => ({
    ...axis,
    title: edit(axis.title),
    ticks: axis.ticks && { ...axis.ticks, labels: axis.ticks.labels.map(edit) },
  });
  const panels = chart.panels.map((panel) => ({
    ...panel,
    title: edit(panel.title),
    subtitle: edit(panel.subtitle),
    x: editAxis(panel.x),
    y: editAxis(panel.y),
  }));
  const visible = chart.legend.filter(({ key = "" }) => !hidden.includes(key));
  const legend = visible.map((entry) => ({ ...entry, label: edit(entry.label) })).filter(({ label }) => label.trim());
  return { ...chart, panels, legend };
}

/**
 * @param {Element} element
 * @param {number} left
 * @param {number} top
 */
const moved = (element, left, top) => svg("g", { transform: `translate(${left},${top})` }, element);

/**
 * The figure is laid out for the screen's font size and then scaled, so lines and gaps follow the type.
 * @param {ShownChart} shown
 * @param {PaperOptions} options
 * @returns {Promise<Paper>}
 */
export async function renderPaper(shown, options) {
  const chart = relabel(shown, options.labels);
  const perInch = (72 * FONT_SIZE) / options.fontSize;
  const font = PAPER_FONTS[options.font];
  const width = options.width * perInch - 2 * PADDING;
  const place = chart.legend.length ? options.legend : "none";
  const legendRoom = { width: place === "below" ? width : 0.42 * width, font, oneColumn: place !== "below" };
  const legend = place === "none" ? null : paperLegend(chart.legend, legendRoom);
  const heading = wrap(printable(options.title), width, textMeasurer(`bold ${FONT_SIZE + 1}px ${font}`));
  const top = heading.length * (LINE_HEIGHT + 1);
  const under = legend && place === "below" ? legend.height + 4 : 0;
  const size = {
    width: Math.round(legend && place === "right" ? width - legend.width : width),
    height: options.height === null ? undefined : Math.round(options.height * perInch - 2 * PADDING - top - under),
    columns: options.columns ?? undefined,
    leastPanelWidth: 225,
  };
  let [box] = arrange(chart, size).boxes;
  if (box.width < LEAST_PLOT || box.height < LEAST_PLOT) {
    throw new Error("The chart and its legend do not fit. Choose a larger size, a smaller font or fewer columns.");
  }
  const inside = place === "top-left" || place === "top-right";
  if (legend && inside && (legend.height > box.height || legend.width + 16 > box.width)) {
    throw new Error("The legend is larger than the plot. Put it below, or choose a smaller font.");
  }
  const beside = legend && place === "right" ? box.top + legend.height : 0;
  if (size.height !== undefined && beside > size.height) {
    throw new Error("The legend is taller than the figure. Put it below, or choose a larger height.");
  }
  const look = { ...PAPER, font, grid: options.grid ? PAPER.grid : "rgba(0, 0, 0, 0)" };
  const drawn = await drawLayers(chart, { ...size, look, zoom: shown.zoom, hidden: shown.hidden });
  const { layers, height: plotHeight } = drawn;
  [box] = drawn.boxes;

  const content = svg("g", {}, moved(layers, 0, top));
  const titleStyle = {
    x: width / 2,
    "text-anchor": "middle",
    "font-family": font,
    "font-size": FONT_SIZE + 1,
    "font-weight": "bold",
  };
  content.append(
    ...heading.map((line, index) => svg("text", { ...titleStyle, y: 13 + index * (LINE_HEIGHT + 1) }, line)),
  );
  if (legend && place !== "none") {
    const centred = Math.min(Math.max((box.left + width - 16 - legend.width) / 2, 0), width - legend.width);
    const [left, down] = {
      below: [centred, plotHeight + 2],
      right: [size.width, box.top],
      "top-left": [box.left + 8, box.top + 2],
      "top-right": [box.left + box.width - legend.width - 4, box.top + 2],
    }[place];
    const ground = { x: -3, width: legend.width + 6, height: legend.height, fill: PAPER.surface, "fill-opacity": 0.85 };
    if (inside) legend.group.prepend(svg("rect", ground));
    content.append(moved(legend.group, left, top + down));
  }
  const natural = (top + Math.max(plotHeight + under, beside) + 2 * PADDING) / perInch;
  const inches = { width: options.width, height: options.height ?? Math.ceil(natural * 100) / 100 };
  const [boxWidth, boxHeight] = [inches.width * perInch, inches.height * perInch];
  const element = svg(
    "svg",
    { width: `${inches.width}in`, height: `${inches.height}in`, viewBox: `0 0 ${boxWidth} ${boxHeight}` },
    svg("rect", { width: boxWidth, height: boxHeight, fill: PAPER.surface }),
    moved(content, PADDING, PADDING),
  );
  return { element, ...inches };
}
