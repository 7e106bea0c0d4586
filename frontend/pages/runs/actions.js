/** What can be done to runs. An entry here appears in each row's menu, for a selection, and on a run's page. */

import { api } from "../../app/api.js";
import { checkbox, labelled } from "../../app/controls.js";
import { ask, attempt, messageOf, toast } from "../../app/dialogs.js";
import { el } from "../../app/dom.js";
import { formatCount, plural } from "../../app/format.js";
import { forgetRuns } from "../../app/selection.js";
import { go, linkTo, readState } from "../../app/state.js";
import { isUnderWay } from "../../app/status.js";
import { fromText, listFromText, listToText } from "../../forms/values.js";
import { downloadWeights, exportRuns } from "../../transfer/export.js";
import { loadCatalog } from "./columns.js";

/** @typedef {import("../../app/view.js").Run} Run */

/**
 * @typedef {object} RunAction
 * @property {string} label
 * @property {(runs: Run[]) => unknown} perform given only the runs that it applies to
 * @property {(run: Run) => boolean} [applies]
 * @property {boolean} [single] offered for one run at a time
 */

const NAMES_SHOWN = 8;

/** @param {Run[]} runs */
const subject = (runs) => (runs.length === 1 ? `“${runs[0].name}”` : plural(runs.length, "run"));

/** @param {string} text */
const tagsFrom = (text) => listFromText(text.trim(), { type: "string" }).map(String);

/** @param {Run} run */
const hasLastCheckpoint = (run) => run.source === "worker" && run.status === "finished";

/**
 * Changes runs in turn. A refusal spares the others, and asking again tries only those that were refused.
 * @param {Run[]} runs
 * @param {(run: Run) => Promise<unknown>} change
 */
function forEachRun(runs, change) {
  const left = new Set(runs);
  return async () => {
    const refusals = [];
    for (const run of [...left]) {
      try {
        await change(run);
        left.delete(run);
      } catch (error) {
        refusals.push(`${runs.length > 1 ? `“${run.name}”: ` : ""}${messageOf(error)}`);
      }
    }
    const others = refusals.length > 1 ? ` ${plural(refusals.length - 1, "other run")} failed too.` : "";
    if (refusals.length) throw new Error(refusals[0] + others);
  };
}

/** @param {Run[]} runs */
function edit([run]) {
  const name = el("input", { value: run.name, required: true, maxlength: 200 });
  const tags = el("input", { value: listToText(run.tags), placeholder: "Separated by commas" });
  const notes = el("textarea", { value: run.notes, rows: 6 });
  ask({
    title: "Name, tags and notes",
    content: [labelled("Name", name), labelled("Tags", tags), labelled("Notes", notes)],
    confirm: "Save",
    submit: () =>
      api.patch(`runs/${run.id}`, { body: { name: name.value, tags: tagsFrom(tags.value), notes: notes.value } }),
  });
}

/** @param {Run[]} runs */
function addTags(runs) {
  const tags = el("input", { required: true, placeholder: "Separated by commas" });
  const add = (/** @type {Run} */ run) =>
    api.patch(`runs/${run.id}`, { body: { tags: [...new Set([...run.tags, ...tagsFrom(tags.value)])] } });
  ask({
    title: `Tag ${subject(runs)}`,
    content: labelled("Tags to add", tags),
    confirm: "Add",
    submit: forEachRun(runs, add),
  });
}

/** @param {Run[]} runs */
function continueTraining(runs) {
  const trained = Math.max(...runs.map((run) => Math.floor(run.epoch ?? 0)));
  const total = el("input", { value: String(2 * trained), required: true, inputmode: "numeric" });
  const queue = forEachRun(runs, (run) =>
    api.post(`runs/${run.id}/continue`, { body: { epochs: fromText(total.value.trim(), { type: "integer" }) } }),
  );
  ask({
    title: `Continue ${subject(runs)}`,
    content: [
      el(
        "p",
        null,
        "Training goes on from the last checkpoint, as a new run with a copy of the history. The original stays as it is.",
      ),
      labelled(`Epochs in all (${formatCount(trained)} so far)`, total),
    ],
    confirm: "Continue",
    submit: () => queue().then(() => toast(`Queued ${plural(runs.length, "new run")}.`)),
  });
}

/** @param {Run[]} runs */
async function measureFurther(runs) {
  const { measures } = await loadCatalog();
  const missing = measures.filter(({ name, custom }) => !custom && runs.some((run) => !(name in run.measures)));
  if (missing.length === 0) return toast("Every measure has been computed already.");
  const chosen = new Set();
  const option = (/** @type {typeof missing[0]} */ { name, label, description }) =>
    el(
      "div",
      null,
      checkbox(label, false, (checked) => chosen[checked ? "add" : "delete"](name)),
      el("p", { class: "field-help" }, description),
    );
  const queue = forEachRun(runs, (run) => api.post(`runs/${run.id}/measurements`, { body: { measures: [...chosen] } }));
  ask({
    title: `Further measures of ${subject(runs)}`,
    content: [
      el("p", null, "A worker computes them from the last checkpoint, and they join the last snapshot."),
      el("div", { class: "option-list" }, missing.map(option)),
    ],
    confirm: "Compute",
    submit: () => (chosen.size ? queue() : Promise.reject(new Error("Tick at least one measure."))),
  });
}

/** @param {Run[]} runs */
function remove(runs) {
  const names = runs.slice(0, NAMES_SHOWN).map((run) => el("li", null, run.name));
  const unnamed = runs.length > NAMES_SHOWN && el("li", null, `and ${formatCount(runs.length - NAMES_SHOWN)} more`);
  const deleteAll = forEachRun(runs, async ({ id }) => {
    await api.delete(`runs/${id}`);
    forgetRuns([id]);
    if (readState().page === "run") go(linkTo("runs"), { replace: true });
  });
  ask({
    title: `Delete ${subject(runs)}?`,
    content: [
      runs.length > 1 && el("ul", null, names, unnamed),
      el("p", null, "Snapshots, margins and checkpoints go too. This cannot be undone."),
    ],
    confirm: "Delete",
    danger: true,
    submit: () => deleteAll().then(() => toast(`Deleted ${subject(runs)}.`)),
  });
}

/** @type {RunAction[]} */
const RUN_ACTIONS = [
  { label: "Edit name, tags and notes…", single: true, perform: edit },
  { label: "Add tags…", perform: addTags },
  {
    label: "Clone and edit",
    single: true,
    applies: (run) => run.spec !== null,
    perform: ([run]) => go(linkTo("new-run", { from: run.id })),
  },
  { label: "Continue training…", applies: hasLastCheckpoint, perform: continueTraining },
  {
    label: "Further measures…",
    applies: (run) => hasLastCheckpoint(run) && !run.pending_measures.length,
    perform: measureFurther,
  },
  {
    label: "Cancel",
    applies: (run) =>
      run.status === "lost" || run.pending_measures.length > 0 || (run.source === "worker" && isUnderWay(run)),
    perform: (runs) => forEachRun(runs, (run) => api.post(`runs/${run.id}/cancel`))(),
  },
  {
    label: "Retry",
    applies: (run) => run.source === "worker" && (run.status === "failed" || run.status === "cancelled"),
    perform: (runs) => forEachRun(runs, (run) => api.post(`runs/${run.id}/retry`))(),
  },
  { label: "Export…", perform: exportRuns },
  { label: "Download weights", single: true, applies: hasLastCheckpoint, perform: downloadWeights },
  { label: "Delete…", perform: remove },
];

/**
 * The actions that apply to any of the runs, as commands for a menu.
 * @param {Run[]} runs
 */
export function commandsFor(runs) {
  return RUN_ACTIONS.flatMap(({ label, perform, applies = () => true, single }) => {
    const affected = runs.filter(applies);
    if (affected.length === 0 || (single && runs.length > 1)) return [];
    const share = affected.length < runs.length ? ` (${affected.length} of ${runs.length})` : "";
    return [{ label: label + share, run: () => attempt(() => perform(affected)) }];
  });
}
