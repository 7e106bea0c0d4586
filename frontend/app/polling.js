/** The one timer behind everything that updates by itself. */

const BUSY_INTERVAL_MS = 1500;
const IDLE_INTERVAL_MS = 3000;

/**
 * Wraps a task so that it never overlaps itself: calls that come meanwhile cause one more run, after it.
 * @param {() => Promise<void>} task
 * @returns {() => Promise<void>}
 */
export function serially(task) {
  /** @type {Promise<void> | null} */
  let running = null;
  let wanted = false;
  const drain = async () => {
    // `running` must be set before the task starts, since the task may itself ask for another run.
    await null;
    try {
      while (wanted) {
        wanted = false;
        await task();
      }
    } finally {
      running = null;
    }
  };
  return () => {
    wanted = true;
    return (running ??= drain());
  };
}

/** @type {() => Promise<boolean>} */
let poll = async () => false;
let timer = 0;

/** Polls at once, as after a change that the user made. */
export const pollNow = serially(async () => {
  clearTimeout(timer);
  let busy = false;
  try {
    busy = await poll();
  } finally {
    timer = window.setTimeout(() => document.hidden || pollNow(), busy ? BUSY_INTERVAL_MS : IDLE_INTERVAL_MS);
  }
});

/**
 * Polls for as long as the page is open, resting while its tab is hidden.
 * @param {() => Promise<boolean>} task tells whether anything is under way
 */
export function startPolling(task) {
  poll = task;
  document.addEventListener("visibilitychange", () => document.hidden || pollNow());
  pollNow();
}
