/** One section of a spec's form, with the fields of the member that is chosen. */

import { el, fill } from "../app/dom.js";
import { schemaField } from "./field.js";
import { membersOf, propertiesOf } from "./schema.js";
import { toText } from "./values.js";

/** @typedef {import("./schema.js").JsonSchema} JsonSchema */
/** @typedef {import("./field.js").Field} Field */

// A schema lists what matters most first. The rest of a section is folded away.
const FIRST_ROW = 4;
const AUTOMATIC = "The server chooses one that suits the data set.";

/**
 * @param {string} title
 * @param {...import("../app/dom.js").Child} content
 */
export function formSection(title, ...content) {
  return el("section", { class: "card stack", "aria-label": title }, el("h2", null, title), ...content);
}

/**
 * @param {import("./schema.js").OpenApi} document
 * @param {string} prefix of its fields' dotted names
 * @param {JsonSchema} schema
 * @param {import("./spec-fields.js").Start} start
 * @param {() => Record<string, unknown>} defaults in place of the schema's, by dotted name; "" is automatic
 * @param {Field} [toggle] without which the section is off
 */
export function section(document, prefix, schema, start, defaults, toggle) {
  const members = membersOf(document, schema);
  const tag = schema.discriminator?.propertyName;
  const [first, rest] = [el("div", { class: "fields" }), el("div", { class: "fields" })];
  const more = el("details", { class: "more" }, el("summary", null, "More options"), rest);
  /** @type {Map<string, Field>} */
  let fields = new Map();
  /** @type {Map<string, string>} What was entered, which outlasts a change of member. */
  const entered = new Map();

  const defaultMember = () => {
    const other = defaults()[prefix + tag];
    return other === undefined ? [...members.keys()][0] : String(other);
  };
  let usual = defaultMember();
  let chosen = String(start.values.get(prefix + tag) ?? usual);

  const createTag = (/** @type {string} */ name) => {
    const choices = [...members].map(([value, { title }]) => ({ value, label: title ?? value }));
    const property = [...members.values()][0].properties?.[name];
    const field = schemaField(
      { ...property, default: undefined },
      { text: chosen, choices: usual ? choices : [{ value: "", label: "automatic" }, ...choices] },
    );
    field.input.addEventListener("input", () => {
      chosen = field.input.value;
      layOut();
    });
    return field;
  };

  const create = (/** @type {string} */ name, /** @type {JsonSchema} */ own) => {
    const replaced = [`${prefix}${chosen}.${name}`, prefix + name].find((key) => key in defaults());
    const property = replaced ? { ...own, default: defaults()[replaced] } : own;
    const given = toText(start.values.get(prefix + name), property);
    const isDefault = !start.keepDefaults && given === toText(property.default, property);
    const text = entered.get(name) ?? (isDefault ? "" : given);
    entered.set(name, text);
    const field = schemaField(property, { text, choices: start.choices[prefix + name] });
    field.input.addEventListener("input", () => entered.set(name, field.input.value));
    return field;
  };

  let tagField = tag ? createTag(tag) : undefined;

  const layOut = () => {
    const focused = [toggle, tagField].find((field) => field?.input.matches(":focus"));
    const isOff = toggle?.input.value === "false";
    const properties = isOff ? [] : propertiesOf(document, members.get(chosen) ?? {}).filter(([name]) => name !== tag);
    fields = new Map(tag && tagField ? [[tag, tagField]] : []);
    for (const [name, property] of properties) fields.set(name, create(name, property));
    const elements = [...(toggle ? [toggle] : []), ...fields.values()].map((field) => field.element);
    fill(first, elements.slice(0, FIRST_ROW));
    fill(rest, elements.slice(FIRST_ROW));
    more.hidden = elements.length <= FIRST_ROW;
    more.open ||= [...fields].some(([name, { element }]) => rest.contains(element) && entered.get(name));
    const help = chosen ? (members.get(chosen)?.description ?? "") : AUTOMATIC;
    tagField?.element.querySelector(".field-help")?.replaceChildren(help);
    focused?.input.focus();
  };

  /** Moves on to the new default member, unless that would drop or reinterpret what was entered. */
  const followDefaults = () => {
    const next = defaultMember();
    const meaning = (/** @type {string} */ member, /** @type {string} */ name) =>
      JSON.stringify(members.get(member)?.properties?.[name]);
    const isKept = [...fields.keys()].every(
      (name) => !entered.get(name) || meaning(chosen, name) === meaning(next, name),
    );
    if (chosen === usual && isKept) chosen = next;
    usual = next;
    tagField = tag ? createTag(tag) : undefined;
    layOut();
  };

  layOut();
  return { element: formSection(schema.title ?? "", first, more), fields: () => fields, followDefaults };
}
