/** An `Axis` as Plotly takes it. */

import { GLYPH_WIDTH, FONT_SIZE, escapeMarkup, shorten, wrap } from "./text.js";
import { logTicks, signedLogTicks } from "./ticks.js";

/** @import {Axis, Range} from "../types.js" */
/** @import {Look} from "./look.js" */

/**
 * The range of a logarithmic axis, as log10. Plotly would find one, but the ticks have to know it.
 * @param {Axis} axis
 * @param {(number | null)[]} points
 * @returns {Range}
 */
function fitLog({ scale }, points) {
  let [low, high] = [Infinity, -Infinity];
  for (const point of points) {
    const size = point === null ? NaN : scale === "log" ? Math.log10(point) : point;
    if (Number.isFinite(size)) [low, high] = [Math.min(low, size), Math.max(high, size)];
  }
  if (low > high) return [0, 1];
  const padding = high - low > 1e-6 ? 0.05 * (high - low) : 0.3;
  return [low - padding, high + padding];
}

/**
 * @param {Axis} axis
 * @param {Range | undefined} range
 * @param {{letter: "x" | "y", length: number, labelRoom: number}} room
 */
function ticksOf(axis, range, { letter, length, labelRoom }) {
  if (axis.ticks) {
    const { positions, labels } = axis.ticks;
    const longest = Math.max(...labels.map((label) => label.length)) * GLYPH_WIDTH + 8;
    const each = letter === "y" ? FONT_SIZE + 1 : Math.min(longest, 48);
    const every = Math.ceil((positions.length * each) / length);
    const kept = (/** @type {unknown} */ _, /** @type {number} */ index) => index % every === 0;
    const room = letter === "y" ? labelRoom : Math.max(6, Math.floor((every * length) / labels.length / GLYPH_WIDTH));
    const ticktext = labels.filter(kept).map((label) => escapeMarkup(shorten(label, room)));
    return { tickvals: positions.filter(kept), ticktext, showgrid: letter === "y" };
  }
  const most = Math.max(2, length / (letter === "x" ? 58 : 30));
  if (axis.scale === "linear" || !range) {
    return { nticks: Math.ceil(Math.min(most, letter === "x" ? 10 : 7)) + 1, tickformat: axis.percent ? "~%" : "" };
  }
  const ticks =
    axis.scale === "signed_log" ? signedLogTicks(axis, range, 1.45 * most) : logTicks(range, Math.min(most, 11));
  return {
    tickvals: ticks.map(({ position }) => (axis.scale === "log" ? 10 ** position : position)),
    ticktext: ticks.map(({ markup }) => markup),
  };
}

/**
 * @param {Axis} axis
 * @param {{letter: "x" | "y", length: number, labelRoom: number, zoomed?: Range, points: () => (number | null)[]}} at
 * @param {Look} look
 */
export function axisLayout(axis, at, look) {
  const logarithmic = axis.scale === "log" || axis.scale === "exponent";
  const range = at.zoomed ?? axis.range ?? (logarithmic ? fitLog(axis, at.points()) : undefined);
  // The unit is added here so that no edited title can lose it.
  const unit = axis.scale === "linear" && axis.unit ? ` (×10<sup>${String(axis.unit).replace("-", "−")}</sup>)` : "";
  const lines = wrap(axis.title, at.length + 70).map(escapeMarkup);
  return {
    type: axis.scale === "log" ? "log" : "linear",
    title: { text: lines.join("<br>") + unit, standoff: 7, font: { size: FONT_SIZE, color: look.muted } },
    ...(range ? { range: [...range], autorange: false } : { autorange: true }),
    rangemode: axis.fromZero ? "tozero" : "normal",
    fixedrange: Boolean(axis.fixed),
    // The zoom comes from the URL. Plotly keeps a drag of its own only until that has caught up.
    uirevision: `${axis.key} ${range}`,
    exponentformat: "power",
    minexponent: 4,
    tickangle: 0,
    tickfont: { size: FONT_SIZE - 1, color: look.muted },
    ticks: "outside",
    ticklen: 4,
    tickcolor: look.axis,
    showline: true,
    linecolor: look.axis,
    gridcolor: look.grid,
    zeroline: false,
    ...ticksOf(axis, range, at),
  };
}
