/** The form for one run. `from` names a run to clone, and `dataset` a data set to start on. */

import { api, loadOpenApi } from "../app/api.js";
import { linkButton } from "../app/controls.js";
import { toast } from "../app/dialogs.js";
import { el, fill } from "../app/dom.js";
import { loadRuns, MAX_SELECTED, selectedIds, selectionParam } from "../app/selection.js";
import { go, linkTo } from "../app/state.js";
import { flattenSpec, specFields } from "../forms/spec-fields.js";
import { loadDatasetChoices, submitForm } from "../forms/submit-form.js";
import { pageHeading } from "./heading.js";

/** @typedef {import("../app/view.js").Run} Run */

const MAX_NAME = 200;

/**
 * The values that a form starts with.
 * @param {URLSearchParams} params
 * @returns {Promise<{source: Run | null, values: Map<string, unknown>}>}
 */
export async function startingSpec(params) {
  const from = params.get("from");
  const source = from ? await api.get(`runs/${encodeURIComponent(from)}`) : null;
  return { source, values: flattenSpec(source?.spec ?? { data: { dataset: params.get("dataset") ?? "digits" } }) };
}

/**
 * Opens the new run's margins, over those of the runs that were in view.
 * @param {Run} run
 * @param {Run | null} source
 * @param {AbortSignal} signal
 */
async function showQueued(run, source, signal) {
  toast(`Queued “${run.name}”.`);
  const before = selectedIds() ?? (source ? [] : (await loadRuns(null).catch(() => [])).map(({ id }) => id));
  const ids = [...before, ...(source ? [source.id] : []), run.id].slice(-MAX_SELECTED);
  if (!signal.aborted) go(linkTo("margins", { runs: selectionParam(ids) }));
}

/** @type {import("../app/view.js").View} */
export const newRunPage = {
  id: "new-run",
  title: "New run",
  parent: "runs",
  mount(root) {
    /** @type {string | undefined} */
    let builtFor;
    return {
      async update({ params, signal }) {
        const wanted = JSON.stringify([params.get("from"), params.get("dataset")]);
        if (wanted === builtFor) return;
        const [openApi, choices, { source, values }] = await Promise.all([
          loadOpenApi(),
          loadDatasetChoices(),
          startingSpec(params),
        ]);
        if (source) values.set("name", `${[...source.name].slice(0, MAX_NAME - 7).join("")} (copy)`);
        const spec = specFields(openApi, { values, choices, keepDefaults: false });
        const form = submitForm({
          sections: spec.elements,
          path: "runs",
          read: spec.read,
          fields: spec.fields,
          label: () => "Start the run",
          oncreated: (run) => showQueued(run, source, signal),
        });
        const asSweep = linkButton(
          "New sweep",
          linkTo("new-sweep", { from: source?.id, dataset: params.get("dataset") }),
        );
        const title = source ? `New run, from “${source.name}”` : "New run";
        fill(root, el("div", { class: "stack narrow" }, pageHeading(title, asSweep), form.element));
        builtFor = wanted;
      },
    };
  },
};
