/** The controls and small blocks that views share. Their styles are in `styles/controls.css`. */

import { el, uniqueId } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{value: string, label: string, group?: string, disabled?: boolean, title?: string}} Choice */

/**
 * @param {Child} label
 * @param {(event: MouseEvent) => unknown} onclick
 * @param {Record<string, any>} [attributes] `class` may add `primary`, `danger`, `quiet` or `small`
 */
export function button(label, onclick, attributes = {}) {
  const key = typeof label === "string" ? label : null;
  const classes = `button ${attributes.class ?? ""}`.trim();
  return el("button", { type: "button", "data-key": key, ...attributes, class: classes, onclick }, label);
}

/**
 * A control under its caption.
 * @param {string} caption
 * @param {HTMLElement} control
 */
export function labelled(caption, control) {
  control.id ||= uniqueId();
  control.dataset.key ??= caption;
  return el("div", { class: "control" }, el("label", { class: "caption", for: control.id }, caption), control);
}

/**
 * A bare drop-down. Choices with a `group` are listed under it.
 * @param {readonly Choice[]} choices
 * @param {string} value
 * @param {(value: string) => void} onchange
 * @param {Record<string, any>} [attributes]
 */
export function dropdown(choices, value, onchange, attributes = {}) {
  const option = (/** @type {Choice} */ { value, label, disabled, title }) =>
    el("option", { value, disabled, title }, label);
  const groups = [...Map.groupBy(choices, (choice) => choice.group)];
  const options = groups.flatMap(
    /** @returns {HTMLElement[]} */
    ([label, members]) => (label ? [el("optgroup", { label }, members.map(option))] : members.map(option)),
  );
  const element = el("select", { ...attributes, value }, options);
  element.addEventListener("change", () => onchange(element.value));
  return element;
}

/**
 * @param {string} caption
 * @param {readonly Choice[]} choices
 * @param {string} value
 * @param {(value: string) => void} onchange
 */
export function select(caption, choices, value, onchange) {
  return labelled(caption, dropdown(choices, value, onchange));
}

/**
 * A few choices side by side, as radio buttons.
 * @param {string} caption
 * @param {readonly Choice[]} choices
 * @param {string} value
 * @param {(value: string) => void} onchange
 */
export function segmented(caption, choices, value, onchange) {
  const name = uniqueId();
  const segment = (/** @type {Choice} */ choice) =>
    el(
      "label",
      { title: choice.title },
      el("input", {
        type: "radio",
        name,
        value: choice.value,
        checked: choice.value === value,
        disabled: choice.disabled,
        "data-key": `${caption}:${choice.value}`,
        onchange: () => onchange(choice.value),
      }),
      el("span", null, choice.label),
    );
  return el(
    "div",
    { class: "control", role: "radiogroup", "aria-labelledby": name },
    el("span", { class: "caption", id: name }, caption),
    el("div", { class: "segmented" }, choices.map(segment)),
  );
}

/**
 * @param {string} label
 * @param {boolean} checked
 * @param {(checked: boolean) => void} onchange
 */
export function checkbox(label, checked, onchange) {
  const input = el("input", { type: "checkbox", checked, "data-key": label, onchange: () => onchange(input.checked) });
  return el("label", { class: "check" }, input, el("span", null, label));
}

/**
 * A button that opens a panel beside itself. Escape or a click outside closes it.
 * @param {string} label
 * @param {(panel: HTMLElement) => void} onopen fills the panel
 * @param {Record<string, any>} [attributes] of the button
 */
export function popover(label, onopen, attributes = {}) {
  const panel = el("div", { class: "popover", popover: "auto", id: uniqueId(), role: "group", "aria-label": label });
  const classes = `opens ${attributes.class ?? ""}`;
  const opener = button(label, () => {}, { ...attributes, class: classes, popovertarget: panel.id });
  panel.addEventListener("beforetoggle", (event) => {
    if (/** @type {ToggleEvent} */ (event).newState !== "open") return;
    onopen(panel);
    const { left, right, top, bottom } = opener.getBoundingClientRect();
    const [leftwards, upwards] = [left > innerWidth / 2, bottom > 0.6 * innerHeight];
    Object.assign(panel.style, {
      top: upwards ? "auto" : `${bottom + 4}px`,
      bottom: upwards ? `${innerHeight - top + 4}px` : "auto",
      left: leftwards ? "auto" : `${left}px`,
      right: leftwards ? `${innerWidth - right}px` : "auto",
      maxHeight: `${(upwards ? top : innerHeight - bottom) - 20}px`,
    });
  });
  return el("span", { class: "popover-anchor" }, opener, panel);
}

/**
 * A popover of commands.
 * @param {string} label
 * @param {() => {label: string, run: () => unknown}[]} commands asked for when the menu opens
 * @param {Record<string, any>} [attributes] of the button
 */
export function menu(label, commands, attributes) {
  const open = (/** @type {HTMLElement} */ panel) => {
    const item = (/** @type {{label: string, run: () => unknown}} */ command) => {
      const choose = () => {
        panel.hidePopover();
        command.run();
      };
      return button(command.label, choose, { class: "menu-item" });
    };
    panel.replaceChildren(...commands().map(item));
  };
  return popover(label, open, attributes);
}

/**
 * @param {"info" | "warning" | "error"} kind
 * @param {...Child} content
 */
export function notice(kind, ...content) {
  return el("div", { class: `notice ${kind}`, role: kind === "error" ? "alert" : "status" }, ...content);
}

/**
 * What stands where there is nothing to show: why, and what to do next.
 * @param {string} title
 * @param {...Child} content
 */
export function emptyState(title, ...content) {
  return el("div", { class: "empty" }, el("h2", null, title), ...content);
}

/**
 * @param {string} text
 * @param {"neutral" | "good" | "info" | "warning" | "error"} [kind]
 * @param {string | null} [title]
 */
export function badge(text, kind = "neutral", title = null) {
  return el("span", { class: `badge ${kind}`, title }, text);
}

/** @param {string} color */
export function swatch(color) {
  return el("span", { class: "swatch", style: { "--swatch": color } });
}

/**
 * A search box that reports once typing pauses.
 * @param {string} label
 * @param {(text: string) => void} onsearch
 */
export function searchBox(label, onsearch) {
  let timer = 0;
  const oninput = () => {
    clearTimeout(timer);
    timer = window.setTimeout(() => input.isConnected && onsearch(input.value.trim()), 200);
  };
  const input = el("input", { type: "search", placeholder: label, "aria-label": label, maxlength: 200, oninput });
  return input;
}

/**
 * A link that looks like a button.
 * @param {string} label
 * @param {string} href
 * @param {string} [classes]
 */
export function linkButton(label, href, classes = "") {
  return el("a", { class: `button ${classes}`, href, "data-key": label }, label);
}
