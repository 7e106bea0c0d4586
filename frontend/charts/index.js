/** The chart views, and what other pages need to show charts of their own. */

import { showColors } from "../app/colors.js";
import { readState, setParams, withChanges } from "../app/state.js";
import { NEUTRAL } from "./figure/look.js";
import { LOOK_PARAMS } from "./page/look-controls.js";
import { mountPage } from "./page/page.js";
import { bounds } from "./views/bounds.js";
import { examples } from "./views/examples.js";
import { layers } from "./views/layers.js";
import { margins } from "./views/margins.js";
import { norms } from "./views/norms.js";
import { ranking } from "./views/ranking.js";

/** @import {View} from "../app/view.js" */
/** @import {ChartView, Run} from "./types.js" */

export { createCard } from "./card/card.js";

const VIEWS = [margins, norms, bounds, ranking, layers, examples];

/**
 * Puts a view of charts in the frame, with its parameters in the URL.
 * @param {ChartView} view
 * @returns {View}
 */
export function asPage(view) {
  return {
    id: view.id,
    title: view.title,
    usesSelection: true,
    shares: [...LOOK_PARAMS, "focus", "quantile"],
    mount(root) {
      const page = mountPage(root, view, {
        setParams: (changes, options) => readState().page === view.id && setParams(changes, options),
        onScene: ({ series }) =>
          showColors(
            new Map(series.flatMap(({ runs, color }) => runs.map(({ id }) => [id, view.ownColors ? NEUTRAL : color]))),
          ),
      });
      const unmount = () => {
        page.unmount();
        showColors(null);
      };
      return { update: page.update, unmount };
    },
  };
}

export const chartViews = VIEWS.map(asPage);

/**
 * Shows a view's charts inside another page, as its URL parameters describe them, and leaves the URL alone.
 * @example embedCharts(root, "margins", "normalizer=none,spectral_complexity&group=true").update({runs, theme})
 * @param {HTMLElement} root
 * @param {string} viewId
 * @param {string} query
 * @param {string[]} [only] ids of the charts to show; all by default
 */
export function embedCharts(root, viewId, query, only) {
  const view = VIEWS.find(({ id }) => id === viewId);
  if (!view) throw new Error(`There is no chart view "${viewId}".`);
  const state = { runs: /** @type {Run[]} */ ([]), theme: "", params: new URLSearchParams(query) };
  const page = mountPage(root, view, {
    bare: true,
    only,
    setParams: (changes) => page.update(Object.assign(state, { params: withChanges(state.params, changes) })),
  });
  /** @param {{runs: Run[], theme: string}} context with at least one run */
  const update = ({ runs, theme }) => page.update(Object.assign(state, { runs, theme }));
  return { update, unmount: page.unmount };
}
