/** JSON schemas as text and tables. */

import { el } from "../app/dom.js";
import { table } from "../app/tables.js";
import { referredName } from "../forms/schema.js";

/** @typedef {import("../forms/schema.js").JsonSchema} JsonSchema */
/** @typedef {(Node | string)[]} Phrase */

/**
 * A description, with what stands between backticks as code.
 * @param {string | undefined} text
 * @returns {Phrase}
 */
export function prose(text = "") {
  return text.split("`").map((part, place) => (place % 2 ? el("code", null, part) : part));
}

/** @param {JsonSchema} schema */
function rangeOf({ minimum, maximum, exclusiveMinimum, exclusiveMaximum }) {
  const limits = Object.entries({ "≥": minimum, ">": exclusiveMinimum, "≤": maximum, "<": exclusiveMaximum });
  const given = limits.filter(([, limit]) => limit !== undefined).map(([sign, limit]) => `${sign}\u00a0${limit}`);
  return given.length ? ` ${given.join(", ")}` : "";
}

/**
 * A type in words, with links to the schemas that it names.
 * @param {JsonSchema} schema
 * @returns {Phrase}
 */
export function typeOf(schema) {
  if (schema.$ref) return [el("a", { href: `#schema-${referredName(schema.$ref)}` }, referredName(schema.$ref))];
  const kinds = schema.anyOf ?? schema.oneOf;
  if (kinds) return kinds.flatMap((kind, place) => [place ? " or " : "", ...typeOf(kind)]);
  const values = schema.enum ?? ("const" in schema ? [schema.const] : null);
  if (values) return [values.map((value) => JSON.stringify(value)).join(", ")];
  if (schema.type === "array") return ["list of ", ...typeOf(schema.items ?? {})];
  if (typeof schema.additionalProperties === "object") return ["object of ", ...typeOf(schema.additionalProperties)];
  if (schema.properties) return [`object with ${Object.keys(schema.properties).join(", ")}`];
  return [(schema.format ?? schema.type ?? "any") + rangeOf(schema)];
}

/** @param {{name: string, schema: JsonSchema, required?: boolean, remark?: string}[]} fields */
export function fieldTable(fields) {
  const rows = fields.map(({ name, schema, required, remark }) => [
    [el("code", null, name), remark && el("span", { class: "muted small" }, ` ${remark}`)],
    typeOf(schema),
    "default" in schema
      ? el("code", null, JSON.stringify(schema.default))
      : el("span", { class: "muted" }, required ? "required" : ""),
    prose(schema.description),
  ]);
  return table(["Name", "Type", "Default", "Description"], rows);
}
