/** The navigation. Its links bring each page back as it was left, with the current selection. */

import { button, linkButton } from "../app/controls.js";
import { byId, el, fill } from "../app/dom.js";
import { linkTo, toFragment, withChanges } from "../app/state.js";
import { themeSwitch } from "./theme.js";

/** @typedef {import("../app/view.js").View} View */

/**
 * @param {View[][]} groups
 * @param {() => void} onThemeChange
 * @returns {(current: View, params: URLSearchParams) => void}
 */
export function mountTopBar(groups, onThemeChange) {
  /** @type {Map<View, URLSearchParams>} */
  const leftAs = new Map();
  /** @type {Map<string, string[]>} */
  const shared = new Map();
  const listed = groups.map((views) => views.filter((view) => !view.parent));
  const links = new Map(listed.flat().map((view) => [view, el("a", null, view.title)]));
  const newRun = linkButton("New run", "", "primary");
  fill(
    byId("top-bar"),
    button("Skip to content", () => byId("main").focus(), { class: "skip" }),
    el(
      "a",
      { class: "brand", href: "#/", "aria-label": "marginscope" },
      el("img", { src: "icon.svg", alt: "" }),
      el("span", null, "marginscope"),
    ),
    el(
      "nav",
      { "aria-label": "Pages" },
      listed.map((views) =>
        el(
          "div",
          null,
          views.map((view) => links.get(view)),
        ),
      ),
    ),
    linkButton("API", "docs", "quiet"),
    themeSwitch(onThemeChange),
    newRun,
  );

  const sharedKeys = (/** @type {View} */ view) => ["runs", ...(view.shares ?? [])];
  return (current, params) => {
    leftAs.set(current, params);
    for (const key of sharedKeys(current)) shared.set(key, params.getAll(key));
    for (const [view, link] of links) {
      const carried = Object.fromEntries(sharedKeys(view).map((key) => [key, shared.get(key)]));
      link.href = toFragment(view.id, withChanges(leftAs.get(view) ?? new URLSearchParams(), carried));
      link.ariaCurrent = view.id === (current.parent ?? current.id) ? "page" : null;
    }
    newRun.href = linkTo("new-run");
  };
}
