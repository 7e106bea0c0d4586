/** The whole view lives in the URL's fragment, as `#/page?key=value`, so it works under any path prefix. */

/** @typedef {string | number | boolean | null | undefined | readonly string[]} ParamValue */
/** @typedef {Record<string, ParamValue>} ParamChanges */

/** @type {Set<() => void>} */
const listeners = new Set();

/** @returns {{page: string, params: URLSearchParams}} */
export function readState() {
  const [, page = "", query = ""] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  return { page, params: new URLSearchParams(query) };
}

/**
 * A copy of `params` with changes: null or undefined removes a key, and an array repeats it.
 * @param {URLSearchParams} params
 * @param {ParamChanges} changes
 */
export function withChanges(params, changes) {
  const changed = new URLSearchParams(params);
  for (const [key, value] of Object.entries(changes)) {
    if (Array.isArray(value)) {
      changed.delete(key);
      for (const item of value) changed.append(key, item);
    } else if (value === null || value === undefined) changed.delete(key);
    else changed.set(key, String(value));
  }
  return changed;
}

/**
 * @param {string} page
 * @param {URLSearchParams} params
 */
export function toFragment(page, params) {
  const query = params.toString().replaceAll("%2C", ",").replaceAll("%3A", ":");
  return `#/${page}${query ? `?${query}` : ""}`;
}

/**
 * The address of another page, with the current selection unless `changes` gives one.
 * @param {string} page
 * @param {ParamChanges} [changes]
 */
export function linkTo(page, changes = {}) {
  const selection = { runs: readState().params.get("runs") };
  return toFragment(page, withChanges(new URLSearchParams(), { ...selection, ...changes }));
}

/**
 * @param {string} fragment
 * @param {{replace?: boolean}} [options]
 */
export function go(fragment, { replace = false } = {}) {
  if (fragment === location.hash) return;
  history[replace ? "replaceState" : "pushState"](null, "", fragment);
  notify();
}

/**
 * Changes the current page's parameters. Pass `replace` for a stream of changes, such as a slider's or typing,
 * so that Back skips them.
 * @param {ParamChanges} changes
 * @param {{replace?: boolean}} [options]
 */
export function setParams(changes, options) {
  const { page, params } = readState();
  go(toFragment(page, withChanges(params, changes)), options);
}

/**
 * A comma-separated parameter. Null means absent, which differs from an empty list.
 * @param {URLSearchParams} params
 * @param {string} key
 */
export function listParam(params, key) {
  return params.get(key)?.split(",").filter(Boolean) ?? null;
}

/**
 * A numeric parameter, or null where it is absent or no finite number.
 * @param {URLSearchParams} params
 * @param {string} key
 */
export function numberParam(params, key) {
  const text = params.get(key)?.trim();
  return text && Number.isFinite(Number(text)) ? Number(text) : null;
}

/**
 * A parameter that must be one of `choices`. The first is the default.
 * @template {string} T
 * @param {URLSearchParams} params
 * @param {string} key
 * @param {readonly T[]} choices
 * @returns {T}
 */
export function choiceParam(params, key, choices) {
  return choices.find((choice) => choice === params.get(key)) ?? choices[0];
}

/** @param {() => void} listener */
export function onStateChange(listener) {
  listeners.add(listener);
}

function notify() {
  for (const listener of listeners) listener();
}

addEventListener("hashchange", notify);
