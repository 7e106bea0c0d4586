/** The legend of an exported figure. Plotly's would scroll, and so lose entries, where they are many. */

import { MARK_WIDTH, markShapes, svg } from "../card/marks.js";
import { FONT_SIZE, printable, shorten, wrap } from "../figure/text.js";

/** @import {LegendEntry} from "../types.js" */

const SIZE = FONT_SIZE - 1;
const LINE = 15;
const TEXT_LEFT = MARK_WIDTH + 5;
const COLUMN_GAP = 14;

/**
 * @param {string} font as in CSS
 * @returns {(text: string) => number}
 */
export function textMeasurer(font) {
  const context = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));
  context.font = font;
  return (text) => context.measureText(text).width;
}

/**
 * Columns of entries: as many as fit, or one.
 * @param {LegendEntry[]} entries
 * @param {{width: number, font: string, oneColumn: boolean}} room
 */
export function paperLegend(entries, { width, font, oneColumn }) {
  const measure = textMeasurer(`${SIZE}px ${font}`);
  const textRoom = width - TEXT_LEFT;
  const fitted = (/** @type {string} */ line) =>
    measure(line) > textRoom
      ? shorten(line, Math.max(5, Math.floor((line.length * textRoom) / measure(line)) - 2))
      : line;
  const items = entries.map((entry) => {
    const lines = wrap(printable(entry.label), textRoom, measure).map(fitted);
    return { entry, lines, width: TEXT_LEFT + Math.max(0, ...lines.map(measure)) };
  });
  const widthOf = (/** @type {typeof items} */ column) => Math.max(...column.map((item) => item.width));
  const total = (/** @type {(typeof items)[]} */ all) =>
    all.reduce((sum, one) => sum + widthOf(one) + COLUMN_GAP, -COLUMN_GAP);
  let columns = [items];
  for (let rows = 1; !oneColumn && rows < items.length; rows++) {
    const split = [...Map.groupBy(items, (_, index) => Math.floor(index / rows)).values()];
    if (total(split) > width) continue;
    columns = split;
    break;
  }
  const group = svg("g", { class: "legend", "font-family": font, "font-size": SIZE });
  let [left, height] = [0, 0];
  for (const column of columns) {
    let top = 0;
    for (const { entry, lines } of column) {
      const texts = lines.map((line, index) => svg("text", { x: TEXT_LEFT, y: index * LINE + 0.35 * SIZE }, line));
      group.append(svg("g", { transform: `translate(${left},${top + LINE / 2})` }, ...markShapes(entry), ...texts));
      top += lines.length * LINE;
    }
    [left, height] = [left + widthOf(column) + COLUMN_GAP, Math.max(height, top)];
  }
  return { group, width: total(columns), height };
}
