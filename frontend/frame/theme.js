/** Light or dark: the system's theme, until the user picks the other. */

import { button } from "../app/controls.js";
import { el } from "../app/dom.js";

/** @typedef {import("../app/view.js").Theme} Theme */

const STORAGE_KEY = "marginscope-theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

/** @returns {Theme} */
export function currentTheme() {
  return document.documentElement.dataset.theme === "dark" ? "dark" : "light";
}

/** @returns {Theme} */
function systemTheme() {
  return systemIsDark.matches ? "dark" : "light";
}

/** @param {Theme} theme */
function remember(theme) {
  try {
    if (theme === systemTheme()) localStorage.removeItem(STORAGE_KEY);
    else localStorage.setItem(STORAGE_KEY, theme);
  } catch {
    // Without storage, the choice lasts until the page is reloaded.
  }
}

/** @param {() => void} [onchange] */
export function themeSwitch(onchange) {
  let chosen = currentTheme() !== systemTheme();
  const apply = (/** @type {Theme} */ theme) => {
    document.documentElement.dataset.theme = theme;
    element.setAttribute("aria-pressed", String(theme === "dark"));
    onchange?.();
  };
  const toggle = () => {
    apply(currentTheme() === "dark" ? "light" : "dark");
    chosen = currentTheme() !== systemTheme();
    remember(currentTheme());
  };
  const element = button(el("span", { class: "theme-icon" }), toggle, {
    class: "quiet",
    title: "Dark theme",
    "aria-label": "Dark theme",
    "aria-pressed": currentTheme() === "dark",
  });
  systemIsDark.addEventListener("change", () => chosen || apply(systemTheme()));
  return element;
}
