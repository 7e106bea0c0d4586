/** What the views say and ask about epochs. */

import { formatEpoch } from "../page/slider.js";
import { requestFor } from "../series/scene.js";

/** @import {Plan, Run, Schemas} from "../types.js" */

/**
 * Which of a run's snapshots stands for an epoch: the last one by then. −1 if there is none.
 * @param {number[]} epochs
 * @param {number | null} epoch null for the latest
 */
export function indexAt(epochs, epoch) {
  return epochs.findLastIndex((own) => epoch === null || own <= epoch);
}

/**
 * "epoch 40", or "epochs 20 to 40" where runs differ in length.
 * @param {(number | null | undefined)[]} shown
 */
export function epochCaption(shown) {
  const epochs = shown.filter((epoch) => typeof epoch === "number");
  if (!epochs.length) return "no snapshot";
  const [first, last] = [Math.min(...epochs), Math.max(...epochs)].map(formatEpoch);
  return first === last ? `epoch ${first}` : `epochs ${first} to ${last} (by run)`;
}

/** @param {number[][]} lists */
export function allEpochs(lists) {
  return [...new Set(lists.flat())].sort((a, b) => a - b);
}

/**
 * The slider's stops for one run.
 * @param {Run} run
 * @returns {Plan["timeline"]}
 */
export function timelineOf(run) {
  return {
    requests: [requestFor([run], "compare/history", { run: run.id, name: "train_error" })],
    epochs: (/** @type {Schemas["Histories"][]} */ [{ panels }]) => panels[0].runs[0].x,
  };
}
