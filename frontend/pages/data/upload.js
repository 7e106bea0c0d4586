/** Uploads files as a data set and follows their import. The files stay chosen, so a retry is one click. */

import { api, ApiError, upload } from "../../app/api.js";
import { notice } from "../../app/controls.js";
import { attempt, toast } from "../../app/dialogs.js";
import { el, fill, keyedList } from "../../app/dom.js";
import { pollNow } from "../../app/polling.js";
import { clearErrors } from "../../forms/field.js";
import { filePicker, progressCard } from "../../forms/files.js";
import { showProblems } from "../../forms/problems.js";
import { optionFields, optionGrids, uploadRequest } from "../../forms/upload.js";

/** @typedef {import("../../app/view.js").Schemas["DatasetImportOut"]} Import */

const MAIN_OPTIONS = ["name", "replace", "label_column", "missing"];
const FORMATS =
  "A CSV, TSV or xlsx table, an NPZ file, IDX files, CIFAR binary batches, or class folders of images, also as a zip or tar archive.";

/** @param {File[]} files */
function suggestedName([file]) {
  const stem = (file.webkitRelativePath.split("/")[0] || file.name).replace(/(\.tar)?\.\w+$/, "");
  return stem
    .replace(/[^A-Za-z0-9._-]+/g, "-")
    .replace(/^[._-]+|-+$/g, "")
    .slice(0, 64);
}

/**
 * @param {import("../../forms/schema.js").OpenApi} openApi
 * @param {number} maxBytes
 * @param {(name: string) => void} onadded
 */
export function uploadForm(openApi, maxBytes, onadded) {
  const fields = optionFields(openApi, "datasets");
  const [sending, importing, summary] = [1, 2, 3].map(() => el("div", { class: "contents" }));
  const showImports = keyedList(
    importing,
    (/** @type {Import} */ one) => one.id,
    ({ id, name }) => progressCard(name, () => attempt(() => api.post(`dataset-imports/${id}/cancel`))),
  );
  const submit = el("button", { class: "button primary" }, "Upload");
  /** @type {File[]} */
  let files = [];
  let suggested = "";
  /** @type {Import | undefined} This form's own import. */
  let started;
  /** @type {Set<string>} Imports that were seen running, also from before a reload. */
  const watched = new Set();

  const picker = filePicker((chosen) => {
    files = chosen;
    const name = fields.get("name")?.input;
    if (name?.value === suggested) name.value = suggested = suggestedName(files);
  });

  async function send() {
    const { url, query, body } = uploadRequest("datasets", files, fields, maxBytes);
    const stop = new AbortController();
    const card = progressCard(query.name ?? "", () => stop.abort());
    fill(sending, card.element);
    const onProgress = (/** @type {number} */ progress) => card.update({ activity: "Uploading", progress });
    return upload(url, body, { onProgress, signal: stop.signal }).finally(() => fill(sending));
  }

  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    clearErrors(element);
    fill(summary);
    submit.disabled = true;
    try {
      started = await send();
      if (started) watched.add(started.id);
      pollNow();
    } catch (error) {
      const taken = error instanceof ApiError && error.status === 409;
      showProblems(
        taken ? new ApiError(422, "", [{ loc: ["query", "name"], msg: error.message }]) : error,
        fields,
        summary,
      );
      submit.disabled = false;
    }
  };

  /** @param {Import} ended */
  function report({ id, name, status, error, error_option }) {
    const isOwn = id === started?.id;
    if (isOwn) [started, submit.disabled] = [undefined, false];
    if (status === "finished") {
      toast(`Added “${name}”.`);
      if (isOwn) onadded(name);
    } else if (status === "failed" && isOwn && !element.hidden) {
      if (error_option && fields.has(error_option))
        showProblems(new ApiError(422, "", [{ loc: ["query", error_option], msg: error ?? "" }]), fields, summary);
      else fill(summary, notice("error", error));
    } else if (status === "failed") toast(`“${name}” was not added. ${error}`, "error");
  }

  const element = el(
    "form",
    { class: "card stack", novalidate: true, onsubmit, "aria-label": "Add a data set" },
    el("h2", null, "Add a data set"),
    el("p", { class: "muted" }, FORMATS),
    picker,
    optionGrids(fields, MAIN_OPTIONS),
    summary,
    el("div", { class: "row end" }, submit),
  );

  /** @type {Import | undefined} */
  let missedOnce;
  return {
    element,
    progress: el("div", { class: "contents" }, sending, importing),
    /** @param {Import[]} imports the server's latest */
    follow(imports) {
      showImports(imports.filter(({ status }) => status === "running"));
      for (const one of imports) {
        if (one.status === "running") watched.add(one.id);
        else if (watched.delete(one.id)) report(one);
      }
      // One list may predate the upload. A second without it means that the server forgot it.
      if (!started || imports.some(({ id }) => id === started?.id)) return;
      if (missedOnce === started)
        report({ ...started, status: "failed", error: "The server restarted during the import. Upload it again." });
      else missedOnce = started;
    },
  };
}
