/** Filters on any field, written `FIELD:OP:VALUE` in the URL as in the API. */

import { api } from "../../app/api.js";
import { button, dropdown, labelled, notice, popover } from "../../app/controls.js";
import { messageOf } from "../../app/dialogs.js";
import { el, fill } from "../../app/dom.js";
import { readState, setParams } from "../../app/state.js";

/** @typedef {import("../../app/controls.js").Choice} Choice */

/** @type {Record<string, string>} */
const OPERATORS = { eq: "=", ne: "≠", lt: "<", le: "≤", gt: ">", ge: "≥", contains: "contains" };
const FILTER = new RegExp(`^(.+?):(${Object.keys(OPERATORS).join("|")}):(.*)$`, "s");

const currentFilters = () => readState().params.getAll("filter");

/**
 * The table shows errors as percentages, and the API takes shares.
 * @param {string} field
 * @param {string} text
 */
function asShare(field, text) {
  const percent = field.endsWith("_error") && text.match(/^(\d+\.?\d*|\.\d+)\s*%$/);
  return percent ? String(Number(`${percent[1]}e-2`)) : text;
}

/** @param {() => Choice[]} fields */
export function filterButton(fields) {
  return popover("Add filter", (panel) => {
    const suggest = () => (value.placeholder = field.value.endsWith("_error") ? "0.05 or 5%" : "");
    const field = dropdown(fields(), "test_error", suggest, { autofocus: true });
    const operator = dropdown(
      Object.entries(OPERATORS).map(([op, label]) => ({ value: op, label })),
      "eq",
      () => {},
    );
    const value = el("input", { required: true, size: 12, autocomplete: "off" });
    const problem = el("div", { class: "contents" });
    const onsubmit = async (/** @type {Event} */ event) => {
      event.preventDefault();
      const filter = `${field.value}:${operator.value}:${asShare(field.value, value.value.trim())}`;
      try {
        await api.get("runs", { query: { filter, limit: 1 } });
        panel.hidePopover();
        setParams({ filter: [...new Set([...currentFilters(), filter])], page: null });
      } catch (error) {
        fill(problem, notice("error", messageOf(error)));
      }
    };
    const controls = [labelled("Field", field), labelled("Is", operator), labelled("Value", value)];
    const apply = el("button", { class: "button primary" }, "Apply");
    suggest();
    fill(
      panel,
      el("form", { class: "stack filter-form", onsubmit }, el("div", { class: "toolbar" }, controls, apply), problem),
    );
  });
}

/**
 * @param {string} filter
 * @param {(name: string) => string} labelOf
 */
export function filterChip(filter, labelOf) {
  const [, name, operator, value] = filter.match(FILTER) ?? [];
  const text = name ? `${labelOf(name)} ${OPERATORS[operator]} ${value}` : filter;
  const remove = () => setParams({ filter: currentFilters().filter((other) => other !== filter), page: null });
  return el(
    "span",
    { class: "chip" },
    text,
    button("×", remove, { class: "quiet small", "aria-label": `Remove the filter ${text}` }),
  );
}
