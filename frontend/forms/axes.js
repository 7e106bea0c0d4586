/** The grid of a sweep: a row for each field that varies. */

import { button, dropdown } from "../app/controls.js";
import { el } from "../app/dom.js";
import { UnreadableField, wrapInput } from "./field.js";
import { isSection } from "./schema.js";
import { listFromText, listToText } from "./values.js";

/** @typedef {import("./schema.js").JsonSchema} JsonSchema */
/** @typedef {import("./field.js").Field} Field */

/** @param {JsonSchema} schema */
function exampleValues(schema) {
  if (isSection(schema)) return '{"field": 1, "other": 2}, {"field": 3}';
  if (schema.type === "array") return "[16, 32], [32, 64]";
  if (schema.type === "boolean") return "true, false";
  return schema.enum?.join(", ") ?? "Values, separated by commas";
}

/**
 * @param {Map<string, JsonSchema>} specFields by dotted name
 * @param {[string, unknown[]][]} start
 * @param {() => void} onchange called when a row comes or goes
 */
export function axesEditor(specFields, start, onchange) {
  const choices = [...specFields]
    .filter(([name]) => name !== "name" && name !== "seed")
    .map(([name, schema]) => {
      const section = name.includes(".") || isSection(schema) ? name.split(".")[0] : "run";
      return { value: name, label: isSection(schema) ? `${name} (several fields together)` : name, group: section };
    });
  /** @type {Set<{name: HTMLSelectElement, values: Field}>} */
  const axes = new Set();
  const rows = el("div", { class: "stack" });

  const add = (/** @type {string} */ chosen, /** @type {unknown[]} */ given) => {
    const schema = () => specFields.get(name.value) ?? {};
    const suggest = () => input.setAttribute("placeholder", exampleValues(schema()));
    const stray = choices.some(({ value }) => value === chosen) ? [] : [{ value: chosen, label: chosen }];
    const name = dropdown([...stray, ...choices], chosen, suggest);
    const input = el("input", { value: listToText(given), spellcheck: "false", autocomplete: "off" });
    const remove = () => {
      axes.delete(axis);
      row.remove();
      addButton.focus();
      onchange();
    };
    const beside = button("Remove", remove, { class: "quiet" });
    const axis = {
      name,
      values: wrapInput({ caption: "Values", input, beside, parse: (text) => listFromText(text, schema()) }),
    };
    const row = el(
      "div",
      { class: "axis" },
      wrapInput({ caption: "Vary", input: name, parse: String }).element,
      axis.values.element,
    );
    suggest();
    axes.add(axis);
    rows.append(row);
    return axis;
  };

  const addButton = button("Add an axis", () => {
    const taken = new Set([...axes].map(({ name }) => name.value));
    const unused = ["data.label_noise", "training.optimizer", "model.width", ...choices.map(({ value }) => value)];
    add(unused.find((name) => !taken.has(name)) ?? unused[0], []).name.focus();
    onchange();
  });
  for (const [name, values] of start) add(name, values);

  return {
    element: el("div", { class: "stack" }, rows, el("div", null, addButton)),
    fields: () =>
      new Map(
        [...axes].filter(({ values }) => values.input.value.trim()).map(({ name, values }) => [name.value, values]),
      ),
    /** The grid, without rows that were left empty. */
    read() {
      /** @type {Record<string, unknown[]>} */
      const grid = {};
      for (const { name, values } of axes) {
        const list = /** @type {unknown[] | undefined} */ (values.read());
        if (list && name.value in grid) throw new UnreadableField(values, `${name.value} has another row already.`);
        if (list) grid[name.value] = list;
      }
      return grid;
    },
  };
}
