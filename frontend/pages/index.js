/** Every page, in the groups and the order of the navigation. The first is the front page. */

import { chartViews } from "../charts/index.js";
import { studiesPage } from "../studies/list.js";
import { studyPage } from "../studies/study.js";
import { importPage } from "../transfer/import.js";
import { dataPage } from "./data/data.js";
import { newRunPage } from "./new-run.js";
import { newSweepPage } from "./new-sweep.js";
import { runPage } from "./runs/run.js";
import { runsPage } from "./runs/runs.js";
import { sideBySidePage } from "./side-by-side.js";
import { sweepsPage } from "./sweeps.js";
import { workersPage } from "./workers.js";

/** @type {import("../app/view.js").View[][]} */
export const pageGroups = [
  [...chartViews, sideBySidePage],
  [studiesPage, studyPage, runsPage, runPage, newRunPage, importPage, sweepsPage, newSweepPage, dataPage, workersPage],
];
