/** The list of studies, with how far each has come and what it found. */

import { api } from "../app/api.js";
import { notice } from "../app/controls.js";
import { el, fill, keyedList, refill } from "../app/dom.js";
import { linkTo } from "../app/state.js";
import { ACTIONS, scrollingCard, table } from "../app/tables.js";
import { pageHeading } from "../pages/heading.js";
import { runTally, scaleControl, scaleOf, studyButtons, verdictTally } from "./common.js";

/** @import {Summary} from "./common.js" */

const INTRODUCTION =
  "A study repeats an experiment of the two papers or goes beyond them, and judges its claims by rules that were fixed in advance. Studies share their runs.";

/** @param {Summary} first */
function studyRow(first) {
  const link = el("a", null, first.title);
  const [runs, claims] = [el("div", { class: "badges" }), el("div", { class: "badges" })];
  const buttons = el("div", { class: "badges end" });
  const element = el(
    "tr",
    { "data-study": first.name },
    el("th", { scope: "row" }, link),
    el("td", { class: "muted" }, first.source),
    [runs, claims, buttons].map((cell) => el("td", null, cell)),
  );
  const update = (/** @type {Summary} */ study) => {
    link.href = linkTo("study", { name: study.name, scale: study.scale });
    refill(runs, study, () => runTally(study));
    refill(claims, study.verdicts, () => verdictTally(study));
    refill(buttons, study, () => studyButtons(study, "small"));
  };
  return { element, update };
}

/** @type {import("../app/view.js").View} */
export const studiesPage = {
  id: "studies",
  title: "Studies",
  polls: true,
  shares: ["scale"],
  mount(root) {
    const list = table(["Study", "Source", "Runs", "Claims", ACTIONS], []);
    const showStudies = keyedList(list.tBodies[0], (/** @type {Summary} */ study) => study.name, studyRow);
    const [scales, refusals] = [el("div", { class: "study-scale" }), el("div", { class: "contents" })];
    const introduction = el("p", { class: "muted" }, INTRODUCTION);
    const parts = [pageHeading("Studies", scales), introduction, refusals, scrollingCard("Studies", list)];
    fill(root, el("div", { class: "stack narrow" }, parts));
    return {
      async update({ params, signal }) {
        const scale = scaleOf(params);
        refill(scales, scale, () => scaleControl(scale));
        /** @type {import("./common.js").Schemas["StudyList"]} */
        const { items } = await api.get("studies", { query: { scale }, signal });
        const reasons = [...new Set(items.flatMap(({ refusal }) => refusal ?? []))];
        refill(refusals, reasons, () => reasons.map((reason) => notice("warning", reason)));
        showStudies(items);
      },
    };
  },
};
