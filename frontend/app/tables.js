/** Plain tables and lists of facts, and paging. */

import { button } from "./controls.js";
import { el } from "./dom.js";
import { formatCount } from "./format.js";
import { numberParam, setParams } from "./state.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {string | {label: string, numeric?: boolean, unseen?: boolean}} Heading */

/** The heading over a column of buttons, for screen readers alone. */
export const ACTIONS = { label: "Actions", numeric: true, unseen: true };

/** @param {string} label */
export function numeric(label) {
  return { label, numeric: true };
}

/**
 * @param {readonly Heading[]} headings
 * @param {readonly (readonly Child[])[]} rows
 */
export function table(headings, rows) {
  const columns = headings.map((heading) => (typeof heading === "string" ? { label: heading } : heading));
  const align = (/** @type {number} */ place) => (columns[place].numeric ? "number" : null);
  const head = columns.map(({ label, unseen }, place) =>
    el("th", { scope: "col", class: align(place) }, el("span", { class: unseen && "visually-hidden" }, label)),
  );
  const body = rows.map((row) =>
    el(
      "tr",
      null,
      row.map((cell, place) => el("td", { class: align(place) }, cell)),
    ),
  );
  return el("table", { class: "table" }, el("thead", null, el("tr", null, head)), el("tbody", null, body));
}

/**
 * Names beside their values. A pair without a value is left out.
 * @param {readonly (readonly [string, Child])[]} pairs
 */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value !== null && value !== undefined && value !== false);
  return el(
    "dl",
    { class: "facts" },
    known.map(([name, value]) => [el("dt", null, name), el("dd", null, value)]),
  );
}

/**
 * A box whose content may be wider than the page, which the keyboard can scroll too.
 * @param {string} label
 * @param {...Child} content
 */
export function scrollingCard(label, ...content) {
  return el("div", { class: "card flush", role: "region", "aria-label": label, tabindex: 0 }, ...content);
}

/**
 * The `page` parameter, from 1.
 * @param {URLSearchParams} params
 */
export function pageNumber(params) {
  return Math.min(Math.max(1, Math.floor(numberParam(params, "page") ?? 1)), 1e6);
}

/**
 * Moves to the last page where the URL's is past the end, as after a delete.
 * @param {number} page
 * @param {number} size
 * @param {number} total
 * @returns {boolean} whether it moved
 */
export function leaveEmptyPage(page, size, total) {
  const last = Math.max(1, Math.ceil(total / size));
  if (page > last) setParams({ page: last > 1 ? last : null }, { replace: true });
  return page > last;
}

/**
 * @param {number} page
 * @param {number} size
 * @param {number} total
 */
export function pager(page, size, total) {
  const [first, last] = [(page - 1) * size + 1, Math.min(page * size, total)];
  const turn = (/** @type {number} */ to) => () => setParams({ page: to > 1 ? to : null });
  return [
    el("span", { class: "muted" }, `${formatCount(first)}–${formatCount(last)} of ${formatCount(total)}`),
    total > size && button("Previous", turn(page - 1), { disabled: page === 1 }),
    total > size && button("Next", turn(page + 1), { disabled: last === total }),
  ];
}
