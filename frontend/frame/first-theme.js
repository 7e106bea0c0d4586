// A classic script that runs before the first paint, so that a dark page never flashes white.
{
  let saved = null;
  try {
    saved = localStorage.getItem("marginscope-theme");
  } catch {
    // Storage can be switched off; the system's theme holds then.
  }
  const dark = saved ? saved === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  document.documentElement.dataset.theme = dark ? "dark" : "light";
}
