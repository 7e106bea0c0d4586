/** The formulas behind a chart, as native MathML. */

import { el } from "../../app/dom.js";

/** @import {CatalogItem} from "../types.js" */

const ELEMENTS = /^(math|m(row|i|n|o|text|space|style|padded|frac|sqrt|root|sub|sup|subsup|under|over|underover))$/;
const ATTRIBUTES = /^(stretchy|fence|form|accent|mathvariant|width|[lr]space|m(in|ax)size|displaystyle|movablelimits)$/;

/**
 * A copy that holds nothing but presentation.
 * @param {Node} node
 * @returns {Node}
 */
function presentation(node) {
  if (!(node instanceof Element) || !ELEMENTS.test(node.localName)) return new Text(node.textContent ?? "");
  const copy = document.createElementNS("http://www.w3.org/1998/Math/MathML", node.localName);
  for (const { name, value } of node.attributes) if (ATTRIBUTES.test(name)) copy.setAttribute(name, value);
  copy.append(...[...node.childNodes].map(presentation));
  // An opening bar would grow with its whole row, and the closing one, which carries a subscript, would not.
  if (node.localName === "mo" && /^[‖∥|]$/.test(node.textContent ?? "")) copy.setAttribute("stretchy", "false");
  if (node.localName === "mi" && node.textContent === "ln") copy.classList.add("operator");
  return copy;
}

/** @param {CatalogItem} item */
function formula({ mathml, formula: text, custom }) {
  if (custom || !mathml) return text ? el("code", null, text) : null;
  return presentation(new DOMParser().parseFromString(mathml, "application/xml").documentElement);
}

/** @param {CatalogItem[]} items */
export function formulaList(items) {
  const distinct = [...new Map(items.map((item) => [item.name, item])).values()].filter((item) => item.formula);
  const entry = (/** @type {CatalogItem} */ item) =>
    el(
      "div",
      { title: item.description || null },
      el("dt", null, item.label, item.source && el("span", null, ` · ${item.source}`)),
      el("dd", null, formula(item)),
    );
  return distinct.length ? el("dl", { class: "chart-formulas" }, distinct.map(entry)) : null;
}
