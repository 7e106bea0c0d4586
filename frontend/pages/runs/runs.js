/** The page that lists all runs. */

import { api } from "../../app/api.js";
import { button, emptyState, linkButton, menu } from "../../app/controls.js";
import { attempt } from "../../app/dialogs.js";
import { el, fill, refill } from "../../app/dom.js";
import { formatCount } from "../../app/format.js";
import { loadRuns, selectedIds, selectRuns } from "../../app/selection.js";
import { linkTo, readState } from "../../app/state.js";
import { leaveEmptyPage, pageNumber, pager, scrollingCard } from "../../app/tables.js";
import { noRunsYet } from "../../frame/no-selection.js";
import { exportListed } from "../../transfer/export.js";
import { pageHeading } from "../heading.js";
import { commandsFor } from "./actions.js";
import { aligned, automaticColumns, columnFor, loadLabels } from "./columns.js";
import { NEWEST_FIRST, runsTable } from "./table.js";
import { ALWAYS_SHOWN, clearFilters, NARROWING, runsToolbar } from "./toolbar.js";

/** @typedef {import("../../app/view.js").Run} Run */
/** @typedef {import("../../app/view.js").Schemas} Schemas */

const PAGE_SIZE = 50;
const SWEEPS_OFFERED = 100;
const GROUPS = { run: "Run", spec: "Spec", measure: "Measures" };

/**
 * @param {Map<string, string>} labels
 * @returns {Promise<import("./toolbar.js").Options>}
 */
async function loadOptions(labels) {
  /** @type {[Schemas["RunFields"], Schemas["SweepPage"]]} */
  const [fields, sweeps] = await Promise.all([
    api.get("runs/fields"),
    api.get("sweeps", { query: { limit: SWEEPS_OFFERED } }),
  ]);
  const inOrder = Object.keys(GROUPS).flatMap((group) => fields.items.filter((field) => field.group === group));
  return {
    fields: inOrder.map(({ name, group }) => ({
      value: name,
      label: columnFor(name, labels).label,
      group: GROUPS[group],
    })),
    sweeps: sweeps.items.map(({ id, name }) => ({ value: id, label: name })),
    tags: fields.tags.map((tag) => ({ value: tag, label: tag })),
  };
}

/** @param {() => Run[]} selected */
function selectionButtons(selected) {
  return [
    el("span", null, `${formatCount(selected().length)} selected`),
    button("Clear", () => selectRuns(null), { class: "quiet" }),
    linkButton("Show charts", linkTo("margins")),
    linkButton("Compare", linkTo("compare")),
    menu("Change selected", () => commandsFor(selected())),
    el("span", { class: "divider" }),
  ];
}

/** @type {import("../../app/view.js").View} */
export const runsPage = {
  id: "runs",
  title: "Runs",
  polls: true,
  mount(root) {
    /** @type {{columns: string[], selected: Run[], narrowed: import("../../app/api.js").Query, total: number}} */
    const shown = { columns: [], selected: [], narrowed: {}, total: 0 };
    /** @type {import("./toolbar.js").Options | undefined} */
    let options;
    /** @type {string | undefined} What was listed when the options were loaded. */
    let optionsFor;
    const [toolbar, table] = [runsToolbar(() => shown.columns), runsTable()];
    const [buttons, foot, empty] = [el("span", { class: "contents" }), el("div", { class: "row end" }), el("div")];
    const card = scrollingCard("Runs", table.element);
    card.hidden = true;
    card.classList.add("fills-window");
    const newSweep = linkButton("New sweep", linkTo("new-sweep"));
    const importRuns = linkButton("Import", linkTo("import"));
    const exportAll = button("Export all…", () => attempt(() => exportListed(shown.narrowed, shown.total)), {
      disabled: true,
    });
    fill(root, pageHeading("Runs", buttons, importRuns, exportAll, newSweep), toolbar.element, card, foot, empty);

    return {
      async update({ params, signal }) {
        const labels = await loadLabels();
        // Drawn first, so that a filter which the server refuses can be removed.
        toolbar.show(readState().params, (options ??= await loadOptions(labels)));
        const [page, sort] = [pageNumber(params), params.get("sort") ?? NEWEST_FIRST];
        const narrowed = Object.fromEntries(NARROWING.map((key) => [key, params.getAll(key)]));
        const query = { ...narrowed, sort, limit: PAGE_SIZE, offset: (page - 1) * PAGE_SIZE };
        /** @type {[Schemas["RunPage"], Run[]]} */
        const [{ items, total }, selected] = await Promise.all([
          api.get("runs", { query, signal }),
          loadRuns(selectedIds() ?? []),
        ]);
        if (signal.aborted || leaveEmptyPage(page, PAGE_SIZE, total)) return;

        const chosen = [...new Set(params.getAll("column"))].filter((name) => name && !ALWAYS_SHOWN.includes(name));
        Object.assign(shown, {
          selected,
          narrowed,
          total,
          columns: params.has("column") ? chosen : automaticColumns(items),
        });
        const columns = shown.columns.map((name) => aligned(columnFor(name, labels), items));
        table.show({ runs: items, columns, sweeps: params.has("sweep") ? [] : options.sweeps }, sort);
        refill(
          buttons,
          [selected.length, params.get("runs")],
          () => selected.length > 0 && selectionButtons(() => shown.selected),
        );
        refill(foot, [page, total], () => total > 0 && pager(page, PAGE_SIZE, total));
        [newSweep.href, importRuns.href, exportAll.disabled] = [linkTo("new-sweep"), linkTo("import"), total === 0];
        const isNarrowed = NARROWING.some((key) => params.has(key));
        [card.hidden, empty.hidden, toolbar.element.hidden] = [total === 0, total > 0, total === 0 && !isNarrowed];
        refill(empty, isNarrowed, () =>
          isNarrowed ? emptyState("No run matches", button("Clear the filters", clearFilters)) : noRunsYet(),
        );

        const listed = JSON.stringify([total, items.map((run) => [run.tags, Object.keys(run.measures).length])]);
        if (listed !== (optionsFor ??= listed)) toolbar.show(readState().params, (options = await loadOptions(labels)));
        optionsFor = listed;
      },
    };
  },
};
