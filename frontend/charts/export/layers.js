/** What Plotly draws of a chart, as SVG elements. */

import { el } from "../../app/dom.js";
import { svg } from "../card/marks.js";
import { loadPlotly } from "../card/plotly.js";
import { axisSuffix, toFigure } from "../figure/figure.js";
import { arrange } from "../figure/grid.js";

/** @import {Chart} from "../types.js" */
/** @import {FigureOptions} from "../figure/figure.js" */

/**
 * How far the labels and titles of the y axes reach to the left of their panels.
 * @param {HTMLElement} stage
 * @param {import("../figure/grid.js").Box[]} boxes
 */
function measureGutter(stage, boxes) {
  const origin = stage.getBoundingClientRect().left;
  const reaches = boxes.flatMap((box, index) => {
    const texts = stage.querySelectorAll(`.y${axisSuffix(index)}tick text, .y${axisSuffix(index)}title`);
    return [...texts].map((text) => origin + box.left - text.getBoundingClientRect().left);
  });
  return Math.ceil(Math.max(8, ...reaches)) + 3;
}

/**
 * Plotly's own export decodes entities twice, which breaks on a name such as "R&D; 2". So this takes its layers.
 * @param {Chart} chart
 * @param {FigureOptions} options
 */
export async function drawLayers(chart, options) {
  await loadPlotly();
  const stage = el("div", { "aria-hidden": true, style: { position: "fixed", left: "-100000px", top: "0" } });
  const draw = (/** @type {number} */ gutter) => {
    const { data, layout } = toFigure(chart, { ...options, gutter });
    return Plotly.newPlot(stage, data, layout, { staticPlot: true });
  };
  document.body.append(stage);
  try {
    // A first draft with room to spare shows how little is needed: a paper has no space to waste.
    const ample = arrange(chart, options).boxes[0].left + 16;
    await draw(ample);
    const gutter = measureGutter(stage, arrange(chart, { ...options, gutter: ample }).boxes);
    await draw(gutter);
    const layers = svg("g", {}, ...[...stage.querySelectorAll("svg.main-svg > *")].map((one) => one.cloneNode(true)));
    for (const node of layers.querySelectorAll(".draglayer, .hoverlayer, .zoomlayer")) node.remove();
    for (const node of layers.querySelectorAll("[data-unformatted]")) node.removeAttribute("data-unformatted");
    return { layers, ...arrange(chart, { ...options, gutter }) };
  } finally {
    Plotly.purge(stage);
    stage.remove();
  }
}
