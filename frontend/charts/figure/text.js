/** Text on its way into a figure. */

export const FONT_SIZE = 12;

// Plots are laid out before any text is drawn, so widths are estimated from a generous average glyph.
export const GLYPH_WIDTH = 0.55 * FONT_SIZE;

/**
 * Text on one line, without the characters that XML forbids.
 * @param {string} text
 */
export function printable(text) {
  return text.toWellFormed().replace(/[\p{Cc}\ufffe\uffff]/gu, " ");
}

/**
 * Plotly reads tags in any text, `%{…}` in templates, and TeX between dollar signs.
 * @param {string} text
 */
export function escapeMarkup(text) {
  return printable(text).replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);
}

/**
 * Keeps both ends, since names tend to differ at the last one.
 * @param {string} text
 * @param {number} length
 */
export function shorten(text, length) {
  const characters = [...text];
  if (characters.length <= length) return text;
  const half = Math.floor((length - 1) / 2);
  return [...characters.slice(0, half), "…", ...characters.slice(-half)].join("");
}

/**
 * Breaks at spaces into lines that fit, as far as the words allow.
 * @param {string} text
 * @param {number} width in pixels
 * @param {(text: string) => number} [measure]
 */
export function wrap(text, width, measure = (line) => line.length * GLYPH_WIDTH) {
  /** @type {string[]} */
  const lines = [];
  for (const word of text.split(" ").filter(Boolean)) {
    const longer = `${lines.at(-1)} ${word}`;
    if (lines.length && measure(longer) <= width) lines[lines.length - 1] = longer;
    else lines.push(word);
  }
  return lines;
}

/**
 * Plotly markup for mantissa·10^exponent: a plain number near 1, and otherwise a power.
 * @param {number} mantissa
 * @param {number} exponent
 * @param {boolean} [asPower] for a tick whose neighbours are powers
 */
export function powerMarkup(mantissa, exponent, asPower = false) {
  const size = Math.abs(mantissa);
  const text = (asPower ? exponent === 0 : exponent >= -3 && exponent <= 3)
    ? String(Number(`${size}e${exponent}`))
    : `${size === 1 ? "" : `${size}×`}10<sup>${exponent}</sup>`;
  return `${mantissa < 0 ? "-" : ""}${text}`.replaceAll("-", "−");
}
