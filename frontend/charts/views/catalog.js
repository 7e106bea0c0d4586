/** Looks names up in the catalogue. */

/** @import {CatalogItem, Scene} from "../types.js" */

/**
 * @param {Scene} scene
 * @param {...(string | false)} names those that it does not hold are left out
 * @returns {CatalogItem[]}
 */
export function entries({ catalog }, ...names) {
  const all = [...catalog.measures, ...catalog.series, ...catalog.bounds];
  return names.flatMap((name) => all.find((item) => item.name === name) ?? []);
}

/**
 * The same for definitions, whose names a user's own measure may share.
 * @param {Scene} scene
 * @param {...(string | false)} names
 */
export function definitions({ catalog }, ...names) {
  return names.flatMap((name) => catalog.definitions.find((item) => item.name === name) ?? []);
}

/**
 * @param {Scene} scene
 * @param {string} name
 */
export function titleOf(scene, name) {
  return entries(scene, name)[0]?.label ?? name;
}
