/** A legend of real buttons: Plotly's own cannot be reached by keyboard. */

import { el } from "../../app/dom.js";
import { shorten } from "../figure/text.js";
import { markIcon } from "./marks.js";

/** @import {LegendEntry} from "../types.js" */

const LONGEST_LABEL = 80;

/**
 * @param {LegendEntry[]} entries
 * @param {string[]} hidden
 * @param {{onhide: (keys: string[]) => void, onhighlight: (key: string | null) => void}} [actions]
 */
export function legendList(entries, hidden, actions) {
  const keys = entries.flatMap(({ key }) => key ?? []);
  const elsewhere = hidden.filter((key) => !keys.includes(key));

  /**
   * @param {string} key
   * @param {boolean} alone
   */
  function toggled(key, alone) {
    if (!alone) return hidden.includes(key) ? hidden.filter((other) => other !== key) : [...hidden, key];
    const others = keys.filter((other) => other !== key);
    const isAlone = !hidden.includes(key) && others.every((other) => hidden.includes(other));
    return isAlone ? elsewhere : [...elsewhere, ...others];
  }

  /** @param {LegendEntry} entry */
  function item(entry) {
    const { key, label } = entry;
    const content = [markIcon(entry), el("span", { class: "truncate" }, shorten(label, LONGEST_LABEL))];
    if (key === undefined) return el("span", { class: "chart-key muted" }, content);
    const [highlight, restore] = [
      () => actions?.onhighlight(hidden.includes(key) ? null : key),
      () => actions?.onhighlight(null),
    ];
    const attributes = {
      type: "button",
      class: "chart-key",
      title: actions ? `${label}\nClick to hide or show. Shift-click to show it alone.` : label,
      "data-key": key,
      "aria-pressed": !hidden.includes(key),
      onclick: (/** @type {MouseEvent} */ event) => {
        restore();
        actions?.onhide(toggled(key, event.shiftKey));
      },
      onpointermove: highlight,
      onpointerleave: restore,
      onkeyup: highlight,
      onblur: restore,
    };
    return el("button", attributes, content);
  }

  const longest = Math.min(Math.max(0, ...entries.map(({ label }) => label.length)), LONGEST_LABEL);
  const style = { "--label-length": String(longest) };
  const list = (/** @type {LegendEntry[]} */ some) =>
    some.length > 0 && el("div", { class: some.length > 8 ? "chart-keys many" : "chart-keys", style }, some.map(item));
  const [own, explaining] = [
    entries.filter(({ key }) => key !== undefined),
    entries.filter(({ key }) => key === undefined),
  ];
  const lists = own.length > 8 ? [list(own), list(explaining)] : [list(entries)];
  return el("div", { class: "chart-legend", role: "group", "aria-label": "Legend" }, lists);
}
