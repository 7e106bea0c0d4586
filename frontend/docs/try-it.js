/** Sends a route's request from the page, and shows the answer. */

import { request } from "../app/api.js";
import { labelled } from "../app/controls.js";
import { messageOf } from "../app/dialogs.js";
import { el } from "../app/dom.js";
import { plain } from "../forms/schema.js";

/** @typedef {import("../forms/schema.js").OpenApi} OpenApi */
/** @typedef {import("../forms/schema.js").JsonSchema} JsonSchema */

const MAX_SHOWN = 50_000;

/**
 * The least that a body must hold, to start editing from.
 * @param {OpenApi} openApi
 * @param {JsonSchema} given
 * @returns {unknown}
 */
function skeleton(openApi, given) {
  const { properties = {}, required = [], type = "", examples, enum: values, minimum } = plain(openApi, given);
  if (type === "object") return Object.fromEntries(required.map((name) => [name, skeleton(openApi, properties[name])]));
  return examples?.[0] ?? values?.[0] ?? minimum ?? { array: [], string: "", boolean: false }[type] ?? 0;
}

/**
 * @param {OpenApi} openApi
 * @param {string} method
 * @param {string} path
 * @param {import("../forms/schema.js").Operation} operation
 */
export function tryIt(openApi, method, path, { parameters = [], requestBody }) {
  const bodySchema = requestBody?.content?.["application/json"]?.schema;
  if (requestBody && !bodySchema) return null;
  const inputs = parameters.map((parameter) => {
    const repeats = plain(openApi, parameter.schema).type === "array";
    return {
      ...parameter,
      repeats,
      input: el("input", { required: parameter.required, placeholder: repeats && "Separated by spaces" }),
    };
  });
  const body =
    bodySchema &&
    el("textarea", { rows: 7, spellcheck: "false", value: JSON.stringify(skeleton(openApi, bodySchema), null, 2) });
  const answer = el("pre", { hidden: true, tabindex: 0, role: "status" });

  const send = () => {
    let address = path.slice(1);
    const query = new URLSearchParams();
    /** @type {Record<string, string>} */
    const headers = {};
    for (const { name, in: place, repeats, input } of inputs.filter(({ input }) => input.value.trim())) {
      const text = input.value.trim();
      if (place === "path") address = address.replace(`{${name}}`, encodeURIComponent(text));
      else if (place === "header") headers[name] = text;
      else for (const value of repeats ? text.split(/\s+/) : [text]) query.append(name, value);
    }
    return request(method, query.size ? `${address}?${query}` : address, {
      headers,
      body: body && JSON.parse(body.value),
    });
  };

  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    let text;
    try {
      const result = await send();
      text = typeof result === "string" ? result || "Done." : JSON.stringify(result, null, 2);
    } catch (error) {
      text = messageOf(error);
    }
    answer.textContent = text.length > MAX_SHOWN ? `${text.slice(0, MAX_SHOWN)}\n… (cut short here)` : text;
    answer.hidden = false;
  };

  const warning = method !== "GET" && el("span", { class: "muted" }, "This changes the server's data.");
  const form = el(
    "form",
    { class: "stack", onsubmit },
    inputs.length > 0 &&
      el(
        "div",
        { class: "fields" },
        inputs.map(({ name, input }) => labelled(name, input)),
      ),
    body && labelled("Body", body),
    el("div", { class: "row" }, el("button", { class: "button primary" }, "Send"), warning),
    answer,
  );
  return el("details", { class: "more" }, el("summary", null, "Try it"), form);
}
