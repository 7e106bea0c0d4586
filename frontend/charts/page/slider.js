/** The epoch slider. Its stops are the epochs at which any selected run has a snapshot. */

import { button } from "../../app/controls.js";
import { el } from "../../app/dom.js";

const STEP_MS = 220;

/** @param {number} epoch */
export const formatEpoch = (epoch) => String(Number(epoch.toPrecision(7)));

/**
 * @param {{onmove: (epoch: number | null) => void, onapproach: () => void, isReady: () => boolean}} page
 *   `onapproach` tells that it may soon move, and playing pauses while the page is not ready
 */
export function createSlider({ onmove, onapproach, isReady }) {
  /** @type {number[]} */
  let stops = [];
  let player = 0;
  const range = el("input", { type: "range", min: 0, step: 1, "aria-label": "Epoch" });
  const readout = el("span", { class: "chart-epoch" });
  const play = button("Play", () => (player ? pause() : start()), { class: "chart-play" });
  const latest = button("Latest", () => moveByHand(null), { title: "Follow each run's latest snapshot" });
  const element = el("div", { class: "chart-slider", onpointerdown: onapproach, onfocusin: onapproach });
  element.append(play, range, readout, latest);
  range.addEventListener("input", () => moveByHand(stops[range.valueAsNumber]));

  /** @param {number | null} epoch */
  function moveByHand(epoch) {
    pause();
    onmove(epoch);
  }

  function pause() {
    if (!player) return;
    clearInterval(player);
    player = 0;
    play.textContent = "Play";
    play.classList.remove("playing");
  }

  function start() {
    if (range.valueAsNumber >= stops.length - 1) onmove(stops[0]);
    play.textContent = "Pause";
    play.classList.add("playing");
    player = setInterval(() => {
      if (!isReady()) return;
      const next = range.valueAsNumber + 1;
      if (next < stops.length) onmove(stops[next]);
      if (next >= stops.length - 1) pause();
    }, STEP_MS);
  }

  /**
   * @param {number[]} epochs
   * @param {number | null} epoch
   */
  function show(epochs, epoch) {
    stops = epochs;
    const at =
      epoch === null
        ? stops.length - 1
        : Math.max(
            0,
            stops.findLastIndex((stop) => stop <= epoch),
          );
    const shown = epoch ?? stops.at(-1);
    const text = shown === undefined ? "Epoch" : `Epoch ${formatEpoch(shown)}`;
    // Until there are stops to choose from, the thumb rests at the end, where Latest is.
    const place = stops.length < 2 ? { max: 1, value: 1 } : { max: stops.length - 1, value: at };
    Object.assign(range, { ...place, ariaValueText: text });
    range.disabled = play.disabled = stops.length < 2;
    readout.textContent = text;
    latest.ariaPressed = String(epoch === null);
  }

  /** The stops, those next to the thumb first. */
  const nearestFirst = () =>
    stops
      .map((epoch, index) => ({ epoch, distance: Math.abs(index - range.valueAsNumber - 0.25) }))
      .sort((a, b) => a.distance - b.distance)
      .map(({ epoch }) => epoch);

  return { element, show, pause, nearestFirst };
}
