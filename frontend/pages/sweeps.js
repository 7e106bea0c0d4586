/** The list of sweeps. Each is shown, cancelled or deleted as one. */

import { api } from "../app/api.js";
import { badge, button, emptyState, linkButton, menu } from "../app/controls.js";
import { ask, attempt, toast } from "../app/dialogs.js";
import { el, fill, keyedList, refill } from "../app/dom.js";
import { formatCount, formatTime, plural } from "../app/format.js";
import { MAX_SELECTED, forgetRuns, selectionParam } from "../app/selection.js";
import { go, linkTo } from "../app/state.js";
import { STATUS_KINDS } from "../app/status.js";
import { ACTIONS, leaveEmptyPage, numeric, pageNumber, pager, scrollingCard, table } from "../app/tables.js";
import { pageHeading } from "./heading.js";

/** @typedef {import("../app/view.js").Schemas} Schemas */
/** @typedef {Schemas["Sweep"]} Sweep */

const PAGE_SIZE = 50;

/** @param {Sweep} sweep */
const unfinished = (sweep) => (sweep.counts.queued ?? 0) + (sweep.counts.running ?? 0);

/**
 * @param {Sweep} sweep
 * @returns {Promise<string[]>}
 */
async function runIdsOf(sweep) {
  return (await api.get(`sweeps/${sweep.id}`)).run_ids;
}

/** @param {Sweep} sweep */
function showCharts(sweep) {
  return attempt(async () => go(linkTo("margins", { runs: selectionParam(await runIdsOf(sweep)) })));
}

/**
 * The ranking covers the whole sweep, also where the selection cannot.
 * @param {Sweep} sweep
 */
function showRanking(sweep) {
  const selected = async () => (await runIdsOf(sweep)).slice(0, MAX_SELECTED).join();
  return attempt(async () => go(linkTo("ranking", { runs: await selected(), sweep: sweep.id })));
}

/** @param {Sweep} sweep */
function askToCancel(sweep) {
  ask({
    title: `Cancel “${sweep.name}”?`,
    content: el(
      "p",
      null,
      `This stops ${plural(unfinished(sweep), "unfinished run")}. Their snapshots stay, and each can be retried.`,
    ),
    confirm: "Cancel the sweep",
    submit: () => api.post(`sweeps/${sweep.id}/cancel`),
  });
}

/** @param {Sweep} sweep */
function askToDelete(sweep) {
  ask({
    title: `Delete “${sweep.name}”?`,
    content: el(
      "p",
      null,
      `This deletes ${plural(sweep.size, "run")} with all snapshots and checkpoints. It cannot be undone.`,
    ),
    confirm: "Delete the sweep",
    danger: true,
    async submit() {
      const ids = await runIdsOf(sweep);
      await api.delete(`sweeps/${sweep.id}`);
      forgetRuns(ids);
      toast(`Deleted “${sweep.name}”.`);
    },
  });
}

/** @type {{label: string, applies?: (sweep: Sweep) => boolean, run: (sweep: Sweep) => unknown}[]} */
const SWEEP_ACTIONS = [
  { label: "Rank its measures", run: showRanking },
  { label: "Clone and edit", run: (sweep) => go(linkTo("new-sweep", { sweep: sweep.id })) },
  { label: "Cancel…", applies: (sweep) => unfinished(sweep) > 0, run: askToCancel },
  { label: "Delete…", run: askToDelete },
];

/** @param {Sweep} sweep */
function variedFields(sweep) {
  const { grid = {}, variants = [], seeds = [] } = /** @type {Partial<Schemas["SweepSpec"]>} */ (sweep.spec);
  const axes = Object.entries({ variants, ...grid, seed: seeds }).filter(([, values]) => values.length > 1);
  return axes.map(([name, values]) => `${name} (${values.length})`).join(", ");
}

/** @param {Sweep} sweep */
function sweepRow(sweep) {
  const name = el("a", null, sweep.name);
  const [size, statuses] = [el("td", { class: "number" }), el("div", { class: "badges" })];
  const commands = () =>
    SWEEP_ACTIONS.filter(({ applies }) => applies?.(sweep) ?? true).map(({ label, run }) => ({
      label,
      run: () => run(sweep),
    }));
  const buttons = [
    button("Charts", () => showCharts(sweep), { class: "small" }),
    menu("Actions", commands, { class: "small" }),
  ];
  const element = el(
    "tr",
    null,
    el("th", { scope: "row", class: "name" }, name),
    el("td", { class: "muted" }, variedFields(sweep)),
    size,
    el("td", null, statuses),
    el("td", { class: "muted time" }, formatTime(sweep.created_at)),
    el("td", null, el("div", { class: "badges end" }, buttons)),
  );
  const update = (/** @type {Sweep} */ latest) => {
    sweep = latest;
    name.href = linkTo("runs", { sweep: sweep.id });
    size.textContent = formatCount(sweep.size);
    const counted = Object.entries(STATUS_KINDS).filter(([status]) => sweep.counts[status]);
    refill(statuses, sweep.counts, () =>
      counted.map(([status, kind]) => badge(`${formatCount(sweep.counts[status])} ${status}`, kind)),
    );
  };
  return { element, update };
}

/** @type {import("../app/view.js").View} */
export const sweepsPage = {
  id: "sweeps",
  title: "Sweeps",
  polls: true,
  mount(root) {
    const list = table(["Name", "Varies", numeric("Runs"), "Status", "Created", ACTIONS], []);
    const showSweeps = keyedList(list.tBodies[0], (/** @type {Sweep} */ sweep) => sweep.id, sweepRow);
    const [card, foot] = [scrollingCard("Sweeps", list), el("div", { class: "row end" })];
    const empty = emptyState(
      "No sweeps yet",
      el("p", null, "A sweep trains one run for each cell of a grid over any fields and seeds."),
    );
    card.hidden = empty.hidden = true;
    fill(root, pageHeading("Sweeps", linkButton("New sweep", linkTo("new-sweep"))), card, foot, empty);
    return {
      async update({ params, signal }) {
        const page = pageNumber(params);
        /** @type {Schemas["SweepPage"]} */
        const { items, total } = await api.get("sweeps", {
          query: { limit: PAGE_SIZE, offset: (page - 1) * PAGE_SIZE },
          signal,
        });
        if (leaveEmptyPage(page, PAGE_SIZE, total)) return;
        [card.hidden, empty.hidden] = [total === 0, total > 0];
        showSweeps(items);
        refill(foot, [page, total], () => total > PAGE_SIZE && pager(page, PAGE_SIZE, total));
      },
    };
  },
};
