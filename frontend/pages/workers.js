/** The live workers, with their devices and what they work on. */

import { api } from "../app/api.js";
import { badge, emptyState } from "../app/controls.js";
import { el, refill } from "../app/dom.js";
import { formatTime, plural } from "../app/format.js";
import { linkTo } from "../app/state.js";
import { numeric, scrollingCard, table } from "../app/tables.js";
import { pageHeading } from "./heading.js";

/** @typedef {import("../app/view.js").Schemas} Schemas */

/** @param {Schemas["Worker"]} worker */
function workerRow({ host, device, device_name, threads, run_id, run_name, started_at }) {
  return [
    host,
    el("div", { class: "badges" }, badge(device, device === "cuda" ? "good" : "neutral"), device_name),
    threads,
    run_id
      ? el("a", { href: linkTo("run", { id: run_id }), "data-key": run_id }, run_name)
      : el("span", { class: "muted" }, "idle"),
    el("span", { class: "muted time" }, formatTime(started_at)),
  ];
}

/** @type {import("../app/view.js").View} */
export const workersPage = {
  id: "workers",
  title: "Workers",
  polls: true,
  mount: (root) => ({
    async update({ signal }) {
      /** @type {Schemas["WorkerList"]} */
      const { items, queued } = await api.get("workers", { signal });
      const waiting = el(
        "a",
        { href: linkTo("runs", { status: "queued" }), "data-key": "queue" },
        `${plural(queued, "run")} queued`,
      );
      const howToAdd = [
        "Start one with ",
        el("code", null, "marginscope worker"),
        ", here or on a machine that shares the database and the broker.",
      ];
      refill(root, [items, queued], () => [
        pageHeading("Workers", queued ? waiting : el("span", { class: "muted" }, "No run is queued")),
        items.length
          ? scrollingCard(
              "Workers",
              table(["Host", "Device", numeric("Threads"), "Current run", "Started"], items.map(workerRow)),
            )
          : emptyState("No worker is alive", el("p", null, howToAdd)),
      ]);
    },
  }),
};
