/** Shows why a form was refused, at the fields where it can. */

import { ApiError } from "../app/api.js";
import { notice } from "../app/controls.js";
import { messageOf } from "../app/dialogs.js";
import { fill } from "../app/dom.js";
import { UnreadableField } from "./field.js";

/** @typedef {import("./field.js").Field} Field */

/**
 * The field whose dotted name is the longest start of `place`, and the rest of `place`.
 * @param {Map<string, Field>} fields
 * @param {(string | number)[]} place
 */
function locate(fields, place) {
  for (let length = place.length; length > 0; length--) {
    const field = fields.get(place.slice(0, length).join("."));
    if (field) return { field, rest: place.slice(length) };
  }
  return { field: undefined, rest: place };
}

/**
 * @param {unknown} error
 * @param {Map<string, Field>} fields by their dotted place in the request
 * @param {HTMLElement} summary takes what belongs to no field
 */
export function showProblems(error, fields, summary) {
  /** @type {Field[]} */
  const marked = [];
  /** @type {string[]} */
  const general = [];
  if (error instanceof UnreadableField) {
    error.field.showError(error.message);
    marked.push(error.field);
  } else if (error instanceof ApiError && error.problems.length) {
    for (const { loc, msg } of error.problems) {
      const { field, rest } = locate(fields, loc.slice(1));
      const within = rest
        .map((part) => (typeof part === "number" ? `item ${part + 1}` : part))
        .join(field ? ", " : ".");
      const message = within ? `${within}: ${msg}` : msg;
      field?.showError(message);
      if (field) marked.push(field);
      else general.push(message);
    }
  } else general.push(messageOf(error));
  if (marked.length)
    general.push(`Correct the marked ${new Set(marked).size > 1 ? "fields" : "field"}, and try again.`);
  fill(summary, notice("error", general.join(" ")));
  marked[0]?.input.focus();
  marked[0]?.element.scrollIntoView({ block: "nearest" });
}
