/** A study's figures: charts of the ordinary views, drawn from its runs. */

import { linkButton } from "../app/controls.js";
import { el, fill, refill } from "../app/dom.js";
import { MAX_SELECTED } from "../app/selection.js";
import { linkTo } from "../app/state.js";
import { chartViews, embedCharts } from "../charts/index.js";

/** @import {Run, Theme} from "../app/view.js" */
/** @import {Schemas} from "./common.js" */
/** @typedef {Schemas["StudyFigure"]} Figure */

/**
 * All of its runs, or where a selection cannot hold them, as many whole seeds as it can.
 * @param {Run[]} runs
 */
function selectable(runs) {
  const seeds = [...Map.groupBy(runs, (run) => run.fields.seed).values()];
  while (seeds.length > 1 && seeds.flat().length > MAX_SELECTED) seeds.pop();
  return seeds.flat();
}

/** @param {Figure} figure */
export function mountFigure(figure) {
  const [opener, body] = [el("div", { class: "contents" }), el("div")];
  const heading = el("div", { class: "row" }, el("h2", null, figure.title), el("span", { class: "spacer" }), opener);
  const element = el("section", { class: "study-figure", "data-figure": figure.name }, heading, body);
  const label = `Open in ${chartViews.find(({ id }) => id === figure.view)?.title}`;
  /** @type {ReturnType<typeof embedCharts> | undefined} */
  let charts;

  function unmount() {
    charts?.unmount();
    charts = undefined;
  }

  /**
   * @param {Run[]} runs
   * @param {Theme} theme
   */
  function update(runs, theme) {
    const drawn = runs.filter((run) => run.revision > 0);
    const ids = selectable(drawn).map(({ id }) => id);
    const address = linkTo(figure.view, { ...Object.fromEntries(new URLSearchParams(figure.query)), runs: ids.join() });
    const part = ids.length < drawn.length ? ` (${ids.length} of ${drawn.length} runs)` : "";
    refill(opener, [address, part], () => ids.length > 0 && linkButton(label + part, address, "small"));
    if (!drawn.length) {
      unmount();
      fill(body, el("p", { class: "card muted" }, "This figure appears with the first snapshot of its runs."));
      return;
    }
    if (!charts) fill(body);
    charts ??= embedCharts(body, figure.view, figure.query, [figure.chart]);
    charts.update({ runs: drawn, theme });
  }

  return { element, update, unmount };
}
