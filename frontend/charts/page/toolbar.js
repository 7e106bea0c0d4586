/** Draws controls. One that has not changed stays as it is, with its focus, its open menu and any typing. */

import { checkbox, labelled, popover, segmented, select } from "../../app/controls.js";
import { el, refill } from "../../app/dom.js";

/** @import {ParamChanges} from "../types.js" */
/** @import {Control, Numeric, Several} from "./params.js" */
/** @typedef {(value: string | number | null) => void} SetValue */

/**
 * @param {() => Several} current
 * @param {SetValue} set
 */
function severalPicker(current, set) {
  const fillPanel = (/** @type {HTMLElement} */ panel) => {
    const item = (/** @type {Several["choices"][number]} */ { value, label, title }) => {
      const row = checkbox(label, current().value.includes(value), (checked) => {
        const others = current().value.filter((name) => name !== value);
        if (!checked && !others.length) /** @type {HTMLInputElement} */ (row.control).checked = true;
        else set((checked ? [...others, value] : others).map((name) => name.replaceAll(",", "%2C")).join());
      });
      const only = () => {
        panel.hidePopover();
        set(value.replaceAll(",", "%2C"));
      };
      const alone = el(
        "button",
        { type: "button", class: "chart-only", "aria-label": `Only ${label}`, onclick: only },
        "only",
      );
      return el("div", { class: "chart-choice", title }, row, alone);
    };
    const groups = [...Map.groupBy(current().choices, ({ group }) => group)];
    const sections = groups.map(([name, members]) =>
      el("fieldset", null, el("legend", { class: "caption" }, name), members.map(item)),
    );
    panel.replaceChildren(el("div", { class: groups.length > 2 ? "chart-choices wide" : "chart-choices" }, sections));
  };
  const { caption } = current();
  return el("div", { class: "control" }, el("span", { class: "caption" }, caption), popover(caption, fillPanel));
}

/**
 * @param {HTMLElement} slot
 * @param {Several} control
 */
function showChosen(slot, { caption, choices, value }) {
  const first = choices.find((choice) => choice.value === value[0])?.label ?? value[0] ?? "None";
  const text = value.length > 1 ? `${first} + ${value.length - 1}` : first;
  const opener = /** @type {HTMLElement} */ (slot.querySelector("button"));
  refill(opener, text, () => el("span", { class: "truncate" }, text));
  opener.ariaLabel = `${caption}: ${text}`;
}

/**
 * @param {Numeric} control
 * @param {SetValue} set
 */
function numberInput({ caption, value, min, max, step, placeholder }, set) {
  const input = el("input", { type: "number", value: value ?? "", min, max, step: step ?? "any", placeholder });
  input.addEventListener("change", () => {
    input.ariaInvalid = String(!input.validity.valid);
    if (input.reportValidity()) set(input.value === "" ? null : input.valueAsNumber);
  });
  return labelled(caption, input);
}

/**
 * @param {() => Control} current
 * @param {SetValue} set
 */
function build(current, set) {
  const control = current();
  if (control.kind === "several") return severalPicker(/** @type {() => Several} */ (current), set);
  if (control.kind === "number") return numberInput(control, set);
  if (control.kind === "check") return checkbox(control.caption, control.value, (on) => set(on ? "true" : null));
  const draw = control.kind === "select" ? select : segmented;
  return draw(control.caption, control.choices, control.value, (value) =>
    set(value === control.fallback ? null : value),
  );
}

/** @param {(changes: ParamChanges) => void} change */
export function createToolbar(change) {
  const element = el("div", { class: "toolbar chart-toolbar", hidden: true });
  /** @type {Map<string, {slot: HTMLElement, control: Control}>} */
  const known = new Map();

  /** @param {Control} control */
  function slotOf(control) {
    const held = known.get(control.param) ?? { slot: el("div"), control };
    known.set(control.param, Object.assign(held, { control }));
    /** @type {SetValue} */
    const set = (value) => {
      const resets = (held.control.resets ?? []).map((param) => [param, null]);
      change({ ...Object.fromEntries(resets), [control.param]: value });
    };
    refill(held.slot, control.kind === "several" ? control.caption : control, () => build(() => held.control, set));
    if (control.kind === "several") showChosen(held.slot, control);
    return held.slot;
  }

  /** @param {Control[]} controls */
  function show(controls) {
    placeChildren(element, controls.map(slotOf));
    element.hidden = !controls.length;
  }
  return { element, show };
}

/**
 * Like `replaceChildren`, but what is in place already is not moved, and so keeps the focus.
 * @param {HTMLElement} parent
 * @param {HTMLElement[]} children
 */
export function placeChildren(parent, children) {
  for (const child of [...parent.children]) if (!children.some((kept) => kept === child)) child.remove();
  children.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
}
