/** The dialog that saves runs as CSV, as weights or as an archive. */

import { api, apiUrl, fetchFile } from "../app/api.js";
import { checkbox, labelled, dropdown, segmented } from "../app/controls.js";
import { ask } from "../app/dialogs.js";
import { download, el, fill } from "../app/dom.js";
import { plural } from "../app/format.js";
import { loadCatalog } from "../pages/runs/columns.js";

/** @typedef {import("../app/view.js").Run} Run */
/** @typedef {import("../app/api.js").Query} Query */

/** @type {Record<string, {label: string, about: string}>} */
const KINDS = {
  runs: { label: "Runs", about: "CSV with a row for each run: its settings, its errors and its last measures." },
  snapshots: { label: "Snapshots", about: "CSV with a row for each error, measure and logged value of each epoch." },
  margins: { label: "Margins", about: "CSV with a row for each example: its label, prediction and raw margin." },
  archive: {
    label: "Archive",
    about: "Everything that is stored of the runs, with their checkpoints, for another server to import.",
  },
};

/** @param {string[]} values */
const choices = (values) => values.map((value) => ({ value, label: value[0].toUpperCase() + value.slice(1) }));

/**
 * @param {string} subject
 * @param {Query} selection as for `GET /runs`
 */
async function askForExport(subject, selection) {
  const { measures } = await loadCatalog();
  const chosen = { kind: "runs", epoch: "last", split: "both", normalizer: "none", data: true };
  const normalizers = [
    { value: "none", label: "None" },
    ...measures.map(({ name, label }) => ({ value: name, label })),
  ];
  const details = el("div", { class: "stack" });
  const show = () =>
    fill(
      details,
      el("p", { class: "muted" }, KINDS[chosen.kind].about),
      chosen.kind === "margins" && [
        el(
          "div",
          { class: "row" },
          segmented("Snapshots", choices(["last", "all"]), chosen.epoch, (value) => (chosen.epoch = value)),
          segmented("Split", choices(["both", "train", "test"]), chosen.split, (value) => (chosen.split = value)),
        ),
        labelled(
          "Also normalized by",
          dropdown(normalizers, chosen.normalizer, (value) => (chosen.normalizer = value)),
        ),
      ],
      chosen.kind === "archive" && checkbox("Include their data sets", chosen.data, (value) => (chosen.data = value)),
    );
  const choose = (/** @type {string} */ kind) => {
    chosen.kind = kind;
    show();
  };
  const submit = async () => {
    const { kind, epoch, split, normalizer, data } = chosen;
    // The browser streams the file to disk, and would show a refusal only as a failed download.
    const { total } = await api.get("runs", { query: { ...selection, limit: 0 } });
    if (total < Math.max(1, [selection.id ?? []].flat().length)) throw new Error("Some of these runs were deleted.");
    const margins = kind === "margins" ? { epoch, split: split === "both" ? null : split, normalizer } : {};
    const query = { ...selection, ...margins, data: kind === "archive" ? data : null };
    el("a", { href: apiUrl(`exports/${kind}`, query), download: "" }).click();
  };
  show();
  const kinds = Object.entries(KINDS).map(([value, { label }]) => ({ value, label }));
  ask({
    title: `Export ${subject}`,
    content: [segmented("Content", kinds, chosen.kind, choose), details],
    confirm: "Download",
    submit,
  });
}

/** @param {Run[]} runs */
export function exportRuns(runs) {
  const subject = runs.length === 1 ? `“${runs[0].name}”` : plural(runs.length, "run");
  return askForExport(subject, { id: runs.map(({ id }) => id) });
}

/**
 * Every run that the list's search and filters leave, on all pages.
 * @param {Query} narrowed
 * @param {number} total
 */
export function exportListed(narrowed, total) {
  return askForExport(total === 1 ? "the listed run" : `all ${plural(total, "listed run")}`, narrowed);
}

/** @param {Run[]} runs */
export async function downloadWeights([run]) {
  const stem = run.name.replace(/[^\p{L}\p{N}_=-]+/gu, "-").replace(/^-+|-+$/g, "");
  download(`${stem.slice(0, 60) || "weights"}.safetensors`, await fetchFile(apiUrl(`runs/${run.id}/weights`)));
}
