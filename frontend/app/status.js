/** A run's status, as every list shows it. */

import { badge } from "./controls.js";
import { el } from "./dom.js";
import { formatPercent } from "./format.js";

/** @typedef {import("./view.js").Run} Run */

/** @type {Record<Run["status"], Parameters<typeof badge>[1]>} */
export const STATUS_KINDS = {
  queued: "neutral",
  running: "info",
  finished: "good",
  diverged: "warning",
  failed: "error",
  cancelled: "neutral",
  lost: "warning",
};

/** @param {Run} run */
export function isUnderWay(run) {
  return run.status === "queued" || run.status === "running";
}

/**
 * "34/200", or nothing before the first epoch.
 * @param {Run} run
 */
export function epochText(run) {
  if (run.epoch === null) return "";
  const done = run.source === "worker" ? Math.floor(run.epoch) : Number(run.epoch.toFixed(2));
  return run.epochs === null ? String(done) : `${done}/${run.epochs}`;
}

/** @param {Run} run */
export function progressBar(run) {
  if (run.status !== "running" || !run.epochs) return null;
  return el("progress", { max: run.epochs, value: run.epoch ?? 0, "aria-label": "Epochs trained" });
}

/** @param {Run} run */
export function statusBadges(run) {
  const unfitted = `It ended with ${formatPercent(run.train_error)} training error. A fitted run has at most 1%.`;
  return [
    badge(run.status, STATUS_KINDS[run.status], run.reason ?? run.activity),
    run.fitted === false && run.status === "finished" && badge("not fitted", "warning", unfitted),
    run.pending_measures.length > 0 && badge("measuring", "info", run.pending_measures.join(", ")),
  ];
}

/**
 * All that the functions above read, for `refill`.
 * @param {Run} run
 */
export function statusInputs(run) {
  return [run.status, run.reason, run.activity, run.fitted, run.pending_measures, run.epoch];
}
