/** One input for one schema, with its caption, its help and a place for its error. */

import { checkbox, dropdown, popover } from "../app/controls.js";
import { el, fill, uniqueId } from "../app/dom.js";
import { fromText, listFromText, listToText, needsJson, toText } from "./values.js";

/** @typedef {import("./schema.js").JsonSchema} JsonSchema */
/** @typedef {import("../app/controls.js").Choice} Choice */
/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Input */

/**
 * @typedef {object} Field
 * @property {HTMLElement} element
 * @property {Input} input
 * @property {() => unknown} read undefined where it is left at its default; throws an `UnreadableField`
 * @property {(message: string) => void} showError
 */

export class UnreadableField extends Error {
  /**
   * @param {Field} field
   * @param {string} message
   */
  constructor(field, message) {
    super(message);
    this.field = field;
  }
}

/**
 * Puts a caption, help and an error line around an input.
 * @param {object} parts
 * @param {string} parts.caption
 * @param {Input} parts.input
 * @param {(text: string) => unknown} parts.parse
 * @param {string} [parts.help]
 * @param {HTMLElement} [parts.beside]
 * @returns {Field}
 */
export function wrapInput({ caption, input, parse, help, beside }) {
  const error = el("p", { class: "field-error", id: uniqueId() });
  const hint = el("p", { class: "field-help", id: uniqueId() }, help);
  input.id = uniqueId();
  input.setAttribute("aria-describedby", `${error.id} ${hint.id}`);
  const label = el("label", { for: input.id }, caption);
  const element = el("div", { class: "field" }, label, el("div", { class: "field-input" }, input, beside), error, hint);
  input.addEventListener("input", () => clearErrors(element));
  /** @type {Field} */
  const field = {
    element,
    input,
    read() {
      const text = input.value.trim();
      try {
        return text === "" ? undefined : parse(text);
      } catch (problem) {
        if (!(problem instanceof SyntaxError)) throw problem;
        throw new UnreadableField(field, `This is not valid JSON: ${problem.message}`);
      }
    },
    showError(message) {
      error.append(`${message} `);
      input.ariaInvalid = "true";
      element.closest("details")?.setAttribute("open", "");
    },
  };
  return field;
}

/** @param {HTMLElement} root */
export function clearErrors(root) {
  for (const error of root.querySelectorAll(".field-error")) error.replaceChildren();
  for (const input of root.querySelectorAll("[aria-invalid]")) input.ariaInvalid = null;
}

/**
 * @param {JsonSchema} schema
 * @returns {Choice[] | undefined}
 */
function fixedChoices(schema) {
  if (schema.type === "boolean")
    return [
      { value: "true", label: "yes" },
      { value: "false", label: "no" },
    ];
  return schema.enum?.map((value) => ({ value: String(value), label: String(value) }));
}

/**
 * Ticks the items of a list that can also be typed.
 * @param {Input} input
 * @param {JsonSchema} schema
 */
function listPicker(input, schema) {
  return popover("Choose", (panel) => {
    const typed = input.value.replace(/["[\]{}]/g, "").trim() || toText(schema.default, schema);
    const chosen = new Set(listFromText(typed, schema.items));
    const option = (/** @type {unknown} */ value) =>
      checkbox(String(value), chosen.has(value), (checked) => {
        chosen[checked ? "add" : "delete"](value);
        input.value = listToText([...chosen]);
        input.dispatchEvent(new Event("input", { bubbles: true }));
      });
    fill(panel, schema.items?.enum?.map(option));
  });
}

/**
 * An empty input shows its default in grey, and leaves the value to the server.
 * @param {JsonSchema} schema
 * @param {{text?: string, choices?: Choice[]}} [options] what it holds at first, and what it may hold
 * @returns {Field}
 */
export function schemaField(schema, { text = "", choices } = {}) {
  const fallback = toText(schema.default, schema);
  const listed = choices ?? fixedChoices(schema);
  const around = { caption: schema.title ?? "", help: schema.description };
  if (listed) {
    const value = text || fallback;
    const blank = !choices && !fallback ? [{ value: "", label: "automatic" }] : [];
    const stray = value && !listed.some((choice) => choice.value === value) ? [{ value, label: value }] : [];
    const input = dropdown([...blank, ...listed, ...stray], value, () => {});
    return wrapInput({
      ...around,
      input,
      parse: (chosen) => (chosen === fallback ? undefined : fromText(chosen, schema)),
    });
  }
  const placeholder = schema.examples ? toText(schema.examples[0], schema) : fallback.replace(/^\[]$/, "");
  const attributes = { value: text, placeholder, spellcheck: "false", autocomplete: "off" };
  const input = needsJson(schema) ? el("textarea", { ...attributes, rows: 5 }) : el("input", attributes);
  const beside = schema.items?.enum && listPicker(input, schema);
  const field = wrapInput({ ...around, input, beside, parse: (typed) => fromText(typed, schema) });
  field.element.classList.toggle("wide", needsJson(schema) || Boolean(beside));
  return field;
}
