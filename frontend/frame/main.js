/** Starts the dashboard: opens the view that the URL names, and keeps it and the notices above it up to date. */

import { ApiError, api } from "../app/api.js";
import { button, emptyState, notice, withCode } from "../app/controls.js";
import { messageOf } from "../app/dialogs.js";
import { byId, el, patch } from "../app/dom.js";
import { plural } from "../app/format.js";
import { tellEndedImports } from "../app/imports.js";
import { pollNow, startPolling } from "../app/polling.js";
import { loadRuns, noRunsYet, selectRuns, selectedIds } from "../app/runs.js";
import { go, linkTo, readState, setParams, toFragment } from "../app/state.js";
import { pageGroups } from "../pages/index.js";
import { openView, setRecordedApart } from "./open-view.js";
import { mountSidebar } from "./sidebar.js";
import { mountTopBar } from "./top-bar.js";

// Workers take some seconds to start, with the server or after a crash.
const WORKER_GRACE_MS = 8000;
const PATIENCE_MS = 6000;

// Links that users have kept may hold a parameter as it was once written.
const FORMER_PARAMS = [{ key: "space", value: "input", now: { space: null, quantity: "input_margin" } }];

const views = pageGroups.flat();
const showNavigation = mountTopBar(pageGroups, draw);
const sidebar = mountSidebar();

/** @type {ReturnType<typeof openView> | undefined} */
let open;
/** @type {{ids: string[] | null, runs: Run[], recorded: Run[]} | undefined} The last one loaded. */
let selection;
/** @type {number | null} */
let unservedSince = null;
let [openedOn, serverLost] = ["", false];

const selectionIsCurrent = () => JSON.stringify(selection?.ids) === JSON.stringify(selectedIds());

/**
 * What stands in a chart's place while there is no run to draw.
 * @param {string[] | null} ids from the URL
 * @param {boolean} hasRuns
 */
function noSelection(ids, hasRuns) {
  const latest = button("Show the latest runs", () => selectRuns(null));
  const gone = "The runs in this link were deleted, or belong to another server.";
  if (ids?.length) return emptyState("These runs are not here", el("p", gone), latest);
  if (!hasRuns) return noRunsYet();
  if (ids) return emptyState("No run is selected", el("p", "Tick runs in the list to overlay them."), latest);
  const soon = "Its curves appear here as soon as a worker takes it up. The list shows each run's status.";
  return emptyState("Waiting for a run to start", el("p", soon));
}

function draw() {
  if (!open?.view.usesSelection) return open?.show([], []);
  if (!selection || !selectionIsCurrent()) return;
  const { ids, runs, recorded } = selection;
  const hasRuns = sidebar.hasRuns();
  sidebar.showSelected(selection);
  if (runs.length) open.show(runs, open.view.id === "margins" ? recorded : []);
  else if (hasRuns !== null) open.cover(noSelection(ids, hasRuns));
}

function route() {
  const { page, params } = readState();
  const view = views.find(({ id }) => id === page);
  if (!view) return go(toFragment(views[0].id, params), { replace: true });
  const former = FORMER_PARAMS.find(({ key, value }) => params.get(key) === value);
  if (former) return setParams(former.now, { replace: true });
  const subject = JSON.stringify([page, view.opensOn?.map((key) => params.get(key))]);
  if (subject !== openedOn) {
    // Runs may have been renamed or deleted on a page that does not load the selection.
    if (!open?.view.usesSelection) selection = undefined;
    const focusWasInView = byId("main").contains(document.activeElement);
    open?.close();
    byId("sidebar").hidden = !view.usesSelection;
    [open, openedOn] = [openView(view, () => serverLost), subject];
    byId("main").scrollTo(0, 0);
    if (focusWasInView) byId("main").focus();
    document.title = `${view.title} · marginscope`;
  }
  showNavigation(view, params);
  if (view.usesSelection && !selectionIsCurrent()) pollNow();
  draw();
}

async function refreshSelection() {
  const ids = selectedIds();
  const [runs] = await Promise.all([loadRuns(ids), sidebar.refresh()]);
  selection = ids ? { ids, runs, recorded: [] } : { ids, ...setRecordedApart(runs) };
}

/** @param {Schemas["WorkerList"]} workers */
function workerNotice({ items, total, unserved, unserved_models }) {
  unservedSince = unserved ? (unservedSince ?? Date.now()) : null;
  if (unservedSince === null || Date.now() - unservedSince < WORKER_GRACE_MS) return null;
  const queued = `${plural(unserved, "run is", "runs are")} queued`;
  if (items.some((worker) => worker.self_check === "failed")) {
    const link = el("a", { href: linkTo("workers") }, "See the workers.");
    return notice("warning", `${queued}, and a GPU has failed its self-check. `, link);
  }
  const lacking = unserved_models.length
    ? `for a model that no live worker can build, such as ${unserved_models[0]}`
    : "for a device that no live worker has";
  const cause = total ? lacking : "and no worker is alive";
  const advice = withCode(`Start one ${unserved_models.length ? "that has it, " : ""}with \`marginscope worker\`.`);
  return notice("warning", `${queued} ${cause}. `, advice);
}

/** @param {unknown} error why a poll failed */
function lostServerNotice(error) {
  const { unreachable = false, status = 0 } = error instanceof ApiError ? error : {};
  const text = `${messageOf(error)} ${unreachable ? "This page keeps trying, and catches up by itself." : ""}`;
  // The server answers a page request without a token with its sign-in form.
  return notice("error", text, status === 401 && button("Sign in", () => location.reload(), { class: "small" }));
}

async function poll() {
  // Said while the request goes on, since a server that is merely slow will still answer.
  const silent = notice("error", "The server does not answer. This page keeps waiting, and catches up by itself.");
  const timer = setTimeout(() => patch(byId("notices"), silent), PATIENCE_MS);
  try {
    /** @type {[Schemas["WorkerList"], boolean, unknown]} */
    const [workers, importing] = await Promise.all([
      api.get("workers"),
      tellEndedImports(),
      open?.view.usesSelection && refreshSelection(),
    ]);
    if (serverLost || open?.view.polls) open?.invalidate();
    serverLost = false;
    patch(byId("notices"), workerNotice(workers));
    draw();
    return importing || workers.queued > 0 || workers.items.some((worker) => worker.run_id);
  } catch (error) {
    [serverLost, unservedSince] = [true, null];
    patch(byId("notices"), lostServerNotice(error));
    return true;
  } finally {
    clearTimeout(timer);
  }
}

for (const event of ["hashchange", "statechange"]) addEventListener(event, route);
route();
startPolling(poll);
