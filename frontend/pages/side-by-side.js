/** The selected runs in columns, with only the fields that differ. */

import { runColor } from "../app/colors.js";
import { checkbox, swatch } from "../app/controls.js";
import { el, fill, refill } from "../app/dom.js";
import { formatValue, MISSING, plural } from "../app/format.js";
import { linkTo, setParams } from "../app/state.js";
import { scrollingCard } from "../app/tables.js";
import { columnFor, loadLabels } from "./runs/columns.js";

/** @typedef {import("../app/view.js").Run} Run */
/** @typedef {{label: string, values: unknown[], cells: import("../app/dom.js").Child[]}} Row */

const RESULTS = ["status", "epoch", "train_error", "test_error", "fitted"];
const HASH_DIGITS = 12;

/** @param {Record<string, unknown>[]} records */
function keysOf(records) {
  return [...new Set(records.flatMap(Object.keys))];
}

/**
 * @param {Run[]} runs
 * @param {Map<string, string>} labels
 * @returns {[string, Row[]][]}
 */
function groupsOf(runs, labels) {
  const row = (/** @type {string} */ name) => {
    const { label, value, cell } = columnFor(name, labels);
    return { label, values: runs.map(value), cells: runs.map(cell) };
  };
  const setUp = runs.map(
    (run) =>
      /** @type {Record<string, unknown>} */ ({ data_hash: run.data_hash?.slice(0, HASH_DIGITS), ...run.environment }),
  );
  const setUpRow = (/** @type {string} */ label) => {
    const values = setUp.map((one) => one[label]);
    return { label, values, cells: values.map(formatValue) };
  };
  // Runs of several kinds bring their fields in turn, so each section is gathered again.
  const sections = Map.groupBy(keysOf(runs.map((run) => run.fields)), (name) => name.split(".")[0]);
  return [
    ["Spec", [...sections.values()].flat().map(row)],
    ["Results", RESULTS.map(row)],
    ["Measures at the last snapshot", keysOf(runs.map((run) => run.measures)).map((name) => row(`measures.${name}`))],
    ["Environment", keysOf(setUp).map(setUpRow)],
  ];
}

/** @param {Row} row */
function differs({ values }) {
  return new Set(values.map((value) => JSON.stringify(value ?? null))).size > 1;
}

/**
 * @param {Run[]} runs
 * @param {[string, Row[]][]} groups
 */
function comparison(runs, groups) {
  const heading = (/** @type {Run} */ run) => {
    const link = el("a", { href: linkTo("run", { id: run.id }), title: run.name, "data-key": run.id }, run.name);
    return el("th", { scope: "col" }, el("div", { class: "run-name" }, swatch(runColor(run)), link));
  };
  const line = (/** @type {Row} */ { label, cells }) =>
    el(
      "tr",
      null,
      el("th", { scope: "row" }, label),
      cells.map((cell) => el("td", null, cell ?? MISSING)),
    );
  const body = (/** @type {[string, Row[]]} */ [title, rows]) => {
    const caption = el("th", { scope: "rowgroup", colspan: runs.length + 1 }, el("span", null, title));
    return el("tbody", null, el("tr", { class: "group" }, caption), rows.map(line));
  };
  const head = el("thead", null, el("tr", null, el("th", { scope: "col" }, "Field"), runs.map(heading)));
  return el("table", { class: "table side-by-side" }, head, groups.filter(([, rows]) => rows.length).map(body));
}

/** @type {import("../app/view.js").View} */
export const sideBySidePage = {
  id: "compare",
  title: "Compare",
  usesSelection: true,
  mount(root) {
    const [bar, card] = [el("div", { class: "row" }), scrollingCard("Runs side by side")];
    card.classList.add("fills-window");
    fill(root, bar, card);
    return {
      async update({ runs, params }) {
        const groups = groupsOf(runs, await loadLabels());
        const showsAll = params.get("all") === "true" || runs.length === 1;
        const same = groups.flatMap(([, rows]) => rows).filter((row) => !differs(row)).length;
        refill(bar, [showsAll, same, runs.length], () =>
          runs.length === 1
            ? el("p", { class: "muted" }, "Select a second run to see only what differs.")
            : checkbox(`Also show the ${plural(same, "field")} on which the runs agree`, showsAll, (all) =>
                setParams({ all: all || null }),
              ),
        );
        fill(
          card,
          comparison(
            runs,
            groups.map(([title, rows]) => [title, showsAll ? rows : rows.filter(differs)]),
          ),
        );
      },
    };
  },
};
