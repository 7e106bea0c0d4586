/** The list of runs beside the charts, in which the selection is made. */

import { api } from "../app/api.js";
import { shownColor } from "../app/colors.js";
import { button, dropdown, searchBox } from "../app/controls.js";
import { attempt, toast } from "../app/dialogs.js";
import { byId, el, fill, keyedList, refill } from "../app/dom.js";
import { formatCount, formatPercent } from "../app/format.js";
import { pollNow } from "../app/polling.js";
import { selectedIds, selectRuns } from "../app/selection.js";
import { linkTo, readState, toFragment, withChanges } from "../app/state.js";
import { epochText, progressBar, STATUS_KINDS } from "../app/status.js";

/** @typedef {import("../app/view.js").Run} Run */
/** @typedef {import("../app/view.js").Schemas} Schemas */

const PAGE_SIZE = 50;
const MAX_LISTED = 500;

/** @typedef {Run & {startsGroup: boolean, sweepName?: string}} Listed */

/** @param {Run} run */
function summary(run) {
  if (run.status === "running") return run.activity ?? `epoch ${epochText(run) || 0}`;
  if (run.status !== "finished") return run.status;
  if (run.fitted === false) return "not fitted";
  return run.test_error === null ? "finished" : `test error ${formatPercent(run.test_error)}`;
}

/**
 * @param {Listed} first
 * @param {() => string[]} currentIds
 */
function runItem({ id, number }, currentIds) {
  const onchange = () => {
    const others = currentIds().filter((other) => other !== id);
    selectRuns(box.checked ? [...others, id] : others);
  };
  const box = el("input", { type: "checkbox", onchange });
  const sweep = el("p", { class: "run-item-sweep truncate" });
  const name = el("span", { class: "run-item-name" });
  const details = el("a", { title: "Details", "aria-label": `Details of run #${number}` }, `#${number}`);
  const state = el("span", { class: "truncate" });
  const progress = el("span", { class: "run-item-progress" });
  const only = button("Only", () => selectRuns([id]), { class: "quiet small", "aria-label": `Only run #${number}` });
  const element = el(
    "li",
    { class: "run-item" },
    sweep,
    el("label", null, box, name),
    el("div", { class: "run-item-state" }, details, state, progress, only),
  );
  const update = (/** @type {Listed} */ run) => {
    element.classList.toggle("starts-group", run.startsGroup);
    sweep.hidden = !run.sweepName;
    sweep.textContent = run.sweepName ?? "";
    box.checked = currentIds().includes(id);
    element.style.setProperty("--swatch", shownColor(run));
    refill(name, run.name, () => run.name);
    name.title = run.name;
    details.href = linkTo("run", { id });
    state.textContent = summary(run);
    state.title = run.reason ?? "";
    state.dataset.kind = run.status === "finished" && run.fitted === false ? "warning" : STATUS_KINDS[run.status];
    fill(progress, progressBar(run));
  };
  return { element, update };
}

/**
 * A sweep's runs are named by their cell alone, so the sweep's name stands over the first of them.
 * @param {Run[]} runs
 * @param {Schemas["Sweep"][]} sweeps
 * @returns {Listed[]}
 */
function inGroups(runs, sweeps) {
  return runs.map((run, place) => {
    const isFirst = run.sweep_id !== runs[place - 1]?.sweep_id;
    const sweepName = isFirst ? sweeps.find(({ id }) => id === run.sweep_id)?.name : undefined;
    return { ...run, startsGroup: isFirst && place > 0, sweepName };
  });
}

/**
 * A link to this view that names its runs, and so still shows them once there are later ones.
 * @param {string[]} ids
 */
async function copyLink(ids) {
  const { page, params } = readState();
  const fragment = toFragment(page, withChanges(params, { runs: ids.join(",") }));
  // Browsers keep the clipboard from pages that come over plain HTTP from another machine.
  if (!navigator.clipboard) {
    selectRuns(ids);
    return toast("The address bar now holds a link to this view.");
  }
  await navigator.clipboard.writeText(new URL(fragment, location.href).href);
  toast("Copied a link to this view.");
}

export function mountSidebar() {
  const query = { search: "", sweep: "", limit: PAGE_SIZE };
  /** @type {Schemas["RunPage"] | null} */
  let listed = null;
  /** @type {Run[]} */
  let selected = [];
  /** @type {Schemas["Sweep"][]} */
  let sweeps = [];
  /** @type {string[] | null} */
  let loadedFor = null;
  let hasScrolled = false;
  const currentIds = () => selectedIds() ?? selected.map((run) => run.id);
  const narrow = (/** @type {Partial<typeof query>} */ changes) => {
    Object.assign(query, { limit: PAGE_SIZE }, changes);
    pollNow();
  };

  const count = el("span", { class: "muted" });
  const sweepChoice = el("div", { class: "contents" });
  const list = el("ul", { class: "run-list" });
  const showRuns = keyedList(
    list,
    (/** @type {Listed} */ run) => run.id,
    (run) => runItem(run, currentIds),
  );
  const listEnd = el("div", { class: "run-list-end muted" });
  const small = { class: "quiet small" };
  const latest = button("Latest", () => selectRuns(null), { ...small, title: "Follow the latest runs as they start" });
  const selectListed = () => selectRuns(listed?.items.map((run) => run.id) ?? []);
  fill(
    byId("sidebar"),
    el(
      "div",
      { class: "sidebar-head" },
      el("div", { class: "row" }, el("h2", null, "Runs"), count),
      searchBox("Find runs", (search) => narrow({ search })),
      sweepChoice,
      el(
        "div",
        { class: "sidebar-buttons" },
        latest,
        button("All", selectListed, { ...small, title: "Select the runs listed below" }),
        button("None", () => selectRuns([]), small),
        el("span", { class: "spacer" }),
        button("Copy link", () => attempt(() => copyLink(currentIds())), small),
      ),
    ),
    el("div", { class: "sidebar-scroll" }, list, listEnd),
  );

  function draw() {
    if (!listed) return;
    const { items, total } = listed;
    const narrowed = Boolean(query.search || query.sweep);
    const older = narrowed ? [] : selected.filter((run) => !items.some((item) => item.id === run.id)).reverse();
    showRuns(inGroups([...items, ...older], sweeps));
    // The selection may lie far down, below a long queue.
    const firstTicked = !hasScrolled && list.querySelector(".run-item:has(:checked)");
    if (firstTicked) firstTicked.scrollIntoView({ block: "center" });
    hasScrolled ||= Boolean(firstTicked) || loadedFor?.length === 0;
    const missing = loadedFor ? loadedFor.length - selected.length : 0;
    count.textContent = `${formatCount(selected.length)} selected${missing ? `, ${missing} not found` : ""}`;
    latest.ariaPressed = String(selectedIds() === null);
    refill(listEnd, [items.length, total, narrowed], () => {
      if (total === 0) return narrowed ? "No run matches." : "No runs yet.";
      if (items.length >= total) return null;
      if (query.limit >= MAX_LISTED) return "Search to find older runs.";
      return button("Show more", () => narrow({ limit: query.limit + PAGE_SIZE }));
    });
  }

  function drawSweeps() {
    const choices = [{ value: "", label: "Any sweep" }, ...sweeps.map(({ id, name }) => ({ value: id, label: name }))];
    if (!choices.some(({ value }) => value === query.sweep)) narrow({ sweep: "" });
    refill(
      sweepChoice,
      choices,
      () =>
        sweeps.length > 0 && dropdown(choices, query.sweep, (sweep) => narrow({ sweep }), { "aria-label": "Sweep" }),
    );
  }

  addEventListener("runcolors", draw);
  return {
    /** @param {{ids: string[] | null, runs: Run[]}} selection */
    showSelected({ ids, runs }) {
      [loadedFor, selected] = [ids, runs];
      draw();
    },
    async refresh() {
      const [runs, sweepPage] = await Promise.all([
        api.get("runs", { query: { search: query.search || null, sweep: query.sweep || null, limit: query.limit } }),
        api.get("sweeps", { query: { limit: PAGE_SIZE } }),
      ]);
      [listed, sweeps] = [runs, sweepPage.items];
      drawSweeps();
      draw();
    },
    /** Whether the server has any run, or null before its first answer. */
    hasRuns: () => listed && (listed.total > 0 || Boolean(query.search || query.sweep)),
  };
}
