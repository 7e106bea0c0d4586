/** What stands in a chart's place while there is no run to draw. */

import { button, emptyState, linkButton } from "../app/controls.js";
import { el } from "../app/dom.js";
import { selectRuns } from "../app/selection.js";
import { linkTo } from "../app/state.js";

export function noRunsYet() {
  return emptyState(
    "No runs yet",
    el(
      "p",
      null,
      "Train a network, and watch its margins, norms and bounds as it learns. The digits data set needs no download.",
    ),
    el(
      "div",
      { class: "row" },
      linkButton("Start a run", linkTo("new-run"), "primary"),
      linkButton("Start a sweep", linkTo("new-sweep")),
      linkButton("Import runs", linkTo("import")),
    ),
    el(
      "p",
      null,
      "For true against random labels, start the server with ",
      el("code", null, "marginscope serve --demo"),
      ".",
    ),
  );
}

/**
 * @param {string[] | null} ids from the URL
 * @param {boolean} hasRuns
 */
export function noSelection(ids, hasRuns) {
  const latest = button("Show the latest runs", () => selectRuns(null));
  if (ids?.length) {
    const why = "The runs in this link were deleted, or belong to another server.";
    return emptyState("These runs are not here", el("p", null, why), latest);
  }
  if (!hasRuns) return noRunsYet();
  if (ids) return emptyState("No run is selected", el("p", null, "Tick runs in the list to overlay them."), latest);
  return emptyState(
    "Waiting for a run to start",
    el("p", null, "Its curves appear here as soon as a worker takes it up. The list shows each run's status."),
  );
}
