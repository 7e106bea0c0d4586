/** Says where a group's mean is not that of all its seeds at one epoch, as its legend entry suggests. */

import { formatEpoch } from "../page/slider.js";

/** @import {Note, Scene} from "../types.js" */

/**
 * @param {Scene} scene
 * @param {{group: number, count: number | number[]}[]} groups how many runs each mean is over
 * @param {string} [what]
 * @returns {Note[]}
 */
export function fewerSeedsNotes(scene, groups, what) {
  const reason = "Where a seed has ended or has no value, the mean is over the other seeds.";
  return groups.flatMap(({ group, count }) => {
    const { runs, label } = scene.series[group];
    return [count].flat().some((some) => some < runs.length) ? { reason, what, who: label } : [];
  });
}

/**
 * @param {Scene} scene
 * @param {{run: string, epoch?: number | null}[]} shown the snapshot that stands for each run
 * @returns {Note[]}
 */
export function mixedEpochsNotes(scene, shown) {
  return scene.series.flatMap(({ runs, label }) => {
    const epochs = shown.flatMap(({ run, epoch }) => (runs.some(({ id }) => id === run) ? (epoch ?? []) : []));
    if (new Set(epochs).size < 2) return [];
    const [first, last] = [Math.min(...epochs), Math.max(...epochs)].map(formatEpoch);
    return { reason: "A mean is over seeds at different epochs.", who: `${label}: ${first} to ${last}` };
  });
}
