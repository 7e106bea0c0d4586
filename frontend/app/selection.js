/** Which runs are selected: those that the URL lists, or else the latest that have something to show. */

import { api } from "./api.js";
import { toast } from "./dialogs.js";
import { listParam, readState, setParams } from "./state.js";

/** @typedef {import("./view.js").Run} Run */

export const MAX_SELECTED = 100;
const LATEST_COUNT = 6;
const STARTED = ["running", "finished", "diverged", "lost"];

/** The ids in the URL, or null while the selection follows the latest runs. */
export function selectedIds() {
  const ids = listParam(readState().params, "runs");
  return ids && [...new Set(ids)].slice(0, MAX_SELECTED);
}

/**
 * The value of the `runs` parameter for these runs.
 * @param {Iterable<string>} ids
 */
export function selectionParam(ids) {
  const distinct = [...new Set(ids)];
  if (distinct.length > MAX_SELECTED) toast(`At most ${MAX_SELECTED} runs can be selected. The rest were left out.`);
  return distinct.slice(0, MAX_SELECTED).join(",");
}

/** @param {Iterable<string> | null} ids null follows the latest runs */
export function selectRuns(ids) {
  setParams({ runs: ids && selectionParam(ids) });
}

/**
 * Takes deleted runs out of the URL.
 * @param {readonly string[]} ids
 */
export function forgetRuns(ids) {
  const kept = selectedIds()?.filter((id) => !ids.includes(id));
  if (kept) setParams({ runs: kept.join(",") || null }, { replace: true });
}

/**
 * The runs that still exist, oldest first.
 * @param {readonly string[] | null} ids null asks for the latest
 * @returns {Promise<Run[]>}
 */
export async function loadRuns(ids) {
  if (ids?.length === 0) return [];
  const query = ids ? { id: ids, limit: ids.length } : { status: STARTED, limit: LATEST_COUNT };
  /** @type {Run[]} */
  const runs = (await api.get("runs", { query })).items;
  return runs.sort((one, other) => one.number - other.number);
}
