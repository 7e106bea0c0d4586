/** The examples in a range of margins: pictures, or rows of features. */

import { button } from "../../app/controls.js";
import { el } from "../../app/dom.js";
import { MISSING, formatCount, formatNumber } from "../../app/format.js";

/** @import {ParamChanges, Schemas} from "../types.js" */
/** @typedef {Schemas["ExamplePage"]} ExamplePage */
/** @typedef {{title: string, page: ExamplePage, param: string, offset: number, size: number}} Section */

/**
 * @param {ExamplePage} page
 * @param {number | null} label
 */
export const className = ({ class_names: names }, label) => (label === null ? null : (names[label] ?? String(label)));

/**
 * @param {ExamplePage} page
 * @param {Schemas["Example"]} example
 * @param {boolean} withOriginal
 * @returns {{name: string, text: string, wrong?: boolean}[]}
 */
function facts(page, example, withOriginal) {
  const name = (/** @type {number | null} */ label) => className(page, label) ?? MISSING;
  return [
    { name: "Margin", text: formatNumber(example.margin) },
    { name: "Label", text: name(example.label) },
    ...(withOriginal ? [{ name: "Original", text: name(example.original_label) }] : []),
    {
      name: "Predicted",
      text: `${example.margin <= 0 ? "✗ " : ""}${name(example.prediction)}`,
      wrong: example.margin <= 0,
    },
  ];
}

/**
 * @param {ExamplePage} page
 * @param {boolean} withOriginal
 */
function pictures(page, withOriginal) {
  const item = (/** @type {Schemas["Example"]} */ example) => {
    const which = `Example ${example.source_index} of the data set`;
    const lines = facts(page, example, withOriginal).flatMap(({ name, text, wrong }) => [
      el("dt", null, name),
      el("dd", { class: wrong ? "truncate wrong" : "truncate", title: text }, text),
    ]);
    return el(
      "li",
      { "data-index": example.index },
      el("img", { src: example.image, alt: which, title: which }),
      el("dl", null, lines),
    );
  };
  return el("ul", null, page.items.map(item));
}

/**
 * @param {Section} section
 * @param {boolean} withOriginal
 */
function featureRows({ page, title }, withOriginal) {
  const features = (page.items[0].row ?? []).map((_, index) => page.feature_names[index] ?? `x${index}`);
  const headings = ["Example", ...facts(page, page.items[0], withOriginal).map(({ name }) => name), ...features];
  const row = (/** @type {Schemas["Example"]} */ example) =>
    el(
      "tr",
      { "data-index": example.index },
      el("th", { scope: "row", class: "number" }, example.source_index),
      facts(page, example, withOriginal).map(({ text, wrong }) =>
        el("td", { class: wrong ? "number wrong" : "number" }, text),
      ),
      example.row?.map((value) => el("td", { class: "number" }, String(Number(value.toPrecision(6))))),
    );
  const head = el(
    "tr",
    null,
    headings.map((text) => el("th", { scope: "col", class: "number" }, text)),
  );
  const table = el("table", { class: "table" }, el("thead", null, head), el("tbody", null, page.items.map(row)));
  return el("div", { class: "chart-table", tabindex: 0, role: "group", "aria-label": title, "data-key": title }, table);
}

/**
 * @param {Section} section
 * @param {(changes: ParamChanges) => void} change
 */
function heading({ title, page: { items, total }, param, offset, size }, change) {
  const shown =
    items.length && items.length < total
      ? `${formatCount(offset + 1)} to ${formatCount(offset + items.length)} of `
      : "";
  const turn = (/** @type {string} */ label, /** @type {number} */ to, /** @type {boolean} */ disabled) => {
    const names = { "data-key": `${param} ${label}`, "aria-label": `${label}: ${title}` };
    return button(label, () => change({ [param]: to > 0 ? to : null }), { class: "small", disabled, ...names });
  };
  const previous = Math.min(offset, Math.ceil(total / size) * size) - size;
  const pager = [turn("Previous", previous, offset === 0), turn("Next", offset + size, offset + size >= total)];
  const count = el("span", { class: "muted spacer" }, shown + formatCount(total));
  return el("div", { class: "row" }, el("h3", null, title), count, (total > size || offset > 0) && pager);
}

/**
 * @param {Section[]} sections
 * @param {(changes: ParamChanges) => void} change
 */
export function gallery(sections, change) {
  const withOriginal = sections.length > 1;
  const content = (/** @type {Section} */ section) => {
    const { items, total } = section.page;
    if (!items.length)
      return el("p", { class: "muted" }, total ? "There are no more." : "None has a margin in this range.");
    return items[0].image ? pictures(section.page, withOriginal) : featureRows(section, withOriginal);
  };
  return el(
    "div",
    { class: "examples" },
    sections.map((section) => el("section", null, heading(section, change), content(section))),
  );
}
