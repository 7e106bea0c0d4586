/** Ticks for logarithmic and signed-log axes, as many as there is room to label. */

import { log10At, positionOf } from "./axes.js";
import { powerMarkup } from "./text.js";

/** @import {Range} from "../types.js" */
/** @import {Scale} from "./axes.js" */
/** @typedef {{position: number, markup: string}} Tick */

/**
 * The smallest of 1, 2, 5, 10, 20… times a power of ten that is at least `least`.
 * @param {number} least
 */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/**
 * The multiples of `step` in a range.
 * @param {Range} range
 * @param {number} step
 */
function multiples([low, high], step) {
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.max(0, Math.floor(high / step + 1e-9) - first + 1);
  return Array.from({ length }, (_, index) => (first + index) * step);
}

/**
 * Evenly spaced numbers, for a range so narrow that the axis is nearly linear.
 * @param {Range} range in units of 10^exponent
 * @param {number} exponent
 * @param {number} most
 * @returns {Tick[]} with the log10 of the size as position, and the sign in `markup`
 */
function evenTicks(range, exponent, most) {
  return multiples(range, roundStep((range[1] - range[0]) / most)).map((value) => {
    const [mantissa, carry] = value.toExponential(10).split("e").map(Number);
    const markup = value ? powerMarkup(mantissa, exponent + carry) : "0";
    return { position: Math.log10(Math.abs(value)) + exponent, markup };
  });
}

/**
 * @param {Range} range as log10
 * @param {number} most how many labels fit
 * @returns {Tick[]} with positions as log10
 */
export function logTicks([low, high], most) {
  const perDecade = most / (high - low);
  if (high - low < 0.9) {
    const exponent = Math.floor(high);
    return evenTicks([10 ** (low - exponent), 10 ** (high - exponent)], exponent, most);
  }
  const mantissas = perDecade >= 3.3 ? [1, 2, 5] : perDecade >= 2.1 && high - low < 2.5 ? [1, 3] : [1];
  const step = perDecade >= 1 ? 1 : roundStep(1 / perDecade);
  // 10^-2 and 10^2 read better as powers too, once their neighbours are.
  const powers = mantissas.length === 1 && (low <= -3 || high >= 3);
  const markup = (/** @type {number} */ mantissa, /** @type {number} */ exponent) =>
    powers && exponent ? `10<sup>${String(exponent).replace("-", "−")}</sup>` : powerMarkup(mantissa, exponent);
  return multiples([Math.floor(low), high], step)
    .flatMap((exponent) => mantissas.map((m) => ({ position: exponent + Math.log10(m), markup: markup(m, exponent) })))
    .filter(({ position }) => position >= low && position <= high);
}

/**
 * @param {Scale} axis
 * @param {Range} range
 * @param {number} most how many labels fit
 * @returns {Tick[]}
 */
export function signedLogTicks(axis, [low, high], most) {
  const gap = (high - low) / most;
  const reach = Math.max(Math.abs(low), Math.abs(high));
  const nearest = low > 0 ? low : high < 0 ? -high : gap;
  if (reach < 2 || high - low < 1) {
    const exponent = Math.floor(log10At(axis, reach));
    const scaled = (/** @type {number} */ end) => Math.sign(end) * 10 ** (log10At(axis, end) - exponent);
    return evenTicks([scaled(low), scaled(high)], exponent, most).map(({ position, markup }) => ({
      position: (markup.startsWith("−") ? -1 : 1) * positionOf(axis, position),
      markup,
    }));
  }
  const sizes = /** @type {Range} */ ([log10At(axis, nearest), log10At(axis, reach)]);
  const positive = [];
  for (const tick of logTicks(sizes, ((sizes[1] - sizes[0]) * Math.LN10) / gap).reverse()) {
    const position = positionOf(axis, tick.position);
    // Ticks crowd together where the axis turns linear.
    if ((positive.at(-1)?.position ?? Infinity) - position >= 0.9 * gap) positive.push({ ...tick, position });
  }
  const negative = positive.map(({ position, markup }) => ({ position: -position, markup: `−${markup}` }));
  return [...negative, { position: 0, markup: "0" }, ...positive.reverse()].filter(
    ({ position }) => position >= low && position <= high,
  );
}
