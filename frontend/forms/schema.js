/** Reads the JSON schemas of the OpenAPI document. */

/**
 * @typedef {object} JsonSchema
 * @property {string} [$ref]
 * @property {string} [type]
 * @property {string} [format]
 * @property {string} [title]
 * @property {string} [description]
 * @property {unknown} [default]
 * @property {unknown} [const]
 * @property {unknown[]} [enum]
 * @property {unknown[]} [examples]
 * @property {number} [minimum]
 * @property {number} [maximum]
 * @property {number} [exclusiveMinimum]
 * @property {number} [exclusiveMaximum]
 * @property {JsonSchema} [items]
 * @property {JsonSchema[]} [anyOf]
 * @property {JsonSchema[]} [oneOf]
 * @property {{propertyName: string}} [discriminator]
 * @property {Record<string, JsonSchema>} [properties]
 * @property {JsonSchema | boolean} [additionalProperties]
 * @property {string[]} [required]
 */

/** @typedef {{"x-defaults"?: Record<string, unknown>}} OptionSchema The defaults that it gives other sections. */

/** @typedef {{name: string, in: string, required?: boolean, description?: string, schema: JsonSchema}} Parameter */
/** @typedef {{description?: string, content?: Record<string, {schema?: JsonSchema}>}} Payload */

/**
 * @typedef {object} Operation
 * @property {string[]} [tags]
 * @property {string} summary
 * @property {string} [description]
 * @property {Parameter[]} [parameters]
 * @property {Payload} [requestBody]
 * @property {Record<string, Payload>} responses
 */

/**
 * @typedef {object} OpenApi
 * @property {{title: string, version: string, description?: string}} info
 * @property {Record<string, Record<string, Operation>>} paths
 * @property {{schemas: Record<string, JsonSchema>}} components
 */

/** @param {string} reference */
export function referredName(reference) {
  return reference.slice(reference.lastIndexOf("/") + 1);
}

/**
 * A schema with its reference followed, and without the null that makes it optional.
 * @param {OpenApi} document
 * @param {JsonSchema} schema
 * @returns {JsonSchema}
 */
export function plain(document, { $ref, ...schema }) {
  if ($ref) return { ...plain(document, document.components.schemas[referredName($ref)]), ...schema };
  const { anyOf, ...own } = schema;
  const kinds = anyOf?.filter((kind) => kind.type !== "null");
  return kinds?.length === 1 ? { ...plain(document, kinds[0]), ...own } : schema;
}

/**
 * The object schemas that a section can have, by the value of its discriminator. The first is the default.
 * @param {OpenApi} document
 * @param {JsonSchema} section
 * @returns {Map<string, JsonSchema>}
 */
export function membersOf(document, section) {
  const tag = section.discriminator?.propertyName;
  if (!tag || !section.oneOf) return new Map([["", section]]);
  const members = section.oneOf.map((member) => plain(document, member));
  return new Map(members.map((member) => [String(member.properties?.[tag].const), member]));
}

/**
 * @param {OpenApi} document
 * @param {JsonSchema} schema
 * @returns {[string, JsonSchema][]}
 */
export function propertiesOf(document, schema) {
  return Object.entries(schema.properties ?? {}).map(([name, property]) => [name, plain(document, property)]);
}

/** @param {JsonSchema} schema */
export function isSection(schema) {
  return Boolean(schema.properties ?? schema.discriminator);
}
