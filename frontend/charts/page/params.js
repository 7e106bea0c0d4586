/** A control is a URL parameter: these read one, and describe how to show it. */

import { listParam, numberParam } from "../../app/state.js";

/** @import {Choice} from "../../app/controls.js" */
/** @import {CatalogItem, Run, Scene} from "../types.js" */

/**
 * @typedef {{param: string, caption: string, resets?: string[]}} Common `resets` lists what a change makes stale.
 * @typedef {Common & {kind: "select" | "segmented", choices: Choice[], value: string, fallback: string | null}} One
 * @typedef {Common & {kind: "several", choices: Choice[], value: string[]}} Several
 * @typedef {Common & {kind: "check", value: boolean}} Check
 * @typedef {{min?: number, max?: number, step?: number, placeholder?: string}} Limits
 * @typedef {Common & Limits & {kind: "number", value: number | null}} Numeric
 * @typedef {One | Several | Check | Numeric} Control
 */

/**
 * A few choices side by side. The first is the default.
 * @param {URLSearchParams} params
 * @param {string} param
 * @param {string} caption
 * @param {Record<string, string>} labels by value
 * @returns {One}
 */
export function segments(params, param, caption, labels) {
  const choices = Object.entries(labels).map(([value, label]) => ({ value, label }));
  return { ...oneOf(params, param, caption, choices), kind: "segmented", fallback: choices[0].value };
}

/**
 * A drop-down. A choice goes into the URL even if it is the default, which may depend on the selection.
 * @param {URLSearchParams} params
 * @param {string} param
 * @param {string} caption
 * @param {Choice[]} choices
 * @param {string} [initial]
 * @returns {One}
 */
export function oneOf(params, param, caption, choices, initial = choices[0]?.value ?? "") {
  const value = choices.find((choice) => choice.value === params.get(param))?.value ?? initial;
  return { kind: "select", param, caption, choices, value, fallback: "" };
}

/**
 * At least one of a catalogue's numbers, in the order chosen.
 * @param {URLSearchParams} params
 * @param {string} param
 * @param {string} caption
 * @param {Pick<CatalogItem, "name" | "label" | "family" | "description">[]} items
 * @param {string[]} initial
 * @returns {Several}
 */
export function someOf(params, param, caption, items, initial) {
  const choices = items.map((item) => ({
    value: item.name,
    label: item.label,
    group: item.family,
    title: item.description,
  }));
  const asked = (listParam(params, param) ?? []).map((name) => name.replaceAll("%2C", ","));
  const known = [...new Set(asked)].filter((name) => items.some((item) => item.name === name));
  return { kind: "several", param, caption, choices, value: known.length ? known : initial };
}

/**
 * @param {URLSearchParams} params
 * @param {string} param
 * @param {string} caption
 * @returns {Check}
 */
export function flag(params, param, caption) {
  return { kind: "check", param, caption, value: params.get(param) === "true" };
}

/**
 * @param {URLSearchParams} params
 * @param {string} param
 * @param {string} caption
 * @param {number | null} initial also stands in for a number outside the limits
 * @param {Limits} [limits]
 * @returns {Numeric}
 */
export function numeric(params, param, caption, initial, limits = {}) {
  const { min = -Infinity, max = Infinity, step } = limits;
  const asked = numberParam(params, param);
  const allowed = asked !== null && asked >= min && asked <= max;
  const value = !allowed ? initial : step ? Number((Math.round(asked / step) * step).toPrecision(12)) : asked;
  return { kind: "number", param, caption, value, ...limits };
}

/**
 * The q of γ(q). Snapshots keep exact values at multiples of 0.01.
 * @param {URLSearchParams} params
 */
export function marginQuantile(params) {
  return numeric(params, "quantile", "Margin quantile q", 0.1, { min: 0, max: 1, step: 0.01 });
}

/**
 * The one run that a chart looks into.
 * @param {URLSearchParams} params
 * @param {Scene} scene
 */
export function focusedRun(params, scene) {
  const choices = scene.runs.map(({ id, number }) => ({ value: id, label: `#${number} ${scene.labels.get(id)}` }));
  const measured = scene.runs.find((run) => Object.keys(run.measures).length) ?? scene.runs[0];
  const control = oneOf(params, "focus", "Run", choices, measured.id);
  return { control, run: /** @type {Run} */ (scene.runs.find(({ id }) => id === control.value)) };
}

/**
 * The slider's epoch, or null to follow each run's latest snapshot.
 * @param {URLSearchParams} params
 */
export function epochParam(params) {
  const epoch = numberParam(params, "epoch");
  return epoch !== null && epoch >= 0 ? epoch : null;
}
