/** The fields of a run spec, laid out from its schema: a new option needs no change here. */

import { el, fill } from "../app/dom.js";
import { schemaField } from "./field.js";
import { isSection, membersOf, propertiesOf } from "./schema.js";
import { toText } from "./values.js";

/** @typedef {import("./schema.js").JsonSchema} JsonSchema */
/** @typedef {import("./schema.js").OpenApi} OpenApi */
/** @typedef {import("./field.js").Field} Field */

/**
 * @typedef {object} Start
 * @property {Map<string, unknown>} values by dotted name
 * @property {boolean} keepDefaults whether a value that equals its default still counts as given
 * @property {Record<string, import("../app/controls.js").Choice[]>} choices for fields whose schema lists none
 */

// A schema lists what matters most first. The rest of a section is folded away.
const FIRST_ROW = 4;

/**
 * A partial spec, nested or with dotted keys, by dotted name.
 * @param {Record<string, unknown>} spec
 * @returns {Map<string, unknown>}
 */
export function flattenSpec(spec) {
  return new Map(
    Object.entries(spec).flatMap(([key, value]) =>
      value instanceof Object && !Array.isArray(value)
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
 * @param {string} title
 * @param {...import("../app/dom.js").Child} content
 */
export function formSection(title, ...content) {
  return el("section", { class: "card stack", "aria-label": title }, el("h2", null, title), ...content);
}

/**
 * @param {OpenApi} document
 * @param {string} prefix of its fields' dotted names
 * @param {JsonSchema} schema
 * @param {Start} start
 */
function section(document, prefix, schema, start) {
  const members = membersOf(document, schema);
  const tag = schema.discriminator?.propertyName;
  const [first, rest] = [el("div", { class: "fields" }), el("div", { class: "fields" })];
  const more = el("details", { class: "more" }, el("summary", null, "More options"), rest);
  /** @type {Map<string, Field>} */
  let fields = new Map();
  /** @type {Map<string, string>} What was entered, which outlasts a change of member. */
  const entered = new Map();

  const tagField = tag
    ? schemaField(
        { ...[...members.values()][0].properties?.[tag], default: undefined },
        {
          text: String(start.values.get(prefix + tag) ?? [...members.keys()][0]),
          choices: [...members].map(([value, { title }]) => ({ value, label: title ?? value })),
        },
      )
    : undefined;

  const create = (/** @type {string} */ name, /** @type {JsonSchema} */ property) => {
    const given = toText(start.values.get(prefix + name), property);
    const isDefault = !start.keepDefaults && given === toText(property.default, property);
    const text = entered.get(name) ?? (isDefault ? "" : given);
    entered.set(name, text);
    const field = schemaField(property, { text, choices: start.choices[prefix + name] });
    field.input.addEventListener("input", () => entered.set(name, field.input.value));
    return field;
  };

  const layOut = () => {
    const member = members.get(tagField?.input.value ?? "") ?? {};
    const hadFocus = tagField?.input.matches(":focus");
    const properties = propertiesOf(document, member);
    fields = new Map(properties.map(([name, one]) => [name, name === tag && tagField ? tagField : create(name, one)]));
    const elements = [...fields.values()].map((field) => field.element);
    fill(first, elements.slice(0, FIRST_ROW));
    fill(rest, elements.slice(FIRST_ROW));
    more.hidden = elements.length <= FIRST_ROW;
    more.open ||= properties.slice(FIRST_ROW).some(([name]) => entered.get(name));
    tagField?.element.querySelector(".field-help")?.replaceChildren(member.description ?? "");
    if (hadFocus) tagField?.input.focus();
  };
  tagField?.input.addEventListener("input", layOut);
  layOut();
  return { element: formSection(schema.title ?? "", first, more), fields: () => fields };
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
  const sections = groups.map(([key, schema]) => ({ key, ...section(document, key && `${key}.`, schema, start) }));
  return {
    elements: sections.map(({ element }) => element),
    /** The fields now shown, by dotted name. */
    fields: () =>
      new Map(
        sections.flatMap(({ key, fields }) =>
          [...fields()].map(([name, field]) => [key ? `${key}.${name}` : name, field]),
        ),
      ),
    /** The spec, without what is left at its default. */
    read() {
      /** @type {Record<string, any>} */
      const spec = {};
      for (const { key, fields } of sections) {
        for (const [name, field] of fields()) {
          const value = field.read();
          if (value !== undefined) (key ? (spec[key] ??= {}) : spec)[name] = value;
        }
      }
      return spec;
    },
  };
}
