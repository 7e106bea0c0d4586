/** The controls that every view of many runs has: colours, labels and groups. */

import { PALETTE } from "../../app/colors.js";
import { differingFields, fieldName, untoldFields, variesInGroups } from "../series/labels.js";
import { makeScene, seedGroups } from "../series/scene.js";
import { flag, oneOf } from "./params.js";

/** @import {Run, Schemas} from "../types.js" */

export const LOOK_PARAMS = ["color", "label", "group"];

/**
 * @param {URLSearchParams} params
 * @param {Run[]} runs
 * @param {Schemas["Catalog"]} catalog
 */
export function sceneFrom(params, runs, catalog) {
  const group = flag(params, "group", "Group seeds");
  const groupable = seedGroups(runs).length < runs.length;
  const usable = (/** @type {string} */ field) => field !== "name" && !(group.value && variesInGroups(field));
  const differing = differingFields(runs).filter(usable);
  const shared = [...new Set(runs.flatMap((run) => Object.keys(run.fields)))]
    .filter((field) => usable(field) && !differing.includes(field))
    .sort();
  const color = oneOf(params, "color", "Colour by", [
    { value: "", label: "Run" },
    { value: "changes", label: "Changed fields" },
    ...differing.map((value) => ({ value, label: value, group: "Differs among these runs" })),
    ...shared.map((value) => ({ value, label: value, group: "The same in all" })),
  ]);
  const label = oneOf(params, "label", "Label by", [
    { value: "", label: "What differs" },
    { value: "name", label: "Name" },
  ]);
  const options = { colorBy: color.value, group: group.value, byName: label.value === "name" };
  const controls = [color, label, ...(groupable || group.value ? [group] : [])];
  const scene = makeScene(runs, catalog, options);
  const untold =
    options.byName || options.colorBy ? [] : untoldFields(runs).map((field) => fieldName(field, differing));
  const hints = [
    untold.length > 0 && `These runs also differ in ${untold.join(", ")}.`,
    scene.legend.length > PALETTE.length &&
      !options.colorBy &&
      `Colours repeat beyond ${PALETTE.length} lines: colour by a field${groupable && !group.value ? ", or group seeds" : ""}.`,
  ];
  return {
    scene,
    controls: controls.map((one) => ({ ...one, resets: ["hide"] })),
    hint: hints.filter(Boolean).join(" "),
  };
}
