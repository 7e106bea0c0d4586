/** The page that makes runs from files: logits from any framework, or another server's archive. */

import { api, loadOpenApi, upload } from "../app/api.js";
import { linkButton, notice } from "../app/controls.js";
import { el, fill } from "../app/dom.js";
import { formatPercent, plural } from "../app/format.js";
import { pollNow } from "../app/polling.js";
import { MAX_SELECTED, selectionParam } from "../app/selection.js";
import { linkTo } from "../app/state.js";
import { clearErrors } from "../forms/field.js";
import { filePicker, progressCard } from "../forms/files.js";
import { showProblems } from "../forms/problems.js";
import { optionFields, optionGrids, uploadRequest } from "../forms/upload.js";
import { pageHeading } from "../pages/heading.js";

/** @typedef {import("../app/view.js").Schemas} Schemas */
/** @typedef {import("../app/dom.js").Child} Child */
/** @typedef {import("../forms/upload.js").Fields} Fields */

const FIRST_ROW = ["name", "tag", "split", "epoch"];
const ABOUT_LOGITS =
  "Outputs from any framework become a run with margin distributions. Send a CSV, TSV or xlsx table with " +
  "`label, logit_0, logit_1, …` or `margin`, or an NPZ file with `labels` and `logits`. " +
  "Either may also have `epoch` and `split`.";

/**
 * @param {string} headline
 * @param {string[]} notes
 * @param {...Child} links
 */
function outcome(headline, notes, ...links) {
  const items = notes.map((note) => el("li", null, note));
  const list = notes.length > 0 && el("ul", { style: { margin: "0" } }, items);
  return [
    notice("info", el("div", { class: "stack" }, el("strong", null, headline), list)),
    el("div", { class: "row" }, ...links),
  ];
}

/** @param {Schemas["ImportedLogits"]} imported */
function logitsOutcome({ run, notes }) {
  const errors = Object.entries({ train: run.train_error, test: run.test_error })
    .filter(([, error]) => error !== null)
    .map(([name, error]) => `${name} error ${formatPercent(error)}`);
  const split = run.train_error === null ? "test" : null;
  return outcome(
    `Imported “${run.name}”, with ${errors.join(" and ")}.`,
    notes,
    linkButton("Show margins", linkTo("margins", { runs: run.id, normalizer: "none", split }), "primary"),
    linkButton("Open the run", linkTo("run", { id: run.id })),
  );
}

/** @param {Schemas["ImportedArchive"]} result */
function archiveOutcome({ imported, skipped, notes }) {
  const already = skipped.length ? ` ${plural(skipped.length, "run")} already here stayed unchanged.` : "";
  const runs = selectionParam([...imported, ...skipped].slice(0, MAX_SELECTED));
  const link = linkButton("Show the runs", linkTo("runs", { runs }), "primary");
  return outcome(`Imported ${plural(imported.length, "run")}.${already}`, notes, link);
}

/**
 * The files stay chosen after a refusal, so that trying again with an option is one click.
 * @param {object} form
 * @param {string} form.title
 * @param {Child} form.about
 * @param {string} form.route
 * @param {Fields} form.fields the route's options
 * @param {(answer: any) => Child} form.report
 * @param {boolean} form.several whether it takes more than one file
 * @param {number} maxBytes
 */
function importForm({ title, about, route, fields, report, several }, maxBytes) {
  /** @type {File[]} */
  let files = [];
  let isSending = false;
  const status = el("div", { class: "contents" });
  const submit = el("button", { class: "button primary" }, "Import");

  async function send() {
    const { url, body } = uploadRequest(route, files, fields, maxBytes);
    const stop = new AbortController();
    const card = progressCard(files[0].name, () => stop.abort());
    const onProgress = (/** @type {number} */ share) => {
      card.update(share < 1 ? { activity: "Uploading", progress: share } : { activity: "Reading", progress: null });
      // Once the server has it all, it goes on whatever the page does.
      if (share >= 1) card.element.querySelector("button")?.remove();
    };
    fill(status, card.element);
    return upload(url, body, { onProgress, signal: stop.signal });
  }

  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    clearErrors(element);
    submit.disabled = isSending = true;
    try {
      fill(status, report(await send()));
      submit.scrollIntoView({ block: "nearest" });
      pollNow();
    } catch (error) {
      showProblems(error, fields, status);
      submit.disabled = false;
    }
    isSending = false;
  };
  // After an import the button waits for a change, so that a second click makes no second run.
  const oninput = () => (submit.disabled = isSending);
  const picker = filePicker(
    (chosen) => {
      files = chosen;
      oninput();
      if (!isSending) fill(status);
    },
    { several },
  );
  const element = el(
    "form",
    { class: "card stack", novalidate: true, onsubmit, oninput, "aria-label": title },
    el("h2", null, title),
    el("p", { class: "muted" }, about),
    picker,
    fields.size > 0 && optionGrids(fields, FIRST_ROW),
    status,
    el("div", { class: "row end" }, submit),
  );
  return element;
}

/** @type {import("../app/view.js").View} */
export const importPage = {
  id: "import",
  title: "Import",
  parent: "runs",
  mount(root) {
    let isDrawn = false;
    return {
      async update({ signal }) {
        if (isDrawn) return;
        const [openApi, { max_upload_bytes }] = await Promise.all([loadOpenApi(), api.get("datasets", { signal })]);
        const logits = {
          title: "Logits or margins",
          about: ABOUT_LOGITS.split("`").map((text, place) => (place % 2 ? el("code", null, text) : text)),
          route: "imports/logits",
          fields: optionFields(openApi, "imports/logits", { tag: "Tags" }),
          report: logitsOutcome,
          several: true,
        };
        const archive = {
          title: "An archive of runs",
          about: "The zip file that Export saved on another server. Runs that are here already stay as they are.",
          route: "imports/archive",
          fields: new Map(),
          report: archiveOutcome,
          several: false,
        };
        const forms = [logits, archive].map((form) => importForm(form, max_upload_bytes));
        fill(root, el("div", { class: "stack narrow" }, pageHeading("Import runs"), forms));
        isDrawn = true;
      },
    };
  },
};
