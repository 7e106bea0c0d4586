/** A whole view as one HTML file that needs neither the server nor a network. */

import { request } from "../../app/api.js";
import { download, el } from "../../app/dom.js";
import { formatPercent, formatValue } from "../../app/format.js";
import { formulaList } from "../card/formulas.js";
import { legendList } from "../card/legend.js";
import { noteList } from "../card/notes.js";
import { PLOTLY_URL } from "../card/plotly.js";
import { PLOT_CONFIG, toFigure } from "../figure/figure.js";
import { PAPER } from "../figure/look.js";
import { fieldOf } from "../series/labels.js";
import { toCsv } from "./csv.js";

/** @import {ChartView, Scene} from "../types.js" */
/** @import {ShownChart} from "../card/card.js" */

const PLOT_WIDTH = 960;
const POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:";

/** Runs in the exported file, so it may use nothing of this module. */
function drawExportedCharts() {
  for (const card of document.querySelectorAll(".chart")) {
    const figure = JSON.parse(card.querySelector("script")?.textContent ?? "null");
    const plot = /** @type {HTMLElement} */ (card.querySelector(".chart-plot"));
    if (!figure) continue;
    Plotly.newPlot(plot, figure.data, figure.layout, figure.config);
    for (const entry of card.querySelectorAll("button.chart-key")) {
      entry.addEventListener("click", () => {
        const visible = entry.ariaPressed !== "true";
        const groups = figure.data.map((/** @type {{legendgroup?: string}} */ trace) => trace.legendgroup);
        const traces = [...groups.keys()].filter((index) => groups[index] === entry.getAttribute("data-key"));
        entry.ariaPressed = String(visible);
        if (traces.length) Plotly.restyle(plot, { visible }, traces);
      });
    }
  }
}

/**
 * @param {CSSStyleSheet} sheet
 * @returns {string[]}
 */
function rulesOf(sheet) {
  return [...sheet.cssRules].flatMap((rule) =>
    rule instanceof CSSImportRule && rule.styleSheet ? rulesOf(rule.styleSheet) : rule.cssText,
  );
}

/** @param {ShownChart} shown */
async function exportedCard({ id, title, chart, zoom, hidden }) {
  const csv = `data:text/csv;charset=utf-8,${encodeURIComponent(toCsv(await chart.table()).toWellFormed())}`;
  const figure = chart.panels.length > 0 && toFigure(chart, { look: PAPER, width: PLOT_WIDTH, zoom, hidden });
  const json = JSON.stringify({ ...figure, config: PLOT_CONFIG }).replaceAll("<", "\\u003c");
  const body = chart.body?.(() => {});
  // Some buttons are also a table's headings.
  for (const control of body?.querySelectorAll("button") ?? [])
    control.replaceWith(...(control.matches(".chart-text") ? control.childNodes : []));
  return el(
    "section",
    { class: "card chart", "data-chart": id },
    el(
      "header",
      null,
      el("div", { class: "chart-title" }, el("h2", null, title), el("span", { class: "chart-caption" }, chart.caption)),
      el("a", { class: "button small", href: csv, download: `${id}.csv` }, "CSV"),
    ),
    el("p", { class: "chart-how" }, chart.howToRead),
    figure && [
      el("div", { class: "chart-plot", role: "img", "aria-label": title }),
      el("script", { type: "application/json" }, json),
    ],
    chart.legend.length > 0 &&
      legendList(
        chart.legend.filter(({ key = "" }) => !hidden.includes(key)),
        [],
      ),
    [body, noteList(chart.notes), formulaList(chart.formulas)],
  );
}

/**
 * What the runs are, since the reader cannot look them up.
 * @param {Scene} scene
 */
function runsCard({ runs, fields }) {
  const columns = ["Run", "Status", "Epoch", "Training error", "Test error", ...fields];
  const rows = runs.map((run) => [
    `#${run.number} ${run.name}`,
    run.status,
    formatValue(run.epoch),
    ...[run.train_error, run.test_error].map(formatPercent),
    ...fields.map((field) => formatValue(fieldOf(run, field))),
  ]);
  const shared = Object.entries(runs[0].fields).filter(
    ([field, value]) => value !== null && field !== "name" && !fields.includes(field),
  );
  const table = el(
    "table",
    { class: "table" },
    el(
      "thead",
      null,
      el(
        "tr",
        null,
        columns.map((name) => el("th", { scope: "col" }, name)),
      ),
    ),
    el(
      "tbody",
      null,
      rows.map((row) =>
        el(
          "tr",
          null,
          row.map((cell) => el("td", null, cell)),
        ),
      ),
    ),
  );
  const common = shared.map(([field, value]) => `${field} = ${formatValue(value)}`).join(", ");
  return el(
    "section",
    { class: "card chart" },
    el("h2", null, "Runs"),
    el("div", { class: "chart-table" }, table),
    common && el("p", { class: "muted small" }, `In all runs: ${common}.`),
  );
}

/**
 * @param {ChartView} view
 * @param {Scene | null} scene null where the charts are not of the selected runs
 * @param {ShownChart[]} charts
 */
export async function exportView(view, scene, charts) {
  /** @type {string} */
  const library = await request("GET", PLOTLY_URL);
  const cards = await Promise.all(charts.map(exportedCard));
  const date = new Date().toISOString().slice(0, 10);
  const origin = `Exported from marginscope on ${date}. Drag to zoom, and double-click to go back.`;
  const heading = el("div", null, el("h1", null, view.title), el("p", { class: "muted" }, origin));
  const sheets = [...document.styleSheets].filter(({ href }) => href?.startsWith(location.origin));
  // These elements never join the page, so nothing in them runs here.
  const script = (/** @type {string} */ code) => el("script", null, code.replace(/<(\/script|!--)/gi, "\\x3C$1"));
  const head = el(
    "head",
    null,
    el("meta", { charset: "utf-8" }),
    el("meta", { "http-equiv": "Content-Security-Policy", content: POLICY }),
    el("title", null, `${view.title} · marginscope`),
    el("style", null, sheets.flatMap(rulesOf).join("\n")),
  );
  const main = el("main", { class: "stack chart-report" }, heading, cards, scene && runsCard(scene));
  const page = el(
    "html",
    { lang: "en" },
    head,
    el("body", null, main, script(library), script(`(${drawExportedCharts})();`)),
  );
  download(`${view.id}.html`, new Blob(["<!doctype html>\n", page.outerHTML], { type: "text/html" }));
}
