/** One chart with all that explains it: title, how to read it, legend, notes, formulas and exports. */

import { button, notice } from "../../app/controls.js";
import { el, fill, refill, uniqueId } from "../../app/dom.js";
import { saveCsv } from "../export/csv.js";
import { openExportDialog } from "../export/dialog.js";
import { createToolbar } from "../page/toolbar.js";
import { formulaList } from "./formulas.js";
import { legendList } from "./legend.js";
import { noteList } from "./notes.js";
import { createPlot } from "./plot.js";

/** @import {Chart, ParamChanges} from "../types.js" */
/** @typedef {{id: string, title: string, chart: Chart, zoom: string[], hidden: string[]}} ShownChart */

/**
 * @param {{id: string, title: string}} chart its id names the exported files
 * @param {(changes: ParamChanges) => void} change gets `zoom`, `hide` and its controls' parameters
 */
export function createCard({ id, title }, change) {
  /** @type {ShownChart | undefined} */
  let shown;
  const heading = el("h2", { id: uniqueId() }, title);
  const caption = el("span", { class: "chart-caption" });
  const howToRead = el("p", { class: "chart-how" });
  const [problem, failure, legend, body, notes, formulas] = Array.from({ length: 6 }, () =>
    el("div", { class: "chart-part" }),
  );
  const toolbar = createToolbar(change);
  const report = (/** @type {Error} */ error) => fill(failure, notice("error", error.message));
  const plot = createPlot(change, report);
  const small = { class: "small", hidden: true };
  const resetZoom = button("Reset zoom", plot.reset, small);
  const csv = button("CSV", downloadTable, { ...small, title: "The numbers behind this chart" });
  const image = button("Export figure", () => shown && openExportDialog(shown), { ...small, title: "SVG, PNG or PDF" });
  const waiting = el("p", { class: "chart-loading", role: "status" }, "Loading…");
  const element = el(
    "section",
    { class: "card chart", "data-chart": id, "aria-labelledby": heading.id },
    el("header", null, el("div", { class: "chart-title" }, heading, caption), resetZoom, csv, image),
    [
      el("div", { class: "chart-intro" }, howToRead, toolbar.element),
      problem,
      failure,
      waiting,
      plot.element,
      legend,
      body,
      notes,
      formulas,
    ],
  );

  async function downloadTable() {
    try {
      if (shown) saveCsv(id, await shown.chart.table());
    } catch (error) {
      report(/** @type {Error} */ (error));
    }
  }

  /**
   * @param {Chart} chart
   * @param {URLSearchParams} params
   * @param {string} theme
   */
  function show(chart, params, theme) {
    const [zoom, hidden] = [params.getAll("zoom"), params.getAll("hide")];
    shown = { id, title, chart, zoom, hidden };
    if (failure.firstChild) fill(failure);
    toolbar.show(chart.controls ?? []);
    plot.show({ chart, zoom, hidden, theme });
    plot.element.ariaLabel = `${title}. ${chart.caption ?? ""}`;
    refill(caption, chart.caption ?? "", () => chart.caption);
    refill(howToRead, chart.howToRead, () => chart.howToRead);
    const actions = { onhide: (/** @type {string[]} */ hide) => change({ hide }), onhighlight: plot.highlight };
    refill(legend, [chart.legend, hidden], () => chart.legend.length > 0 && legendList(chart.legend, hidden, actions));
    refill(notes, chart.notes, () => noteList(chart.notes));
    refill(
      formulas,
      chart.formulas.map(({ name }) => name),
      () => formulaList(chart.formulas),
    );
    if (chart.body || body.firstChild) showBody(chart);
    waiting.hidden = true;
    csv.hidden = false;
    image.hidden = !chart.panels.length;
    resetZoom.hidden = !plot.isZoomed();
  }

  /**
   * A table that is drawn again stays where it was scrolled to.
   * @param {Chart} chart
   */
  function showBody(chart) {
    const { scrollLeft = 0, scrollTop = 0 } = body.firstElementChild ?? {};
    fill(body, chart.body?.(change));
    if (scrollLeft || scrollTop) body.firstElementChild?.scrollTo(scrollLeft, scrollTop);
  }

  return {
    element,
    show,
    report,
    shown: () => shown,
    destroy: plot.destroy,
    /**
     * While `outdated`, what is drawn belongs to other parameters, so it is dimmed and cannot be exported.
     * @param {{outdated: boolean, error?: Error}} status
     */
    setStatus({ outdated, error }) {
      if (csv.disabled !== outdated) csv.disabled = image.disabled = outdated;
      element.ariaBusy = String(outdated && !error);
      element.classList.toggle("outdated", outdated);
      waiting.hidden = Boolean(shown ?? error);
      refill(problem, error?.message ?? "", () => error && notice("error", error.message));
    },
  };
}
