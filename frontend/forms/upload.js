/** The options and the request of a route that takes files. */

import { apiUrl } from "../app/api.js";
import { el } from "../app/dom.js";
import { formatBytes } from "../app/format.js";
import { schemaField } from "./field.js";
import { plain } from "./schema.js";

/** @typedef {Map<string, import("./field.js").Field>} Fields */

/**
 * A field for each of the route's query parameters, with those for tables last.
 * @param {import("./schema.js").OpenApi} openApi
 * @param {string} route
 * @param {Record<string, string>} [captions] where the parameter's name makes a poor one
 * @returns {Fields}
 */
export function optionFields(openApi, route, captions = {}) {
  const caption = (/** @type {string} */ name) =>
    captions[name] ?? name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
  const isForTables = (/** @type {{schema: {description?: string}}} */ { schema }) =>
    Number(/^(Tables|Workbooks):/.test(schema.description ?? ""));
  return new Map(
    (openApi.paths[`/api/v1/${route}`].post.parameters ?? [])
      .filter(({ name }) => name !== "filename")
      .sort((one, other) => isForTables(one) - isForTables(other))
      .map(({ name, schema }) => [name, schemaField({ ...plain(openApi, schema), title: caption(name) })]),
  );
}

/**
 * @param {Fields} fields
 * @param {string[]} main those in view; the others are folded away
 */
export function optionGrids(fields, main) {
  const grid = (/** @type {string[]} */ names) =>
    el(
      "div",
      { class: "fields" },
      names.map((name) => fields.get(name)?.element),
    );
  const more = [...fields.keys()].filter((name) => !main.includes(name));
  return [grid(main), el("details", { class: "more" }, el("summary", null, "More options"), grid(more))];
}

/**
 * Throws where the files are missing or too large, or an option cannot be read.
 * @param {string} route
 * @param {File[]} files
 * @param {Fields} fields
 * @param {number} maxBytes
 */
export function uploadRequest(route, files, fields, maxBytes) {
  const size = files.reduce((sum, file) => sum + file.size, 0);
  if (files.length === 0) throw new Error("Choose a file first.");
  if (size > maxBytes)
    throw new Error(`That is ${formatBytes(size)}, and this server takes at most ${formatBytes(maxBytes)}.`);
  const query = Object.fromEntries([...fields].map(([name, field]) => [name, /** @type {any} */ (field.read())]));
  const body = new FormData();
  for (const file of files) body.append("files", file, file.webkitRelativePath || file.name);
  return { url: apiUrl(route, query), query, body };
}
