/** Why numbers are missing, or rest on less than a theorem. Each reason is given once. */

import { badge } from "../../app/controls.js";
import { el } from "../../app/dom.js";
import { shorten } from "../figure/text.js";

/** @import {Note} from "../types.js" */

const SHOWN_AT_ONCE = 4;

/**
 * @param {(string | undefined)[]} names
 * @param {number} most
 */
function listed(names, most) {
  const all = [...new Set(names.flatMap((name) => name ?? []))];
  const shown = all.slice(0, most).map((name) => shorten(name, 80));
  return shown.join("; ") + (all.length > most ? ` and ${all.length - most} more` : "");
}

/** @param {Note[]} alike */
function line(alike) {
  const [{ reason, missing }] = alike;
  const [what, who] = [alike.map((note) => note.what), alike.map((note) => note.who)];
  return el(
    "li",
    null,
    badge(missing ? "Not shown" : "Note", missing ? "warning" : "neutral"),
    el(
      "span",
      null,
      listed(what, 4) && el("strong", null, `${listed(what, 4)}: `),
      reason,
      listed(who, 3) && el("span", { class: "muted", title: listed(who, 50) }, ` (${listed(who, 3)})`),
    ),
  );
}

/** @param {Note[]} notes */
export function noteList(notes) {
  const ordered = notes.toSorted((a, b) => Number(b.missing ?? false) - Number(a.missing ?? false));
  const lines = [...Map.groupBy(ordered, ({ reason, missing }) => `${!missing} ${reason}`).values()].map(line);
  if (!lines.length) return null;
  const rest = lines.length > SHOWN_AT_ONCE + 1 ? lines.splice(SHOWN_AT_ONCE) : [];
  const more =
    rest.length > 0 && el("details", null, el("summary", null, `${rest.length} more notes`), el("ul", null, rest));
  return el("div", { class: "chart-notes" }, el("ul", null, lines), more);
}
