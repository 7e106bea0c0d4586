/** One run in full: its results, measures, spec, environment and log. */

import { api } from "../../app/api.js";
import { runColor } from "../../app/colors.js";
import { badge, emptyState, linkButton, menu, notice, swatch } from "../../app/controls.js";
import { el, refill } from "../../app/dom.js";
import { formatDuration, formatMeasure, formatPercent, formatTime, formatValue } from "../../app/format.js";
import { loadRuns } from "../../app/selection.js";
import { linkTo } from "../../app/state.js";
import { epochText, progressBar, statusBadges, statusInputs } from "../../app/status.js";
import { facts, numeric, table } from "../../app/tables.js";
import { commandsFor } from "./actions.js";
import { loadCatalog } from "./columns.js";

/** @typedef {import("../../app/view.js").Run} Run */
/** @typedef {import("../../app/view.js").Schemas} Schemas */

const MEASURE_DIGITS = 4;

/** @param {Run} run */
function results(run) {
  const { started_at, ended_at, train_error, test_error } = run;
  const duration =
    started_at && ended_at ? formatDuration((Date.parse(ended_at) - Date.parse(started_at)) / 1000) : null;
  /** @type {[string, string | number | null][]} */
  const figures = [
    ["Epoch", epochText(run) || null],
    ["Train error", formatPercent(train_error)],
    ["Test error", formatPercent(test_error)],
    ["Excess risk", train_error === null || test_error === null ? null : formatPercent(test_error - train_error)],
    ["First zero-error epoch", run.first_zero_error_epoch],
    ["Duration", duration],
  ];
  return el(
    "dl",
    { class: "card figures" },
    figures.map(([name, value]) => el("div", null, el("dt", null, name), el("dd", null, formatValue(value)))),
  );
}

/** @param {Run} run */
function origin(run) {
  return facts([
    ["Id", el("code", null, run.id)],
    ["Source", run.source],
    ["Created", formatTime(run.created_at)],
    ["Started", run.started_at && formatTime(run.started_at)],
    ["Ended", run.ended_at && formatTime(run.ended_at)],
    ["Sweep", run.sweep_id && el("a", { href: linkTo("runs", { sweep: run.sweep_id }) }, "The runs of its sweep")],
    ["Continues", run.parent_id && el("a", { href: linkTo("run", { id: run.parent_id }) }, "The earlier run")],
    ["Data hash", run.data_hash],
    ...valueFacts(run.environment),
  ]);
}

/**
 * @param {Record<string, unknown>} values
 * @returns {[string, string | null][]}
 */
function valueFacts(values) {
  return Object.entries(values).map(([name, value]) => [name, value === null ? null : formatValue(value)]);
}

/**
 * @param {Run} run
 * @param {Schemas["CatalogItem"][]} catalog
 */
function measures(run, catalog) {
  const rows = Object.entries(run.measures).map(([name, measure]) => {
    const entry = catalog.find((item) => item.name === name);
    const label = el("span", { title: [name, entry?.description].filter(Boolean).join(": ") }, entry?.label ?? name);
    const remark = measure.reason && el("p", { class: "muted small" }, measure.reason);
    return [
      [label, remark],
      formatMeasure(measure, MEASURE_DIGITS),
      badge(measure.basis, measure.basis === "heuristic" ? "warning" : "neutral"),
    ];
  });
  return rows.length
    ? table(["Measure", numeric("Value"), "Basis"], rows)
    : el("p", { class: "muted" }, "There is no snapshot yet.");
}

/** @param {string} title */
function panel(title) {
  const body = el("div");
  return { body, element: el("section", { class: "card stack", "aria-label": title }, el("h2", null, title), body) };
}

/** @param {Run} run */
function runDetails(run) {
  const [title, status, message, figures] = [
    el("h1"),
    el("div", { class: "badges status" }),
    el("div", { class: "contents" }),
    el("div"),
  ];
  const [notes, log, spec, about] = ["Notes", "Log (UTC)", run.spec ? "Spec" : "Config", "Record"].map(panel);
  const measured = panel("Measures at the last snapshot");
  const logText = el("pre", {
    class: "log",
    tabindex: 0,
    role: "region",
    "aria-label": "Log lines",
  });
  log.body.append(logText);
  const buttons = [
    linkButton("Show charts", linkTo("margins", { runs: run.id })),
    menu("Actions", () => commandsFor([run])),
  ];
  const element = el(
    "div",
    { class: "stack narrow" },
    el(
      "div",
      { class: "row page-heading" },
      swatch(runColor(run)),
      title,
      status,
      el("span", { class: "spacer" }),
      buttons,
    ),
    message,
    figures,
    notes.element,
    log.element,
    el("div", { class: "two-columns" }, measured.element, el("div", { class: "stack" }, spec.element, about.element)),
  );

  /**
   * @param {Run} latest
   * @param {string} lines
   * @param {Schemas["CatalogItem"][]} catalog
   * @param {string[]} caveats the last report's notes
   */
  function show(latest, lines, catalog, caveats) {
    run = latest;
    refill(title, run.name, () => run.name);
    refill(status, [statusInputs(run), run.tags], () => [
      statusBadges(run),
      progressBar(run),
      run.tags.map((tag) => badge(tag)),
    ]);
    const said = run.reason ?? run.activity;
    const kind =
      run.status === "failed" ? "error" : run.status === "diverged" || run.status === "lost" ? "warning" : "info";
    refill(message, [said, kind], () => said && notice(kind, said));
    refill(figures, [statusInputs(run), run.revision, run.ended_at], () => results(run));
    notes.element.hidden = !run.notes;
    refill(notes.body, run.notes, () => el("p", { class: "notes" }, run.notes));
    log.element.hidden = !lines;
    const followsEnd = logText.scrollHeight - logText.scrollTop - logText.clientHeight < 8;
    refill(logText, lines, () => lines.trimEnd());
    if (followsEnd) logText.scrollTop = logText.scrollHeight;
    refill(measured.body, [run.measures, caveats], () => [
      caveats.map((caveat) => el("p", { class: "muted small" }, caveat)),
      measures(run, catalog),
    ]);
    refill(spec.body, run.fields, () => facts(valueFacts(run.fields)));
    refill(about.body, [run.started_at, run.ended_at, run.environment, run.data_hash, run.parent_id], () =>
      origin(run),
    );
  }
  return { id: run.id, element, show };
}

/** @type {import("../../app/view.js").View} */
export const runPage = {
  id: "run",
  title: "Run",
  parent: "runs",
  polls: true,
  mount(root) {
    /** @type {ReturnType<typeof runDetails> | undefined} */
    let details;
    return {
      async update({ params, signal }) {
        const id = params.get("id");
        const [[run], catalog] = await Promise.all([loadRuns(id ? [id] : []), loadCatalog()]);
        if (!run) {
          details = undefined;
          const why = el("p", null, "It was deleted, or belongs to another server.");
          return refill(root, null, () =>
            emptyState("This run is not here", why, linkButton("All runs", linkTo("runs"))),
          );
        }
        /** @type {[{text: string}, Schemas["SnapshotList"]]} */
        const [{ text }, last] = await Promise.all([
          api.get(`runs/${run.id}/log`, { signal }),
          api.get(`runs/${run.id}/snapshots`, { query: { epoch: "last" }, signal }),
        ]);
        const current = details?.id === run.id ? details : (details = runDetails(run));
        refill(root, run.id, () => current.element);
        current.show(run, text, catalog.measures, last.items[0]?.notes ?? []);
        document.title = `${run.name} · marginscope`;
      },
    };
  },
};
