/** The plot of a card: it fits its width, and reports a zoom or a brush as a change of parameters. */

import { el } from "../../app/dom.js";
import { PLOT_CONFIG, axisSuffix, toFigure } from "../figure/figure.js";
import { screenLook } from "../figure/look.js";
import { withZoom } from "../figure/zoom.js";
import { loadPlotly } from "./plotly.js";

/** @import {Chart, ParamChanges, Range} from "../types.js" */
/** @typedef {{chart: Chart, zoom: string[], hidden: string[], theme: string}} Shown */

const RETRY_MS = 2000;

/**
 * @param {(changes: ParamChanges) => void} change
 * @param {(error: Error) => void} onerror
 */
export function createPlot(change, onerror) {
  const graph = /** @type {Plotly.PlotlyHTMLElement} */ (/** @type {unknown} */ (el("div")));
  const element = el("div", { class: "chart-plot", role: "img" }, graph);
  /** @type {Shown | undefined} */
  let shown;
  /** @type {{theme: string, look: import("../figure/look.js").Look} | undefined} */
  let styled;
  let [width, listening] = [0, false];

  const resizing = new ResizeObserver(([{ contentRect }]) => {
    if (Math.floor(contentRect.width) === width) return;
    width = Math.floor(contentRect.width);
    // Drawing changes the height, which an observer may not do to its own element.
    requestAnimationFrame(draw);
  });
  resizing.observe(element);

  function draw() {
    if (!shown?.chart.panels.length || width < 200) return;
    if (!("Plotly" in globalThis)) {
      loadPlotly().then(draw, (error) => (onerror(error), setTimeout(draw, RETRY_MS)));
      return;
    }
    if (styled?.theme !== shown.theme) styled = { theme: shown.theme, look: screenLook() };
    const { data, layout } = toFigure(shown.chart, { ...shown, look: styled.look, width, onScreen: true });
    Plotly.react(graph, data, layout, { ...PLOT_CONFIG, doubleClick: false }).catch(onerror);
    if (listening) return;
    listening = true;
    graph.on("plotly_relayout", onDrag);
    graph.on("plotly_doubleclick", reset);
  }

  /** @param {Record<string, any>} event */
  function onDrag(event) {
    if (!shown) return;
    const dragged = shown.chart.panels.flatMap((panel, index) =>
      /** @type {const} */ (["x", "y"]).flatMap((letter) => {
        const range = /** @type {Range} */ (
          [0, 1].map((end) => event[`${letter}axis${axisSuffix(index)}.range[${end}]`])
        );
        return range.every(Number.isFinite) ? [{ axis: panel[letter], range }] : [];
      }),
    );
    if (!dragged.length) return;
    if (shown.chart.brush) change(shown.chart.brush(dragged[0].range));
    else change({ zoom: dragged.reduce((zoom, { axis, range }) => withZoom(zoom, axis, range), shown.zoom) });
  }

  function zoomOfOthers() {
    const axes = shown?.chart.panels.flatMap(({ x, y }) => [x, y]) ?? [];
    return axes.reduce((zoom, axis) => withZoom(zoom, axis, null), shown?.zoom ?? []);
  }

  function reset() {
    change(shown?.chart.brush?.(null) ?? { zoom: zoomOfOthers() });
  }

  return {
    element,
    reset,
    isZoomed: () => zoomOfOthers().length < (shown?.zoom.length ?? 0),
    /** @param {Shown} next */
    show(next) {
      shown = next;
      element.hidden = !next.chart.panels.length;
      draw();
    },
    /**
     * Fades all but one legend entry's traces, without drawing again.
     * @param {string | null} key
     */
    highlight(key) {
      for (const node of graph.querySelectorAll(".trace")) {
        const group = /** @type {any} */ (node).__data__?.[0]?.trace?.legendgroup;
        node.classList.toggle("chart-faded", key !== null && group !== key);
      }
    },
    destroy() {
      shown = undefined;
      resizing.disconnect();
      if (listening) Plotly.purge(graph);
    },
  };
}
