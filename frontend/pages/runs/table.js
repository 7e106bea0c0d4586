/** The table of runs. Its ticks are the selection that the charts show. */

import { runColor } from "../../app/colors.js";
import { badge, menu, swatch } from "../../app/controls.js";
import { el, keyedList, refill } from "../../app/dom.js";
import { selectedIds, selectRuns } from "../../app/selection.js";
import { linkTo, setParams } from "../../app/state.js";
import { progressBar, statusBadges, statusInputs } from "../../app/status.js";
import { commandsFor } from "./actions.js";

/** @typedef {import("../../app/view.js").Run} Run */
/** @typedef {import("./columns.js").Column} Column */
/** @typedef {{runs: Run[], columns: Column[], sweeps: import("../../app/controls.js").Choice[]}} Shown */

export const NEWEST_FIRST = "-number";

/**
 * @param {readonly string[]} ids
 * @param {boolean} ticked
 */
function tick(ids, ticked) {
  const others = (selectedIds() ?? []).filter((id) => !ids.includes(id));
  const chosen = ticked ? [...others, ...ids] : others;
  selectRuns(chosen.length ? chosen : null);
}

/**
 * A click sorts ascending, the next descending, and the third goes back to the newest first.
 * @param {Pick<Column, "name" | "label" | "numeric">} column
 * @param {string} sort
 */
function sortingHeading({ name, label, numeric }, sort) {
  const order = sort === name ? "ascending" : sort === `-${name}` ? "descending" : null;
  const next = !order || sort === NEWEST_FIRST ? name : order === "ascending" ? `-${name}` : NEWEST_FIRST;
  const onclick = () => setParams({ sort: next === NEWEST_FIRST ? null : next, page: null });
  // A dotted name may break after its dots, which keeps its column narrow.
  const text = label.split(/(?<=\.)/).map((part, place) => [place > 0 && el("wbr"), part]);
  const control = el("button", { type: "button", class: "sorter", "data-key": name, onclick }, text);
  return el("th", { scope: "col", class: numeric && "number", "aria-sort": order }, control);
}

/**
 * @param {Run} run
 * @param {() => Shown} shown
 */
function runRow(run, shown) {
  const box = el("input", { type: "checkbox", onchange: () => tick([run.id], box.checked) });
  const [link, extras] = [el("a"), el("span", { class: "badges" })];
  const status = el("div", { class: "badges status" });
  const actions = menu("Actions", () => commandsFor([run]), { class: "quiet small dots" });
  const before = [
    el("td", { class: "tick" }, box),
    el("td", { class: "number muted" }, run.number),
    el(
      "th",
      { scope: "row", class: "name" },
      el("div", { class: "run-name" }, swatch(runColor(run)), el("div", null, link, extras)),
    ),
    el("td", null, status),
  ];
  const after = el("td", { class: "row-actions" }, actions);
  const element = el("tr");
  const showCells = keyedList(
    element,
    (/** @type {Column | HTMLElement} */ part) =>
      part instanceof HTMLElement ? `fixed ${before.indexOf(/** @type {any} */ (part))}` : `column ${part.name}`,
    (part) => {
      if (part instanceof HTMLElement) return { element: part, update() {} };
      const cell = el("td");
      const updateCell = (/** @type {Column | HTMLElement} */ column) => {
        cell.classList.toggle("number", "numeric" in column && column.numeric === true);
        refill(cell, [part.value(run)], () => part.cell(run));
      };
      return { element: cell, update: updateCell };
    },
  );
  const update = (/** @type {Run} */ latest) => {
    run = latest;
    box.checked = selectedIds()?.includes(run.id) ?? false;
    box.ariaLabel = `Select ${run.name}`;
    link.href = linkTo("run", { id: run.id });
    link.title = run.name;
    refill(link, run.name, () => run.name);
    const sweep = shown().sweeps.find(({ value }) => value === run.sweep_id)?.label;
    refill(extras, [run.tags, run.notes, sweep], () => [
      sweep && el("span", { class: "muted small truncate", title: `In the sweep “${sweep}”` }, sweep),
      run.tags.map((tag) => badge(tag)),
      run.notes && el("span", { class: "muted small explained", title: run.notes }, "notes"),
    ]);
    refill(status, statusInputs(run), () => [statusBadges(run), progressBar(run)]);
    showCells([...before, ...shown().columns, after]);
  };
  return { element, update };
}

export function runsTable() {
  /** @type {Shown} */
  let shown = { runs: [], columns: [], sweeps: [] };
  const tickPage = () =>
    tick(
      shown.runs.map(({ id }) => id),
      all.checked,
    );
  const all = el("input", {
    type: "checkbox",
    "aria-label": "Select all on this page",
    "data-key": "all",
    onchange: tickPage,
  });
  const [head, body] = [el("tr"), el("tbody")];
  const showRows = keyedList(
    body,
    (/** @type {Run} */ run) => run.id,
    (run) => runRow(run, () => shown),
  );
  const fixed = [
    { name: "number", label: "#", numeric: true },
    { name: "name", label: "Name" },
    { name: "status", label: "Status" },
  ];
  return {
    element: el("table", { class: "table runs-table" }, el("thead", null, head), body),
    /**
     * @param {Shown} content
     * @param {string} sort
     */
    show(content, sort) {
      const { runs, columns } = (shown = content);
      refill(head, [columns.map(({ name, numeric }) => [name, numeric]), sort], () => [
        el("th", { scope: "col", class: "tick" }, all),
        [...fixed, ...columns].map((column) => sortingHeading(column, sort)),
        el("th", { scope: "col", class: "row-actions" }, el("span", { class: "visually-hidden" }, "Actions")),
      ]);
      const ticked = runs.filter((run) => selectedIds()?.includes(run.id)).length;
      all.checked = ticked > 0 && ticked === runs.length;
      all.indeterminate = ticked > 0 && ticked < runs.length;
      showRows(runs);
    },
  };
}
