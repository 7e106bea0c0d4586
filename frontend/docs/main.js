/** The API's reference, drawn from its OpenAPI document. */

import { loadOpenApi } from "../app/api.js";
import { badge, notice } from "../app/controls.js";
import { messageOf } from "../app/dialogs.js";
import { byId, el, fill } from "../app/dom.js";
import { themeSwitch } from "../frame/theme.js";
import { fieldTable, prose, typeOf } from "./describe.js";
import { tryIt } from "./try-it.js";

/** @typedef {import("../forms/schema.js").OpenApi} OpenApi */
/** @typedef {{id: string, method: string, path: string, operation: import("../forms/schema.js").Operation}} Route */

const PREFIX = "/api/v1";
// From last to first. Other tags follow them.
const FIRST_TAGS = ["data sets", "sweeps", "snapshots", "runs"];

/** @param {string} method */
function methodBadge(method) {
  return badge(method, method === "GET" ? "info" : method === "DELETE" ? "error" : "good");
}

/** @param {import("../forms/schema.js").Payload} payload */
function payloadOf({ content = {}, description }) {
  const kinds = Object.entries(content).flatMap(([media, { schema }], place) => [
    place ? ", or " : "",
    ...typeOf(schema ?? {}),
    media === "application/json" ? "" : ` as ${media}`,
  ]);
  return kinds.length ? kinds : [description === "Successful Response" ? "no content" : description];
}

/**
 * @param {OpenApi} openApi
 * @param {Route} route
 */
function routeCard(openApi, { id, method, path, operation }) {
  const { summary, description, parameters = [], requestBody, responses } = operation;
  const fields = parameters.map((one) => ({ ...one, remark: one.in === "query" ? "" : one.in }));
  const payloads = [
    ...(requestBody ? [/** @type {const} */ (["Body", requestBody])] : []),
    ...Object.entries(responses),
  ];
  return el(
    "section",
    { class: "card stack", id },
    el("h3", null, methodBadge(method), " ", path),
    el("p", null, prose(description ?? summary)),
    fields.length > 0 && fieldTable(fields),
    el(
      "dl",
      { class: "payloads" },
      payloads.map(([name, payload]) => [el("dt", null, name), el("dd", null, payloadOf(payload))]),
    ),
    tryIt(openApi, method, path, operation),
  );
}

/** @param {[string, import("../forms/schema.js").JsonSchema]} entry */
function schemaCard([title, { description, properties, required, ...schema }]) {
  const fields = Object.entries(properties ?? {}).map(([name, one]) => ({
    name,
    schema: one,
    required: required?.includes(name),
  }));
  const content = properties ? fieldTable(fields) : el("p", null, typeOf(schema));
  return el(
    "section",
    { class: "card stack", id: `schema-${title}` },
    el("h3", null, title),
    description && el("p", null, prose(description)),
    content,
  );
}

/** @param {OpenApi} openApi */
function draw(openApi) {
  const routes = Object.entries(openApi.paths).flatMap(([path, operations]) =>
    Object.entries(operations).map(([method, operation]) => {
      const id = method + path.replace(PREFIX, "").replace(/[{}]/g, "").replaceAll("/", "-");
      return { id, method: method.toUpperCase(), path, operation };
    }),
  );
  const byTag = Map.groupBy(routes, ({ operation }) => operation.tags?.[0] ?? "other");
  const groups = [...byTag].sort(([one], [other]) => FIRST_TAGS.indexOf(other) - FIRST_TAGS.indexOf(one));
  const entry = (/** @type {Route} */ { id, method, path }) =>
    el("a", { href: `#${id}` }, el("span", null, method), " ", path.replace(PREFIX, ""));
  fill(
    byId("sidebar"),
    groups.map(([tag, members]) => [el("p", null, tag), ...members.map(entry)]),
    el("p", null, el("a", { href: "#schemas" }, "Schemas")),
  );
  fill(
    byId("main"),
    el("h1", null, `REST API ${openApi.info.version}`),
    el("p", null, prose(openApi.info.description)),
    groups.map(([tag, members]) => [el("h2", null, tag), ...members.map((route) => routeCard(openApi, route))]),
    el("h2", { id: "schemas" }, "Schemas"),
    Object.entries(openApi.components.schemas).map(schemaCard),
  );
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
}

byId("top-bar").append(themeSwitch());
loadOpenApi().then(draw, (error) => fill(byId("main"), notice("error", messageOf(error))));
