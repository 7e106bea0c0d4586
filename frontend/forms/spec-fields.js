/** The fields of a run spec, laid out from its schema: a new option needs no change here. */

import { schemaField } from "./field.js";
import { isSection, membersOf, propertiesOf } from "./schema.js";
import { section } from "./section.js";

/** @typedef {import("./schema.js").JsonSchema} JsonSchema */
/** @typedef {import("./schema.js").OpenApi} OpenApi */

/**
 * @typedef {object} Start
 * @property {Map<string, unknown>} values by dotted name
 * @property {boolean} keepDefaults whether a value that equals its default still counts as given
 * @property {Record<string, import("../app/controls.js").Choice[]>} choices for fields whose schema lists none
 */

// The section that is off unless it is given, even if empty.
const OPTION = "certificate";

/**
 * A partial spec, nested or with dotted keys, by dotted name.
 * @param {Record<string, unknown>} spec
 * @returns {Map<string, unknown>}
 */
export function flattenSpec(spec) {
  return new Map(
    Object.entries(spec).flatMap(([key, value]) =>
      value instanceof Object && !Array.isArray(value) && (key !== OPTION || Object.keys(value).length)
        ? Object.entries(value).map(([name, inner]) => [`${key}.${name}`, inner])
        : [[key, value]],
    ),
  );
}

/**
 * Every field that some spec can have, by dotted name.
 * @param {OpenApi} document
 * @returns {Map<string, JsonSchema>}
 */
export function allSpecFields(document) {
  const fields = new Map();
  for (const [key, schema] of propertiesOf(document, document.components.schemas.RunSpec)) {
    fields.set(key, schema);
    if (!isSection(schema)) continue;
    const members = membersOf(document, schema);
    for (const member of members.values()) {
      for (const [name, property] of propertiesOf(document, member)) {
        const isTag = name === schema.discriminator?.propertyName;
        fields.set(`${key}.${name}`, isTag ? { ...property, enum: [...members.keys()] } : property);
      }
    }
  }
  return fields;
}

/**
 * @param {OpenApi} document
 * @param {Start} start
 */
export function specFields(document, start) {
  const runSpec = document.components.schemas.RunSpec;
  const properties = propertiesOf(document, runSpec);
  const own = { title: runSpec.title, properties: Object.fromEntries(properties.filter(([, one]) => !isSection(one))) };
  const groups = /** @type {[string, JsonSchema][]} */ ([["", own], ...properties.filter(([, one]) => isSection(one))]);

  /** @type {JsonSchema & import("./schema.js").OptionSchema} */
  const option = Object.fromEntries(properties)[OPTION];
  const wasOn = [...start.values].some(([name, value]) => name.split(".")[0] === OPTION && value !== null);
  const toggle = schemaField(
    { type: "boolean", default: false, title: "Optimize a certificate", description: option.description },
    { text: String(wasOn) },
  );
  const isOn = () => toggle.input.value === "true";
  const defaults = () => (isOn() && option["x-defaults"]) || {};
  const sections = groups.map(([key, schema]) => ({
    key,
    ...section(document, key && `${key}.`, schema, start, defaults, key === OPTION ? toggle : undefined),
  }));
  toggle.input.addEventListener("input", () => sections.forEach(({ followDefaults }) => followDefaults()));

  return {
    elements: sections.map(({ element }) => element),
    /** The fields now shown, by dotted name. */
    fields: () =>
      new Map(
        sections.flatMap(({ key, fields }) =>
          [...fields()].map(([name, field]) => [key ? `${key}.${name}` : name, field]),
        ),
      ).set(OPTION, toggle),
    /** The spec, without what is left at its default. */
    read() {
      /** @type {Record<string, any>} */
      const spec = {};
      for (const { key, fields } of sections) {
        if (key === OPTION && isOn()) spec[key] = {};
        for (const [name, field] of fields()) {
          const value = field.read();
          if (value !== undefined) (key ? (spec[key] ??= {}) : spec)[name] = value;
        }
      }
      return spec;
    },
  };
}
