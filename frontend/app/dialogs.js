/** Questions before an action, and the word on how it went. */

import { button, notice } from "./controls.js";
import { byId, el, fill, uniqueId } from "./dom.js";
import { pollNow } from "./polling.js";

const TOAST_MS = 5000;

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * A short message in the corner. An error stays until it is dismissed.
 * @param {string} text
 * @param {"info" | "error"} [kind]
 */
export function toast(text, kind = "info") {
  const dismiss = () => element.remove();
  const close = button("×", dismiss, { class: "quiet small", "aria-label": "Dismiss" });
  const element = el("div", { class: `toast ${kind}` }, el("span", null, text), close);
  byId("toasts").append(element);
  if (kind !== "error") setTimeout(dismiss, TOAST_MS);
}

/**
 * Makes a change on the server that needs no question, and shows its effect or its error.
 * @param {() => unknown} change
 */
export async function attempt(change) {
  try {
    await change();
  } catch (error) {
    toast(messageOf(error), "error");
  }
  pollNow();
}

/**
 * A modal form. If `submit` throws, the dialog stays open with the message and with what was typed.
 * @param {object} question
 * @param {string} question.title
 * @param {import("./dom.js").Child} question.content
 * @param {string} question.confirm the label of the button that goes ahead
 * @param {() => Promise<unknown>} question.submit
 * @param {boolean} [question.danger] focuses the way out, so that Enter destroys nothing
 */
export function ask({ title, content, confirm, submit, danger = false }) {
  const problem = el("div", { class: "contents" });
  const proceed = el("button", { class: `button primary ${danger ? "danger" : ""}` }, confirm);
  const back = button("Close", () => dialog.close(), { autofocus: danger });
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    proceed.disabled = true;
    try {
      await submit();
      dialog.close();
    } catch (error) {
      fill(problem, notice("error", messageOf(error)));
    }
    proceed.disabled = false;
    pollNow();
  };
  const heading = el("h2", { id: uniqueId() }, title);
  const buttons = el("div", { class: "row end" }, back, proceed);
  const form = el("form", { class: "stack", onsubmit }, heading, content, problem, buttons);
  const dialog = el("dialog", { "aria-labelledby": heading.id, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}
