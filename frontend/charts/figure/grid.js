/** Where the panels of a figure go, in pixels. */

import { GLYPH_WIDTH, wrap } from "./text.js";

/** @import {Chart, Panel} from "../types.js" */
/** @typedef {{left: number, top: number, width: number, height: number}} Box */

export const LINE_HEIGHT = 16;
const RIGHT = 16;
const BOTTOM = 48;
const ROW_GAP = 12;
const MOST_COLUMNS = 3;

/**
 * How many characters of a category's name are shown.
 * @param {number} cellWidth
 */
export function labelRoom(cellWidth) {
  return Math.max(8, Math.floor((0.42 * cellWidth) / GLYPH_WIDTH));
}

/**
 * The room for a y axis's labels and title.
 * @param {Panel} panel
 * @param {number} cellWidth
 */
function estimateGutter({ y }, cellWidth) {
  const title = y.title ? 26 : 2;
  if (!y.ticks) return title + (y.scale === "linear" && (y.percent || y.fixed) ? 40 : 50);
  const longest = Math.max(0, ...y.ticks.labels.map((label) => label.length));
  return title + 12 + Math.min(longest, labelRoom(cellWidth)) * GLYPH_WIDTH * (longest > 12 ? 0.93 : 1.05);
}

/**
 * On a screen, a lone panel fits a laptop's window with its legend, and a row of narrow ones has room for ticks.
 * @param {number} width
 * @param {number} rows
 * @param {number} columns
 * @param {boolean} [onScreen]
 */
function naturalHeight(width, rows, columns, onScreen) {
  const height = Math.min(0.8 * width, rows > 1 ? 200 : columns > 1 ? 340 : 400);
  if (!onScreen || rows > 1) return height;
  return Math.max(220, columns > 1 ? height : Math.min(height, 0.42 * width));
}

/**
 * @param {Chart} chart
 * @param {Omit<import("./figure.js").FigureOptions, "look">} size
 * @returns {{boxes: Box[], titles: string[][], cellWidth: number, height: number}}
 */
export function arrange({ panels, panelHeight }, size) {
  const { width, height, columns: wanted, leastPanelWidth = 300, gutter, onScreen } = size;
  // Three narrow panels in a row read better than two and an orphan.
  const least = panels.length === 3 ? Math.min(leastPanelWidth, 235) : leastPanelWidth;
  const most = Math.max(1, Math.min(MOST_COLUMNS, Math.floor(width / least)));
  // Four panels make a square, not a row of three and an orphan.
  const columns = Math.min(wanted || Math.ceil(panels.length / Math.ceil(panels.length / most)), panels.length);
  const rows = Math.ceil(panels.length / columns);
  const cellWidth = width / columns;
  const left = gutter ?? Math.max(...panels.map((panel) => estimateGutter(panel, cellWidth)));
  const plotWidth = cellWidth - left - RIGHT;
  const titles = panels.map(({ title }) => wrap(title ?? "", plotWidth + RIGHT).slice(0, 3));
  const lines = Math.max(...panels.map(({ subtitle }, index) => titles[index].length + (subtitle ? 1 : 0)));
  const top = lines * LINE_HEIGHT + 10;
  const natural = panelHeight ?? Math.round(naturalHeight(plotWidth, rows, columns, onScreen));
  const total = height ?? rows * (top + natural + BOTTOM + ROW_GAP) - ROW_GAP;
  const cellHeight = (total + ROW_GAP) / rows;
  const boxes = panels.map((_, index) => ({
    left: (index % columns) * cellWidth + left,
    top: Math.floor(index / columns) * cellHeight + top,
    width: plotWidth,
    height: cellHeight - top - BOTTOM - ROW_GAP,
  }));
  return { boxes, titles, cellWidth, height: total };
}
