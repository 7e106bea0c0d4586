/** The small pictures in a legend, on the screen and in exports. */

import { symbolFor } from "../figure/look.js";

/** @import {LegendEntry} from "../types.js" */

export const MARK_WIDTH = 22;

/**
 * @param {string} tag
 * @param {Record<string, string | number | undefined>} attributes
 * @param {...(Node | string)} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes))
    if (value !== undefined) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * Shapes from x = 0 to `MARK_WIDTH`, around y = 0.
 * @param {LegendEntry} entry
 */
export function markShapes({ mark, color, dash }) {
  const middle = MARK_WIDTH / 2;
  const dashes = dash?.replaceAll("px", "");
  const line = svg("path", { d: `M0 0H${MARK_WIDTH}`, stroke: color, "stroke-width": 2, "stroke-dasharray": dashes });
  const outline = (/** @type {string} */ path) => svg("path", { d: `M${middle} 0${path}z`, fill: color });
  const points = {
    circle: svg("circle", { cx: middle, r: 4, fill: color }),
    square: outline("m-4 -4h8v8h-8"),
    diamond: outline("m0 -5.5l5.5 5.5-5.5 5.5-5.5-5.5"),
    "triangle-up": outline("m0 -4.5l5 8.5h-10"),
    "triangle-down": outline("m0 4.5l5 -8.5h-10"),
  };
  return {
    line: [line],
    band: [svg("rect", { y: -5, width: MARK_WIDTH, height: 10, fill: color, "fill-opacity": 0.2 }), line],
    box: [svg("rect", { x: middle - 6, y: -6, width: 12, height: 12, rx: 2, fill: color })],
    dot: [points[symbolFor(dash)]],
    ring: [svg("circle", { cx: middle, r: 4, fill: "none", stroke: color, "stroke-width": 1.5 })],
    diamond: [points.diamond],
  }[mark];
}

/** @param {LegendEntry} entry */
export function markIcon(entry) {
  const box = { width: MARK_WIDTH, height: 14, viewBox: `0 -7 ${MARK_WIDTH} 14`, "aria-hidden": "true" };
  return svg("svg", box, ...markShapes(entry));
}
