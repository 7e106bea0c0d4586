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
  const asPowers = low <= -3 || high >= 4;
  return multiples([Math.floor(low), high], step)
    .flatMap((exponent) =>
      mantissas.map((m) => ({ position: exponent + Math.log10(m), markup: powerMarkup(m, exponent, asPowers) })),
    )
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
  const sizes = /** @type {Range} */ ([log10At(axis, nearest * 0.99), log10At(axis, reach)]);
  const step = Math.max(1, roundStep(gap / Math.LN10));
  const exponents = multiples([Math.floor(sizes[0]), sizes[1]], step).reverse();
  const asPowers = exponents.some((exponent) => Math.abs(exponent) > 2);
  /** @type {Tick[]} */
  const positive = [];
  // Powers of ten come first, and the rest fill what room is left.
  for (const mantissa of step > 1 ? [1] : gap > 0.69 ? [1, 3] : [1, 2, 5]) {
    for (const exponent of exponents) {
      const position = positionOf(axis, exponent + Math.log10(mantissa));
      const clear = [0, ...positive.map((tick) => tick.position)].every((taken) => Math.abs(taken - position) >= gap);
      if (clear) positive.push({ position, markup: powerMarkup(mantissa, exponent, asPowers) });
    }
  }
  positive.sort((a, b) => b.position - a.position);
  const negative = positive.map(({ position, markup }) => ({ position: -position, markup: `−${markup}` }));
  return [...negative, { position: 0, markup: "0" }, ...positive.reverse()].filter(
    ({ position }) => position >= low && position <= high,
  );
}
