/** Search, filters and the choice of columns above the table of runs. */

import { button, checkbox, dropdown, popover, searchBox } from "../../app/controls.js";
import { el, fill, refill } from "../../app/dom.js";
import { setParams } from "../../app/state.js";
import { STATUS_KINDS } from "../../app/status.js";
import { filterButton, filterChip } from "./filters.js";

/** @typedef {import("../../app/controls.js").Choice} Choice */

/**
 * @typedef {object} Options What the stored runs offer to choose from.
 * @property {Choice[]} fields
 * @property {Choice[]} sweeps
 * @property {Choice[]} tags
 */

export const NARROWING = ["search", "status", "sweep", "tag", "filter"];
export const ALWAYS_SHOWN = ["number", "name", "status"];

export function clearFilters() {
  setParams(Object.fromEntries([...NARROWING, "page"].map((key) => [key, null])));
}

/**
 * @param {string} key
 * @param {Choice[]} choices
 * @param {URLSearchParams} params
 */
function narrowing(key, choices, params) {
  const value = params.get(key) ?? "";
  const gone = value && !choices.some((choice) => choice.value === value) ? [{ value, label: value }] : [];
  const all = [{ value: "", label: `Any ${key}` }, ...choices, ...gone];
  const attributes = { "aria-label": key[0].toUpperCase() + key.slice(1), "data-key": key };
  return (
    all.length > 1 && dropdown(all, value, (chosen) => setParams({ [key]: chosen || null, page: null }), attributes)
  );
}

/**
 * @param {() => Choice[]} fields
 * @param {() => string[]} shown
 */
function columnsButton(fields, shown) {
  return popover("Columns", (panel) => {
    const chosen = new Set(shown());
    const toggle = (/** @type {string} */ name, /** @type {boolean} */ checked) => {
      chosen[checked ? "add" : "delete"](name);
      setParams({ column: chosen.size ? [...chosen] : [""] });
    };
    const list = el("div", { class: "column-list" });
    const listMatches = (/** @type {string} */ text) => {
      const matches = fields().filter(
        ({ value, label }) =>
          !ALWAYS_SHOWN.includes(value) && `${value} ${label}`.toLowerCase().includes(text.toLowerCase()),
      );
      const groups = [...Map.groupBy(matches, ({ group }) => group)].map(([group, members]) => [
        el("p", { class: "caption" }, group),
        ...members.map(({ value, label }) => checkbox(label, chosen.has(value), (checked) => toggle(value, checked))),
      ]);
      fill(list, groups);
    };
    const reset = () => {
      panel.hidePopover();
      setParams({ column: null });
    };
    listMatches("");
    fill(
      panel,
      el("div", { class: "row" }, searchBox("Find a field", listMatches), button("Reset", reset, { class: "quiet" })),
      list,
    );
  });
}

/** @param {() => string[]} shownColumns */
export function runsToolbar(shownColumns) {
  /** @type {Choice[]} */
  let fields = [];
  let searched = "";
  const search = searchBox("Search runs", (text) => {
    searched = text;
    setParams({ search: text || null, page: null }, { replace: true });
  });
  const [choices, chips] = [el("span", { class: "contents" }), el("span", { class: "contents" })];
  const [filter, columns] = [filterButton(() => fields), columnsButton(() => fields, shownColumns)];
  const statuses = Object.keys(STATUS_KINDS).map((value) => ({ value, label: value }));
  return {
    element: el(
      "div",
      { class: "row runs-toolbar" },
      search,
      choices,
      filter,
      chips,
      el("span", { class: "spacer" }),
      columns,
    ),
    /**
     * @param {URLSearchParams} params
     * @param {Options} options
     */
    show(params, options) {
      fields = options.fields;
      // Only Back or a link may overwrite what is being typed.
      if ((params.get("search") ?? "") !== searched) search.value = searched = params.get("search") ?? "";
      const labelOf = (/** @type {string} */ name) => fields.find(({ value }) => value === name)?.label ?? name;
      const chosen = ["status", "sweep", "tag"].map((key) => params.get(key));
      refill(choices, [chosen, options.sweeps, options.tags], () => [
        narrowing("status", statuses, params),
        narrowing("sweep", options.sweeps, params),
        narrowing("tag", options.tags, params),
      ]);
      refill(chips, params.getAll("filter"), () => params.getAll("filter").map((one) => filterChip(one, labelOf)));
    },
  };
}
