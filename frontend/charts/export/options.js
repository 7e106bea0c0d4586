/** The size and type of exported figures. They are remembered, since a paper wants all its figures alike. */

import { checkbox, dropdown, labelled } from "../../app/controls.js";
import { el } from "../../app/dom.js";

/** @import {PaperOptions} from "./paper.js" */

const STORAGE_KEY = "marginscope.export";
const PER_INCH = { in: 1, cm: 2.54 };

const PRESETS = [
  { label: "One column, 3.25 in", width: 3.25, fontSize: 8 },
  { label: "Text width, 5.5 in", width: 5.5, fontSize: 8 },
  { label: "Two columns, 6.75 in", width: 6.75, fontSize: 8 },
  { label: "Slide, 10 in", width: 10, fontSize: 14 },
];

/** @returns {Record<string, string>} */
function remembered() {
  try {
    return { ...JSON.parse(localStorage.getItem(STORAGE_KEY) ?? "{}") };
  } catch {
    return {};
  }
}

/**
 * @param {boolean} manyPanels
 * @param {() => void} onchange
 */
export function optionsForm(manyPanels, onchange) {
  const saved = { width: "6.75", fontSize: "8", unit: "in", font: "sans", dpi: "300", grid: "true", ...remembered() };
  const number = (/** @type {Record<string, unknown>} */ attributes) =>
    el("input", { type: "number", step: "any", oninput: changed, ...attributes });
  const choice = (/** @type {Record<string, string>} */ labels, /** @type {string} */ value, then = changed) => {
    const choices = Object.entries(labels).map(([value, label]) => ({ value, label }));
    return dropdown(choices, value in labels ? value : choices[0].value, then);
  };
  const width = number({ value: saved.width, required: true });
  const height = number({ placeholder: "Auto" });
  const fontSize = number({ value: saved.fontSize, min: 4, max: 48, required: true });
  const columns = number({ placeholder: "Auto", min: 1, max: 12, step: 1 });
  const unit = choice({ in: "Inches", cm: "Centimetres" }, saved.unit, convert);
  const font = choice({ sans: "Sans-serif", serif: "Serif" }, saved.font);
  const dpi = choice({ 150: "150 dpi", 300: "300 dpi", 600: "600 dpi" }, saved.dpi);
  const places = {
    below: "Below",
    right: "Right",
    "top-right": "Inside, right",
    "top-left": "Inside, left",
    none: "None",
  };
  const legend = choice(places, "below");
  const preset = choice(
    Object.fromEntries([["", "Custom"], ...PRESETS.map(({ label }) => [label, label])]),
    "",
    applyPreset,
  );
  let grid = saved.grid === "true";
  const perInch = () => PER_INCH[/** @type {keyof typeof PER_INCH} */ (unit.value)];
  const rounded = (/** @type {number} */ length) => String(Number(length.toFixed(3)));

  function convert() {
    const factor = unit.value === "cm" ? PER_INCH.cm : 1 / PER_INCH.cm;
    for (const input of [width, height]) if (input.value) input.value = rounded(input.valueAsNumber * factor);
    changed();
  }

  function applyPreset() {
    const chosen = PRESETS.find(({ label }) => label === preset.value);
    if (!chosen) return;
    [width.value, fontSize.value] = [rounded(chosen.width * perInch()), String(chosen.fontSize)];
    changed();
  }

  function settle() {
    for (const input of [width, height]) Object.assign(input, { min: perInch(), max: 50 * perInch() });
    preset.value = PRESETS.find((one) => rounded(one.width * perInch()) === width.value)?.label ?? "";
  }

  function changed() {
    settle();
    const values = Object.entries({ width, fontSize, unit, font, dpi }).map(([name, { value }]) => [name, value]);
    try {
      localStorage.setItem(STORAGE_KEY, JSON.stringify({ ...Object.fromEntries(values), grid: String(grid) }));
    } catch {
      // Without storage they last as long as the dialog.
    }
    onchange();
  }

  /** @returns {Omit<PaperOptions, "title" | "labels"> & {dpi: number}} */
  function read() {
    for (const input of [width, height, fontSize, columns]) {
      input.ariaInvalid = String(!input.validity.valid);
      if (!input.validity.valid) throw new Error(`${input.labels?.[0].textContent}: ${input.validationMessage}`);
    }
    return {
      width: width.valueAsNumber / perInch(),
      height: height.value ? height.valueAsNumber / perInch() : null,
      fontSize: fontSize.valueAsNumber,
      font: /** @type {PaperOptions["font"]} */ (font.value),
      legend: /** @type {PaperOptions["legend"]} */ (legend.value),
      columns: columns.value ? columns.valueAsNumber : null,
      grid,
      dpi: Number(dpi.value),
    };
  }

  settle();
  const element = el(
    "div",
    { class: "export-options" },
    [labelled("Size", preset), labelled("Unit", unit), labelled("Width", width), labelled("Height", height)],
    [
      labelled("Font size (pt)", fontSize),
      labelled("Font", font),
      labelled("Legend", legend),
      labelled("PNG resolution", dpi),
    ],
    manyPanels && labelled("Columns", columns),
    checkbox("Grid lines", grid, (checked) => ((grid = checked), changed())),
  );
  return { element, read };
}
