/**
 * Typed text as JSON values, and back. Text that is no value of the field's type is sent as it is, so that the
 * server's message about it appears at the field and nothing is guessed.
 */

/** @typedef {import("./schema.js").JsonSchema} JsonSchema */

const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const WORDS = new Map([
  ["true", true],
  ["false", false],
  ["null", null],
]);

/**
 * @param {string} text
 * @param {JsonSchema | undefined} schema
 */
function scalar(text, schema) {
  if (schema?.type === "string") return text;
  if (DECIMAL.test(text) && Number.isFinite(Number(text))) return Number(text);
  return WORDS.has(text) ? WORDS.get(text) : text;
}

/** @param {string} text */
function json(text) {
  // JSON.stringify would send a number beyond float64 as null, which means the default.
  return JSON.parse(text, (_, value) => (value === Infinity || value === -Infinity ? String(value) : value));
}

/**
 * Values separated by commas. Lists, objects and text with commas are written as in JSON.
 * @param {string} text
 * @param {JsonSchema | undefined} item
 * @returns {unknown[]}
 * @throws {SyntaxError}
 */
export function listFromText(text, item) {
  if (/^(null\s*,\s*)*["[{]/.test(text)) return json(`[${text}]`);
  const parts = text
    .split(",")
    .map((part) => part.trim())
    .filter(Boolean);
  return parts.map((part) => scalar(part, item));
}

/**
 * @param {readonly unknown[]} values
 */
export function listToText(values) {
  const bare = values.every((value) =>
    typeof value === "string" ? /^[\w.-]+$/.test(value) : !(value instanceof Object),
  );
  return values.map((value) => (bare ? String(value) : JSON.stringify(value))).join(", ");
}

/** @param {JsonSchema} schema */
export function needsJson(schema) {
  const item = schema.type === "array" ? schema.items : schema;
  return !["string", "integer", "number", "boolean"].includes(item?.type ?? "");
}

/**
 * @param {string} text not empty
 * @param {JsonSchema} schema
 * @returns {unknown}
 * @throws {SyntaxError}
 */
export function fromText(text, schema) {
  if (needsJson(schema) || (schema.type === "array" && text.startsWith("["))) return json(text);
  return schema.type === "array" ? listFromText(text, schema.items) : scalar(text, schema);
}

/**
 * @param {unknown} value
 * @param {JsonSchema} schema
 */
export function toText(value, schema) {
  if (value === null || value === undefined) return "";
  if (!Array.isArray(value)) return typeof value === "object" ? JSON.stringify(value) : String(value);
  if (value.length === 0) return "[]";
  return needsJson(schema)
    ? `[\n${value.map((item) => `  ${JSON.stringify(item)}`).join(",\n")}\n]`
    : listToText(value);
}
