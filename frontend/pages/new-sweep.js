/** The form for a sweep. `sweep` or `study` names one to clone, and `from` a run to take as the base. */

import { api, loadOpenApi } from "../app/api.js";
import { toast } from "../app/dialogs.js";
import { el, fill } from "../app/dom.js";
import { plural } from "../app/format.js";
import { go, linkTo } from "../app/state.js";
import { axesEditor } from "../forms/axes.js";
import { schemaField } from "../forms/field.js";
import { propertiesOf } from "../forms/schema.js";
import { formSection } from "../forms/section.js";
import { allSpecFields, flattenSpec, specFields } from "../forms/spec-fields.js";
import { loadDatasetChoices, submitForm } from "../forms/submit-form.js";
import { toText } from "../forms/values.js";
import { pageHeading } from "./heading.js";
import { startingSpec } from "./new-run.js";

/** @typedef {Partial<import("../app/view.js").Schemas["SweepSpec"]>} SweepSpec */
/** @typedef {import("../forms/field.js").Field} Field */

/** @param {SweepSpec} sweep */
function sizeOf({ grid = {}, variants, seeds }) {
  const axes = [variants, seeds, ...Object.values(grid)];
  return axes.reduce((size, axis) => size * ((Array.isArray(axis) && axis.length) || 1), 1);
}

/**
 * @param {string} prefix
 * @param {Map<string, Field>} fields
 * @returns {[string, Field][]}
 */
function placedUnder(prefix, fields) {
  return [...fields].map(([name, field]) => [`${prefix}.${name}`, field]);
}

/**
 * @param {import("../forms/schema.js").OpenApi} openApi
 * @param {import("../forms/spec-fields.js").Start} start of the base
 * @param {SweepSpec} earlier
 * @param {(sweep: import("../app/view.js").Schemas["Sweep"]) => void} oncreated
 */
function sweepForm(openApi, start, earlier, oncreated) {
  const base = specFields(openApi, start);
  const grid = Object.entries(earlier.grid ?? {});
  // A base may set an option of an optimizer or a model that only its grid chooses. It lives on as an axis.
  const unplaced = [...start.values].filter(([name]) => !base.fields().has(name) && !earlier.grid?.[name]);
  /** @type {[string, unknown[]][]} */
  const rows = [...grid, ...unplaced.map(([name, value]) => /** @type {[string, unknown[]]} */ ([name, [value]]))];
  const axes = axesEditor(allSpecFields(openApi), rows.length ? rows : [["data.label_noise", []]], () =>
    form.refresh(),
  );

  const schemas = new Map(propertiesOf(openApi, openApi.components.schemas.SweepSpec));
  const ownField = (/** @type {"name" | "seeds" | "variants"} */ key, /** @type {unknown} */ example = null) => {
    const schema = { ...schemas.get(key), ...(example ? { examples: [example] } : {}) };
    return schemaField(schema, { text: earlier[key]?.length ? toText(earlier[key], schema) : "" });
  };
  const example = [{ name: "small", model: { width: 64 }, training: { epochs: 400 } }, { name: "plain" }];
  const own = { name: ownField("name"), seeds: ownField("seeds"), variants: ownField("variants", example) };
  const more = el(
    "details",
    { class: "more", open: Boolean(earlier.variants?.length) },
    el("summary", null, "More options"),
    own.variants.element,
  );

  const form = submitForm({
    sections: [
      formSection("Sweep", el("div", { class: "axis" }, own.name.element, own.seeds.element), axes.element, more),
      el("p", { class: "muted" }, "Every run starts from the spec below. An axis overrides its field."),
      ...base.elements,
    ],
    path: "sweeps",
    read: () =>
      /** @type {SweepSpec} */ ({
        name: own.name.read(),
        grid: axes.read(),
        variants: own.variants.read(),
        seeds: own.seeds.read(),
        base: base.read(),
      }),
    fields: () =>
      new Map([...Object.entries(own), ...placedUnder("grid", axes.fields()), ...placedUnder("base", base.fields())]),
    label: (sweep) => `Start ${plural(sizeOf(sweep), "run")}`,
    oncreated,
  });
  return form.element;
}

/**
 * @param {URLSearchParams} params
 * @returns {Promise<SweepSpec | null>}
 */
async function sweepToClone(params) {
  const [id, study, scale] = ["sweep", "study", "scale"].map((key) => params.get(key));
  if (study) return (await api.get(`studies/${encodeURIComponent(study)}`, { query: { scale } })).sweep;
  return id ? (await api.get(`sweeps/${encodeURIComponent(id)}`)).spec : null;
}

/** @type {import("../app/view.js").View} */
export const newSweepPage = {
  id: "new-sweep",
  title: "New sweep",
  parent: "sweeps",
  mount(root) {
    /** @type {string | undefined} */
    let builtFor;
    return {
      async update({ params, signal }) {
        const wanted = JSON.stringify(["sweep", "study", "scale", "from", "dataset"].map((key) => params.get(key)));
        if (wanted === builtFor) return;
        const [openApi, choices, fromRun, cloned] = await Promise.all([
          loadOpenApi(),
          loadDatasetChoices(),
          startingSpec(params),
          sweepToClone(params),
        ]);
        fromRun.values.delete("name");
        const values = cloned ? new Map([...fromRun.values, ...flattenSpec(cloned.base ?? {})]) : fromRun.values;
        const form = sweepForm(openApi, { values, choices, keepDefaults: Boolean(cloned) }, cloned ?? {}, (sweep) => {
          toast(`Queued ${plural(sweep.size, "run")}.`);
          if (!signal.aborted) go(linkTo("runs", { sweep: sweep.id }));
        });
        const source = cloned ?? fromRun.source;
        fill(
          root,
          el(
            "div",
            { class: "stack narrow" },
            pageHeading(source ? `New sweep, from “${source.name}”` : "New sweep"),
            form,
          ),
        );
        builtFor = wanted;
      },
    };
  },
};
