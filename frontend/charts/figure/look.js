/** The colours and type of a figure, on the screen and on paper. */

import { themeColor } from "../../app/colors.js";

/**
 * @typedef {object} Look
 * @property {string} font
 * @property {string} text
 * @property {string} muted
 * @property {string} axis
 * @property {string} grid
 * @property {string} surface
 * @property {string} accent
 */

/** For marks that belong to no run. It shows on a light and on a dark page. */
export const NEUTRAL = "#7d8594";

/** How a test set's curve differs from a training set's. */
export const TEST_DASH = "2px,2.5px";

/** Runs keep their colours, so two of a selection can share one. Their lines then differ by these dashes. */
export const DASHES = [undefined, "7px,3px", "9px,3px,2px,3px", "14px,4px", "4px,3px"];

const SYMBOLS = /** @type {const} */ (["circle", "square", "triangle-up", "diamond", "triangle-down"]);

/**
 * The shape of the points of a run whose lines have this dash, as Plotly names it.
 * @param {string} [dash]
 */
export const symbolFor = (dash) => SYMBOLS[DASHES.indexOf(dash)] ?? "circle";

export const PAPER_FONTS = {
  sans: "Helvetica, Arial, 'Liberation Sans', sans-serif",
  serif: "'Times New Roman', Times, 'Liberation Serif', serif",
};

/** @type {Look} */
export const PAPER = {
  font: PAPER_FONTS.sans,
  text: "#000000",
  muted: "#333333",
  axis: "#333333",
  grid: "#ebebeb",
  surface: "#ffffff",
  accent: "#1f63c4",
};

/** @returns {Look} */
export function screenLook() {
  return {
    font: themeColor("--font"),
    text: themeColor("--text"),
    muted: themeColor("--text-muted"),
    axis: themeColor("--border-strong"),
    grid: themeColor("--grid"),
    surface: themeColor("--surface"),
    accent: themeColor("--accent"),
  };
}
