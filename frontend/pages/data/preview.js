/** What a data set holds, and what its import inferred. */

import { api } from "../../app/api.js";
import { button, linkButton } from "../../app/controls.js";
import { ask, toast } from "../../app/dialogs.js";
import { el } from "../../app/dom.js";
import { formatCount, formatTime, plural } from "../../app/format.js";
import { linkTo, setParams } from "../../app/state.js";
import { facts, numeric, scrollingCard, table } from "../../app/tables.js";

/** @typedef {import("../../app/view.js").Schemas} Schemas */
/** @typedef {Schemas["DatasetDetail"]} Dataset */

/** @param {Schemas["DatasetOut"]} dataset */
export function shapeText({ kind, input_shape }) {
  return kind === "images" ? input_shape.join("×") : plural(input_shape[0], "column");
}

/** @param {Dataset} dataset */
function askToDelete({ name, built_in }) {
  const after = built_in ? "The next run that names it fetches the official data." : "This cannot be undone.";
  ask({
    title: `Delete “${name}”?`,
    content: el("p", null, `The server's copy is removed. ${after}`),
    confirm: "Delete",
    danger: true,
    async submit() {
      await api.delete(`datasets/${name}`);
      toast(`Deleted “${name}”.`);
      setParams({ name: null }, { replace: true });
    },
  });
}

/** @param {Dataset} dataset */
function examplesOf({ kind, columns, examples }) {
  if (kind === "images") {
    const picture = (/** @type {Dataset["examples"][0]} */ { image, class_name, source_index }) =>
      el(
        "figure",
        null,
        el("img", { src: image, alt: `Example ${source_index}` }),
        el("figcaption", { class: "truncate", title: class_name }, class_name),
      );
    return el("div", { class: "thumbnails" }, examples.map(picture));
  }
  // Inputs are stored as float32, whose further digits would be noise.
  const rows = examples.map(({ class_name, values }) => [
    class_name,
    ...(values ?? []).map((value) => Number(value.toPrecision(7))),
  ]);
  return scrollingCard("Example rows", table(["Label", ...columns.map(numeric)], rows));
}

/** @param {Dataset} dataset */
export function preview(dataset) {
  const { name, description, stored, runs, notes, class_counts, examples } = dataset;
  const inUse = runs > 0 && `${plural(runs, "run uses", "runs use")} it, so it cannot be deleted.`;
  const remove = button("Delete…", () => askToDelete(dataset), { class: "danger", disabled: runs > 0, title: inUse });
  const counts = class_counts.map((one) => [one.name, formatCount(one.train), formatCount(one.test)]);
  const part = (/** @type {string} */ title, /** @type {HTMLElement} */ content) => [el("h3", null, title), content];
  const unstored = [
    "Its first run downloads it. Without a network, add it with ",
    el("code", null, `marginscope data add ${name} PATH`),
    ".",
  ];
  return el(
    "section",
    { class: "card stack preview", "aria-label": "Preview" },
    el(
      "div",
      { class: "row" },
      el("h2", null, name),
      el("span", { class: "spacer" }),
      linkButton("Train on it", linkTo("new-run", { dataset: name })),
      stored && remove,
    ),
    description && el("p", null, description),
    facts([
      ["Inputs", dataset.kind === "images" ? `${shapeText(dataset)} images` : shapeText(dataset)],
      ["Examples", `${formatCount(dataset.n_train)} to train on, ${formatCount(dataset.n_test)} to test on`],
      ["Used by", plural(runs, "run")],
      ["Added", dataset.created_at && formatTime(dataset.created_at)],
      ["Content hash", dataset.content_hash],
    ]),
    !stored && el("p", { class: "muted" }, unstored),
    notes.length > 0 &&
      part(
        "What the import inferred",
        el(
          "ul",
          null,
          notes.map((note) => el("li", null, note)),
        ),
      ),
    examples.length > 0 && part("Examples", examplesOf(dataset)),
    counts.length > 0 &&
      part(
        "Classes",
        scrollingCard("Examples in each class", table(["Class", numeric("Train"), numeric("Test")], counts)),
      ),
  );
}
