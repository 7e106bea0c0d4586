/** One open view: it keeps the promises that `app/view.js` makes. */

import { ApiError } from "../app/api.js";
import { notice } from "../app/controls.js";
import { messageOf } from "../app/dialogs.js";
import { byId, el, fill, refill } from "../app/dom.js";
import { serially } from "../app/polling.js";
import { readState } from "../app/state.js";
import { isServerLost } from "./notices.js";
import { currentTheme } from "./theme.js";

/** @typedef {import("../app/view.js").Run} Run */

/** @param {import("../app/view.js").View} view */
export function openView(view) {
  const closing = new AbortController();
  const problem = el("div", { class: "contents" });
  const standIn = el("div", { class: "contents" });
  const loading = el("div", { class: "empty loading", role: "status" }, "Loading…");
  const root = el("div", { class: "stack view" });
  const heading = view.usesSelection && el("h1", { class: "visually-hidden" }, view.title);
  fill(byId("main"), heading, problem, standIn, root, loading);

  /** @type {import("../app/view.js").MountedView | undefined} */
  let mounted;
  /** @type {Run[]} */
  let runs = [];
  /** @type {string | null} What the view shows. Null asks for an update whatever has changed. */
  let shown = null;

  const update = serially(async () => {
    const { page, params } = readState();
    if (closing.signal.aborted || root.hidden || page !== view.id) return;
    // Progress within an epoch changes no chart.
    const wanted = JSON.stringify([location.hash, currentTheme(), runs.map((run) => ({ ...run, epoch: null }))]);
    if (wanted === shown) return;
    shown = wanted;
    try {
      mounted ??= view.mount(root);
      await mounted.update({ runs, params, theme: currentTheme(), signal: closing.signal });
      refill(problem, null, () => null);
    } catch (error) {
      if (closing.signal.aborted) return;
      shown = null;
      if (!(error instanceof ApiError)) reportError(error);
      const saidAlready = error instanceof ApiError && error.unreachable && isServerLost();
      const message = saidAlready ? null : messageOf(error);
      refill(problem, message, () => message && notice("error", message));
    }
    loading.remove();
  });

  return {
    view,
    /** @param {Run[]} selected */
    show(selected) {
      runs = selected;
      root.hidden = false;
      refill(standIn, null, () => null);
      update();
    },
    /**
     * Shows something else in the view's place.
     * @param {unknown} inputs
     * @param {() => HTMLElement} build
     */
    cover(inputs, build) {
      root.hidden = true;
      shown = null;
      loading.remove();
      refill(problem, null, () => null);
      refill(standIn, inputs, build);
    },
    invalidate() {
      shown = null;
    },
    close() {
      closing.abort();
      mounted?.unmount?.();
    },
  };
}
