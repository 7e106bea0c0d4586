/** plotly.js is large, so it is fetched when the first chart needs it. */

import { once } from "../../app/api.js";
import { el } from "../../app/dom.js";

export const PLOTLY_URL = "vendor/plotly.min.js";

/** @type {() => Promise<unknown>} */
export const loadPlotly = once(
  () =>
    new Promise((resolve, reject) => {
      if ("Plotly" in globalThis) return resolve(undefined);
      const onerror = () => {
        script.remove();
        reject(new Error("The plotting library did not load."));
      };
      const script = el("script", { src: PLOTLY_URL, onload: resolve, onerror });
      document.head.append(script);
    }),
);
