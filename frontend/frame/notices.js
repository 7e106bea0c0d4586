/** What is wrong with the server as a whole, above every page. */

import { ApiError } from "../app/api.js";
import { button, notice } from "../app/controls.js";
import { messageOf } from "../app/dialogs.js";
import { byId, el, refill } from "../app/dom.js";
import { plural } from "../app/format.js";

// Workers take some seconds to start, with the server or after a crash.
const WORKER_GRACE_MS = 8000;

/** @type {number | null} */
let unservedSince = null;
let serverLost = false;

/** Whether the last poll failed. */
export function isServerLost() {
  return serverLost;
}

/** @param {unknown} error why a poll failed */
export function showLostServer(error) {
  const away = error instanceof ApiError && error.unreachable;
  const text = `${messageOf(error)} ${away ? "This page keeps trying, and catches up by itself." : ""}`;
  unservedSince = null;
  serverLost = true;
  // The server answers a page request without a token with its sign-in form.
  const signIn =
    error instanceof ApiError && error.status === 401 && button("Sign in", () => location.reload(), { class: "small" });
  refill(byId("notices"), text, () => notice("error", text, signIn));
}

/** @param {import("../app/view.js").Schemas["WorkerList"]} workers */
export function showWorkerNotice({ total, unserved }) {
  serverLost = false;
  unservedSince = unserved ? (unservedSince ?? Date.now()) : null;
  const overdue = unservedSince !== null && Date.now() - unservedSince >= WORKER_GRACE_MS;
  const cause = total ? "for a device that no live worker has" : "and no worker is alive";
  refill(
    byId("notices"),
    overdue && [total, unserved],
    () =>
      overdue &&
      notice(
        "warning",
        `${plural(unserved, "run is", "runs are")} queued ${cause}. Start one with `,
        el("code", null, "marginscope worker"),
        ".",
      ),
  );
}
