import { el } from "../app/dom.js";

/**
 * A page's title, with its buttons at the other end.
 * @param {string} title
 * @param {...import("../app/dom.js").Child} actions
 */
export function pageHeading(title, ...actions) {
  return el("div", { class: "row page-heading" }, el("h1", null, title), el("span", { class: "spacer" }), ...actions);
}
