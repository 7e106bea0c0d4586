/** The dialog that exports a figure: options, editable labels and a preview of the very file. */

import { button, labelled, notice } from "../../app/controls.js";
import { download, el, fill, uniqueId } from "../../app/dom.js";
import { printPaper, toPng, toSvg } from "./files.js";
import { optionsForm } from "./options.js";
import { renderPaper } from "./paper.js";

/** @import {ShownChart} from "../card/card.js" */
/** @import {Paper} from "./paper.js" */

const TYPING_PAUSE_MS = 200;

/**
 * What the user has written for a text. It holds for every figure until the page is reloaded.
 * @type {Map<string, string>}
 */
const labels = new Map();

/**
 * @param {ShownChart} shown
 * @param {() => void} onchange
 */
function labelFields({ chart: { panels, legend }, hidden }, onchange) {
  const axes = panels.flatMap(({ x, y }) => [x, y]);
  const sections = {
    "Axis titles": axes.map(({ title }) => title),
    "Panel titles": panels.flatMap(({ title, subtitle }) => [title, subtitle]),
    "Legend entries": legend.filter(({ key = "" }) => !hidden.includes(key)).map(({ label }) => label),
    // Numbers are data, not labels.
    Categories: axes.flatMap(({ ticks }) => ticks?.labels ?? []).filter((label) => Number.isNaN(Number(label))),
  };
  const seen = new Set();
  const field = (/** @type {string} */ text) => {
    const input = el("input", {
      value: labels.get(text) ?? text,
      "aria-label": `Label for ${text}`,
      placeholder: "Left out",
    });
    input.addEventListener("input", () => (labels.set(text, input.value), onchange()));
    return input;
  };
  return Object.entries(sections).map(([name, texts]) => {
    const fresh = texts.flatMap((text) => (text && !seen.has(text) && seen.add(text) ? text : []));
    return fresh.length > 0 && el("fieldset", null, el("legend", { class: "caption" }, name), fresh.map(field));
  });
}

/** @param {ShownChart} shown */
export function openExportDialog(shown) {
  let [timer, drawings] = [0, 0];
  const form = optionsForm(shown.chart.panels.length > 1, schedule);
  const title = el("input", { placeholder: "None", oninput: schedule });
  const image = el("img", { alt: "Preview of the exported figure", hidden: true });
  const [problem, size] = [el("div"), el("span", { class: "muted small spacer", role: "status" })];
  const heading = el("h2", { id: uniqueId() }, `Export “${shown.title}”`);

  /** @param {(paper: Paper, dpi: number) => unknown} use */
  async function withPaper(use) {
    const mine = ++drawings;
    try {
      const options = form.read();
      await use(await renderPaper(shown, { ...options, title: title.value, labels }), options.dpi);
      if (mine === drawings) fill(problem);
    } catch (error) {
      if (mine === drawings) fill(problem, notice("error", /** @type {Error} */ (error).message));
    }
  }

  function preview() {
    withPaper((paper) => {
      const previous = image.src;
      image.addEventListener("load", () => URL.revokeObjectURL(previous), { once: true });
      Object.assign(image, { src: URL.createObjectURL(toSvg(paper)), hidden: false });
      image.style.width = `${1.5 * paper.width}in`;
      const [inches, centimetres] = [1, 2.54].map((factor) =>
        [paper.width, paper.height].map((side) => (side * factor).toFixed(2)),
      );
      size.textContent = `${inches.join(" × ")} in, or ${centimetres.join(" × ")} cm`;
    });
  }

  function schedule() {
    clearTimeout(timer);
    timer = setTimeout(preview, TYPING_PAUSE_MS);
  }

  const savePng = async (/** @type {Paper} */ paper, /** @type {number} */ dpi) =>
    download(`${shown.id}.png`, await toPng(paper, dpi));
  const actions = [
    button("Close", () => dialog.close(), { class: "quiet" }),
    button("PDF", () => withPaper((paper) => printPaper(paper, shown.id)), {
      title: "Choose “Save as PDF” in the print dialog",
    }),
    button("PNG", () => withPaper(savePng)),
    button("SVG", () => withPaper((paper) => download(`${shown.id}.svg`, toSvg(paper))), { class: "primary" }),
  ];
  /** @type {HTMLDialogElement} */
  const dialog = el(
    "dialog",
    { class: "export", "aria-labelledby": heading.id },
    heading,
    el("div", { class: "export-form" }, form.element, labelled("Title", title), labelFields(shown, schedule)),
    el("div", { class: "export-preview", tabindex: 0, role: "group", "aria-label": "Preview" }, problem, image),
    el("div", { class: "row export-actions" }, size, actions),
  );
  const close = () => dialog.close();
  dialog.addEventListener("close", () => {
    clearTimeout(timer);
    removeEventListener("hashchange", close);
    dialog.remove();
  });
  addEventListener("hashchange", close);
  document.body.append(dialog);
  dialog.showModal();
  preview();
}
