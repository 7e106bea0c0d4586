/** Choosing a row of the ranking's table, by pointer, keyboard or URL. */

/**
 * A click or Enter also brings the plot into view. The arrow keys, whose click is not the user's, leave the page still.
 * @param {Event} event
 * @param {{name: string}} row
 * @param {(changes: import("../types.js").ParamChanges) => void} change
 */
export function choose({ currentTarget, isTrusted }, { name }, change) {
  const page = /** @type {Element} */ (currentTarget).closest(".chart-page");
  if (isTrusted)
    page?.querySelector('[data-chart="ranking-scatter"] .chart-plot')?.scrollIntoView({ block: "nearest" });
  change({ row: name });
}

/**
 * One row is a tab stop, and the arrow keys move on from it.
 * @param {KeyboardEvent} event
 */
export function onArrow(event) {
  const buttons = [.../** @type {HTMLElement} */ (event.currentTarget).querySelectorAll("button")];
  const at = buttons.findIndex((button) => button === event.target);
  const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: buttons.length - 1 }[event.key];
  if (to === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  buttons[to]?.focus();
  buttons[to]?.click();
}

/**
 * Scrolls the table, and not the page, to a row that is out of sight.
 * @param {HTMLElement} box
 * @param {HTMLElement} row
 */
export function reveal(box, row) {
  const [frame, own] = [box.getBoundingClientRect(), row.getBoundingClientRect()];
  const top = frame.top + (box.querySelector("thead")?.offsetHeight ?? 0);
  if (own.bottom <= top || own.top >= frame.bottom) box.scrollTop += (own.top + own.bottom - top - frame.bottom) / 2;
}
