/** What upload forms share: choosing files, and showing progress. */

import { button } from "../app/controls.js";
import { toast } from "../app/dialogs.js";
import { el } from "../app/dom.js";
import { formatBytes, plural } from "../app/format.js";

/**
 * @param {(files: File[]) => void} onchoose
 * @param {{several?: boolean}} [options] whether it offers more than one file, and folders
 */
export function filePicker(onchoose, { several = true } = {}) {
  const summary = el("p", { role: "status" }, `Drop ${several ? "files" : "a file"} here, or`);
  const choose = (/** @type {FileList | null | undefined} */ list) => {
    const files = [...(list ?? [])];
    if (files.length === 0) return;
    const size = formatBytes(files.reduce((sum, file) => sum + file.size, 0));
    summary.textContent = `${files.length === 1 ? files[0].name : plural(files.length, "file")}, ${size}`;
    onchoose(files);
  };
  const chooser = (/** @type {string} */ label, /** @type {object} */ attributes) => {
    const onchange = () => {
      choose(input.files);
      // Otherwise the same file, chosen again after mending it, would raise no event.
      input.value = "";
    };
    const input = el("input", { type: "file", hidden: true, onchange, ...attributes });
    return [input, button(label, () => input.click())];
  };
  const ondrop = (/** @type {DragEvent} */ event) => {
    event.preventDefault();
    const hasFolder = [...(event.dataTransfer?.items ?? [])].some((item) => item.webkitGetAsEntry()?.isDirectory);
    if (hasFolder) toast(several ? "To add a folder, use “Choose a folder”." : "Zip the folder first.");
    else choose(event.dataTransfer?.files);
  };
  const buttons = el(
    "div",
    { class: "row" },
    chooser(several ? "Choose files" : "Choose a file", { multiple: several }),
    several && chooser("Choose a folder", { webkitdirectory: true }),
  );
  return el(
    "div",
    { class: "drop-zone", ondragover: (/** @type {Event} */ event) => event.preventDefault(), ondrop },
    summary,
    buttons,
  );
}

/**
 * @param {string} name
 * @param {() => unknown} cancel
 */
export function progressCard(name, cancel) {
  const [activity, bar] = [
    el("span", { class: "muted truncate" }),
    el("progress", { "aria-label": `Progress of ${name}` }),
  ];
  const head = el(
    "div",
    { class: "row" },
    el("strong", null, name),
    activity,
    el("span", { class: "spacer" }),
    button("Cancel", cancel, { class: "small" }),
  );
  const update = (/** @type {{activity: string, progress: number | null}} */ state) => {
    activity.textContent = state.activity + (state.progress === null ? "…" : `, ${Math.floor(100 * state.progress)}%`);
    bar.value = state.progress ?? 0;
  };
  return { element: el("div", { class: "card stack" }, head, bar), update };
}
