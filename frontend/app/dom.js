/** Builds elements. Strings become text nodes and nothing here parses HTML, so users' text stays text. */

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | readonly (Leaf | readonly Leaf[])[]} Child */

// Their attributes only give the initial state.
const PROPERTIES = new Set(["value", "checked", "selected", "indeterminate"]);

/** @param {Child[]} children */
function toNodes(children) {
  return children
    .flat(2)
    .filter((child) => child !== null && child !== undefined && child !== false)
    .map((child) => (child instanceof Node ? child : String(child)));
}

/**
 * `el("button", {class: "button", onclick: save}, "Save")`. An `on…` key adds a listener and `style` takes an
 * object. Other keys are attributes, left out where false, null or undefined (`aria-…` keeps false).
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, any> | null} [attributes]
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, attributes, ...children) {
  const element = document.createElement(tag);
  element.append(...toNodes(children));
  /** @type {Record<string, unknown>} */
  const properties = {};
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (value === null || value === undefined) continue;
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") for (const name in value) element.style.setProperty(name, value[name]);
    else if (PROPERTIES.has(key)) properties[key] = value;
    else if (key.startsWith("aria-")) element.setAttribute(key, String(value));
    else if (value !== false) element.setAttribute(key, value === true ? "" : String(value));
  }
  // Last, since a slider's value is clamped to the limits that it has by then.
  return Object.assign(element, properties);
}

/**
 * Replaces an element's children. Keyboard focus moves to the new element with the same `data-key`.
 * @param {Element} parent
 * @param {...Child} children
 */
export function fill(parent, ...children) {
  const focused = parent.contains(document.activeElement) ? document.activeElement?.getAttribute("data-key") : null;
  parent.replaceChildren(...toNodes(children));
  const successor = focused ? parent.querySelector(`[data-key="${CSS.escape(focused)}"]`) : null;
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
}

/** @type {WeakMap<Element, string>} */
const drawnFrom = new WeakMap();

/**
 * Refills an element only if `inputs` changed, so that a poll leaves selected text and open menus alone.
 * @param {Element} parent
 * @param {unknown} inputs anything that JSON can hold
 * @param {() => Child} build
 */
export function refill(parent, inputs, build) {
  const signature = JSON.stringify(inputs);
  if (drawnFrom.get(parent) === signature) return;
  fill(parent, build());
  drawnFrom.set(parent, signature);
}

let lastId = 0;

export function uniqueId() {
  return `id-${++lastId}`;
}

/**
 * Has the browser save a file.
 * @param {string} name
 * @param {Blob} content
 */
export function download(name, content) {
  const href = URL.createObjectURL(content);
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * An element that the HTML file holds.
 * @param {string} id
 */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Keeps one element per item in `parent`, in order. An item keeps its element from poll to poll, so that a click
 * or the keyboard's focus is not lost to a redraw.
 * @template Item
 * @param {Element} parent
 * @param {(item: Item) => string} keyOf
 * @param {(item: Item) => {element: Element, update: (item: Item) => void}} create
 * @returns {(items: readonly Item[]) => void}
 */
export function keyedList(parent, keyOf, create) {
  /** @type {Map<string, ReturnType<typeof create>>} */
  let entries = new Map();
  return (items) => {
    const next = new Map(items.map((item) => [keyOf(item), entries.get(keyOf(item)) ?? create(item)]));
    for (const [key, { element }] of entries) if (!next.has(key)) element.remove();
    entries = next;
    for (const item of items) next.get(keyOf(item))?.update(item);
    [...next.values()].forEach(({ element }, place) => {
      if (parent.children[place] !== element) parent.insertBefore(element, parent.children[place] ?? null);
    });
  };
}
