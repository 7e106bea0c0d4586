/** The Ranking view. It colours by the server's hyperparameters, since a sweep can exceed any selection. */

import { apiUrl } from "../../app/api.js";
import { plural } from "../../app/format.js";
import { listParam } from "../../app/state.js";
import { flag, marginQuantile, oneOf } from "../page/params.js";
import { chosenRow } from "./ranking-rows.js";
import { scatterChart } from "./ranking-scatter.js";
import { tableChart } from "./ranking-table.js";
import { tauChart } from "./ranking-tau.js";

/** @import {ChartView, Plan, Request, Scene, Schemas} from "../types.js" */
/** @import {Control} from "../page/params.js" */

/**
 * @param {string} sweep
 * @param {Schemas["SweepPage"] | undefined} page the newest sweeps, once they have come
 * @returns {Control}
 */
function runsControl(sweep, page) {
  const group = "A whole sweep";
  const sweeps = (page?.items ?? []).map(({ id, name, size }) => ({
    value: id,
    label: `${name} (${plural(size, "run")})`,
    group,
  }));
  if (sweep && !sweeps.some(({ value }) => value === sweep))
    sweeps.unshift({ value: sweep, label: "This sweep", group });
  const choices = [{ value: "", label: "The selection" }, ...sweeps];
  const control = oneOf(new URLSearchParams({ sweep }), "sweep", "Runs", choices);
  return { ...control, resets: ["hyperparameters", "by", "hide", "zoom"] };
}

/**
 * @param {URLSearchParams} params
 * @param {Scene} scene
 * @returns {Plan}
 */
function plan(params, scene) {
  const sweep = params.get("sweep") ?? "";
  const quantile = marginQuantile(params);
  const unfitted = flag(params, "unfitted", "Include runs that did not fit");
  const chosen = (listParam(params, "hyperparameters") ?? []).map((name) => name.replaceAll("%2C", ","));
  const query = {
    ...(sweep ? { sweep } : { run: scene.runs.map(({ id }) => id) }),
    hyperparameter: chosen,
    quantile: quantile.value,
    include_unfitted: unfitted.value,
  };
  /** @type {Request} */
  const request = {
    url: apiUrl("compare/ranking", query),
    // Only finished runs are scored, so the snapshots of the others change nothing.
    version: scene.runs.map(({ status, revision }) => (status === "finished" ? revision : status)).join(),
    isProvisional: (/** @type {Schemas["Ranking"]} */ { left_out: leftOut }) => Boolean(sweep && leftOut.unfinished),
  };
  const requests = [request];
  const sort = params.get("sort") ?? "";
  /** @param {Schemas["Ranking"]} ranking */
  const rowOf = (ranking) => chosenRow(ranking, params.get("row"));
  /** @type {Control[]} The way back, also where the choice is refused and no table is drawn. */
  const unchoose = chosen.length
    ? [{ kind: "check", param: "hyperparameters", caption: "Hyperparameters chosen by hand", value: true }]
    : [];
  return {
    lookup: {
      request: { url: apiUrl("sweeps"), version: [...new Set(scene.runs.map((run) => run.sweep_id))].join() },
      control: (page) => runsControl(sweep, page),
    },
    controls: [quantile, unfitted, ...unchoose],
    charts: [
      {
        id: "ranking",
        title: "Which measure predicts the excess risk",
        requests,
        build: ([ranking]) => tableChart(scene, ranking, { sort, chosen, row: rowOf(ranking) }),
      },
      {
        id: "ranking-scatter",
        title: "One measure against the excess risk",
        partOf: "ranking",
        requests,
        build: ([ranking]) => scatterChart(scene, ranking, rowOf(ranking), params),
      },
      {
        id: "ranking-tau",
        title: "Kendall’s τ of every measure",
        requests,
        build: ([ranking]) => tauChart(scene, ranking),
      },
    ],
  };
}

/** @type {ChartView} */
export const ranking = {
  id: "ranking",
  title: "Ranking",
  ownColors: true,
  ignoresSelection: (params) => Boolean(params.get("sweep")),
  plan,
};
