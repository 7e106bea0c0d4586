/**
 * The contract between the frame and a view. To add a page, export a `View` and list it in `pages/index.js`.
 *
 * The frame calls `mount` when the view opens, then `update` at once and whenever the URL, the theme or a
 * selected run changes. Calls to `update` never overlap. If one throws, the frame shows the message above the
 * view and calls it again at the next poll, so a view needs no error handling of its own for a lost server.
 */

/** @typedef {import("#openapi").components["schemas"]} Schemas */
/** @typedef {Schemas["Run"]} Run */
/** @typedef {"light" | "dark"} Theme */

/**
 * @typedef {object} ViewContext
 * @property {Run[]} runs The selected runs, oldest first. Never empty in a view that `usesSelection`.
 *   A run's `revision` rises when its snapshots change: key caches on it.
 * @property {URLSearchParams} params The view's state. Change it with `setParams` from `state.js`.
 * @property {Theme} theme
 * @property {AbortSignal} signal Aborted when the view closes. Pass it to requests.
 */

/**
 * @typedef {object} MountedView
 * @property {(context: ViewContext) => void | Promise<void>} update
 * @property {() => void} [unmount]
 */

/**
 * @typedef {object} View
 * @property {string} id The page's name in the URL, as in `#/margins?split=test`.
 * @property {string} title Its name in the navigation and the window title.
 * @property {boolean} [usesSelection] Shows the run selection beside the view, and the frame's own empty
 *   state instead of the view while nothing is selected.
 * @property {boolean} [polls] Also calls `update` at every poll, for a view that lists things of its own.
 * @property {string[]} [shares] Parameters that follow the user from one view that lists them to the next.
 *   The selection (`runs`) always does.
 * @property {string} [parent] Leaves the view out of the navigation, and marks that page there instead.
 * @property {(root: HTMLElement) => MountedView} mount
 */

export {};
