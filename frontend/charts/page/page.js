/** Runs a `ChartView`: its controls, its slider and its cards. Nothing here waits for the network. */

import { ApiError, apiUrl } from "../../app/api.js";
import { button, notice } from "../../app/controls.js";
import { el, fill, refill } from "../../app/dom.js";
import { withChanges } from "../../app/state.js";
import { createCard } from "../card/card.js";
import { exportView } from "../export/html.js";
import { MOST_ENTRIES, createLoader } from "./loader.js";
import { LOOK_PARAMS, sceneFrom } from "./look-controls.js";
import { epochParam } from "./params.js";
import { createSlider } from "./slider.js";
import { createToolbar, placeChildren } from "./toolbar.js";

/** @import {ChartView, ParamChanges, Plan, PlannedChart, Run, Scene} from "../types.js" */
/** @typedef {{runs: Run[], params: URLSearchParams, theme: string}} PageState */

/**
 * @typedef {object} Host What keeps a page's parameters: the URL, or a page that embeds it.
 * @property {(changes: ParamChanges, options: {replace: boolean}) => void} setParams
 * @property {(scene: Scene) => void} [onScene]
 * @property {boolean} [bare] Leaves out the view's toolbar.
 * @property {string[]} [only] The ids of the charts to show.
 */

// Browsers limit how often a page may write its URL, so that of a moving slider lags behind.
const URL_LAG_MS = 250;

/**
 * @param {HTMLElement} root
 * @param {ChartView} view
 * @param {Host} host
 */
export function mountPage(root, view, host) {
  /** @type {PageState | undefined} */
  let state;
  /** @type {{key: string, catalog: unknown} & ReturnType<typeof sceneFrom> | undefined} */
  let staged;
  /** @type {ParamChanges | null} */
  let unsaved = null;
  /** @type {Map<string, {card: ReturnType<typeof createCard>, inputs: unknown[]}>} */
  const cards = new Map();
  let [runsKey, saveTimer, lookAhead, ready] = ["", 0, false, false];

  const loader = createLoader(draw);
  const [toolbar, lookBar, sliderBar] = Array.from({ length: 3 }, () => createToolbar(change));
  const slider = createSlider({ onmove: slide, isReady: () => ready, onapproach: () => ((lookAhead = true), draw()) });
  slider.element.append(sliderBar.element);
  const hint = el("p", { class: "chart-part muted small" });
  const problem = el("div", { class: "chart-problem" });
  const list = el("div", { class: "stack" }, el("p", { class: "chart-loading", role: "status" }, "Loading…"));
  const saveHtml = button("Export view", saveView, { title: "All charts of this view, as one HTML file" });
  const bars = el(
    "div",
    { class: "chart-bars" },
    toolbar.element,
    el("div", { class: "toolbar" }, lookBar.element, saveHtml),
  );
  root.append(el("div", { class: "stack chart-page" }, !host.bare && [bars, hint], problem, list));

  /** @param {ParamChanges} changes */
  function change(changes) {
    const all = { ...unsaved, ...changes };
    unsaved = null;
    host.setParams(all, { replace: false });
  }

  /** @param {number | null} epoch */
  function slide(epoch) {
    unsaved = { epoch };
    if (state) state.params = withChanges(state.params, unsaved);
    draw();
    clearTimeout(saveTimer);
    saveTimer = setTimeout(() => {
      const changes = unsaved;
      unsaved = null;
      if (changes) host.setParams(changes, { replace: true });
    }, URL_LAG_MS);
  }

  async function saveView() {
    const shown = [...cards.values()].flatMap(({ card }) => card.shown() ?? []);
    try {
      const ignored = state && view.ignoresSelection?.(state.params);
      if (staged && shown.length) await exportView(view, ignored ? null : staged.scene, shown);
      fill(problem);
    } catch (error) {
      fill(problem, notice("error", `The view was not exported. ${/** @type {Error} */ (error).message}`));
    }
  }

  /** @param {PageState} state */
  function stage({ runs, params }) {
    // A run can bring a measure of its own.
    const version = [...new Set(runs.flatMap((run) => Object.keys(run.measures)))].sort().join();
    const { answers, error } = loader.read([{ url: apiUrl("catalog"), version }]);
    refill(problem, !answers && error?.message, () => !answers && error && notice("error", error.message));
    if (!answers) return undefined;
    const plain = view.ownColors ?? view.showsOneRun?.(params) ?? false;
    const look = plain ? withChanges(params, { color: null, group: null }) : params;
    const key = JSON.stringify([plain, LOOK_PARAMS.map((param) => look.get(param))]) + runsKey;
    if (staged?.key !== key || staged.catalog !== answers[0]) {
      staged = { key, catalog: answers[0], ...sceneFrom(look, runs, answers[0]) };
      lookBar.show(plain ? [] : staged.controls);
      hint.textContent = plain ? "" : staged.hint;
      host.onScene?.(staged.scene);
    }
    return staged.scene;
  }

  /**
   * @param {PlannedChart} planned
   * @param {Scene} scene
   * @param {PageState} state
   */
  function drawCard(planned, scene, { params, theme }) {
    const held = cards.get(planned.id) ?? { card: createCard(planned, change), inputs: [] };
    cards.set(planned.id, held);
    const { answers, error } = loader.read(planned.requests);
    // The frame tells of a server that is away, and the last answer still holds.
    const quiet = answers && error instanceof ApiError && error.unreachable;
    held.card.setStatus({ outdated: !answers, error: quiet ? undefined : error });
    ready &&= Boolean(answers ?? error);
    const relevant = planned.atEpoch ? params : withChanges(params, { epoch: null });
    const inputs = [scene, theme, relevant.toString(), ...(answers ?? [])];
    if (answers && inputs.some((input, index) => input !== held.inputs[index])) {
      held.inputs = inputs;
      try {
        held.card.show(planned.build(answers), params, theme);
      } catch (fault) {
        // One chart's fault must not take its neighbours down.
        held.card.report(new Error(`This chart could not be drawn. ${fault}`));
        reportError(fault);
      }
    }
    return held.card.element;
  }

  /**
   * Fetches what the slider's other stops need, one stop at a time.
   * @param {Scene} scene
   * @param {URLSearchParams} params
   */
  function fetchAhead(scene, params) {
    const urls = new Set();
    for (const epoch of [null, ...slider.nearestFirst()]) {
      const requests = chartsOf(view.plan(withChanges(params, { epoch }), scene)).flatMap((chart) => chart.requests);
      for (const { url } of requests) urls.add(url);
      // More than the loader keeps would push each other out, and be fetched for ever.
      if (urls.size > MOST_ENTRIES / 2) break;
      if (requests.some(loader.isNew)) return void loader.read(requests);
    }
    lookAhead = false;
  }

  /** @param {Plan} plan */
  function chartsOf({ charts }) {
    return charts.filter(({ id, partOf }) => host.only?.some((one) => one === id || one === partOf) ?? true);
  }

  function draw() {
    const scene = state && stage(state);
    if (!state || !scene) return;
    const [current, plan] = [state, view.plan(state.params, scene)];
    const charts = chartsOf(plan);
    const looked = host.bare ? null : plan.lookup?.control(loader.read([plan.lookup.request]).answers?.[0]);
    toolbar.show(looked ? [looked, ...plan.controls] : plan.controls);
    for (const [id, { card }] of cards) {
      if (charts.some((chart) => chart.id === id)) continue;
      card.destroy();
      cards.delete(id);
    }
    ready = true;
    const children = charts.map((planned) => drawCard(planned, scene, current));
    const first = charts.findIndex(({ atEpoch }) => atEpoch);
    if (plan.timeline && first >= 0) {
      children.splice(first, 0, slider.element);
      // The charts come first: the stops can be a much larger answer.
      const answers =
        ready || !plan.timeline.requests.some(loader.isNew) ? loader.read(plan.timeline.requests).answers : null;
      slider.show(answers ? plan.timeline.epochs(answers) : [], epochParam(state.params));
      sliderBar.show(plan.timeline.controls ?? []);
      if (lookAhead && answers && loader.isIdle()) fetchAhead(scene, state.params);
    } else slider.pause();
    placeChildren(list, children);
  }

  return {
    /** @param {PageState} context */
    update({ runs, params, theme }) {
      if (state && runs.map(({ id }) => id).join() !== state.runs.map(({ id }) => id).join()) loader.forgetRuns();
      runsKey = runs.map((run) => JSON.stringify([run.id, run.name, run.status, run.revision, run.data_hash])).join();
      state = { runs, params: withChanges(params, unsaved ?? {}), theme };
      draw();
    },
    unmount() {
      state = undefined;
      clearTimeout(saveTimer);
      slider.pause();
      loader.close();
      for (const { card } of cards.values()) card.destroy();
    },
  };
}
