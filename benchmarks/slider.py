"""One step of the epoch slider with 20 runs, against a bare `Plotly.react` of the same traces."""

import statistics

from playwright.sync_api import expect

from benchmarks import queries
from benchmarks.stores import FEW, SNAPSHOTS, Stack, run_ids
from benchmarks.timing import Result
from scripts.browsing import open_chromium

_RUNS, _PASSES = 20, 4

# The first pass notes what each stop hands to Plotly. Both rivals then draw into the page's own plot, turn by
# turn, each from the stop before, and are timed until the plot is drawn and the page is laid out.
_STEP_THROUGH = """async (slider, passes) => {
  const react = Plotly.react;
  const stops = Number(slider.max) + 1;
  const [figures, steps, bare] = [[], [], []];
  let graph, drawing, late = 0;
  const move = (stop) => {
    drawing = null;
    slider.value = stop;
    slider.dispatchEvent(new Event("input"));
    if (!drawing) late += 1;
    return drawing;
  };
  const timed = async (draw) => {
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    const start = performance.now();
    await draw();
    document.body.getBoundingClientRect();
    return performance.now() - start;
  };
  for (let stop = 0; stop < stops; stop++) {
    Plotly.react = (element, ...figure) => {
      [graph, figures[stop]] = [element, structuredClone(figure)];
      return (drawing = react(element, ...figure));
    };
    await timed(() => move(stop));
  }
  Plotly.react = (...given) => (drawing = react(...given));
  for (let turn = 0; turn < passes * stops; turn++) {
    const stop = turn % stops;
    const figure = structuredClone(figures[stop]);
    if ((stop + Math.floor(turn / stops)) % 2) steps.push(await timed(() => move(stop)));
    else bare.push(await timed(() => react(graph, ...figure)));
  }
  const runs = new Set(figures[0][0].map((trace) => trace.meta?.run).filter(Boolean)).size;
  return { steps, bare, late, stops, runs };
}"""


def run() -> list[Result]:
    place = Stack().with_examples(FEW)
    shown = ",".join(queries.some_of(run_ids(place), _RUNS))
    with place.serve() as server, open_chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(f"{server.url}/#/margins?runs={shown}")
        slider = page.get_by_role("slider", name="Epoch")
        expect(slider).to_be_enabled(timeout=120_000)
        page.locator(".js-plotly-plot .trace").first.wait_for(state="attached", timeout=120_000)
        asked: list[str] = []
        page.on("request", lambda request: "/compare/" in request.url and asked.append(request.url))
        timed = slider.evaluate(_STEP_THROUGH, _PASSES)
    assert (timed["stops"], timed["runs"]) == (SNAPSHOTS, _RUNS), timed
    seconds = {
        "a step": statistics.median(timed["steps"]) / 1000,
        "Plotly.react": statistics.median(timed["bare"]) / 1000,
    }
    ratio = seconds["a step"] / seconds["Plotly.react"]
    waits = f"{timed['late']} steps drew after their event, and {len(asked)} asked for data"
    return [
        Result(f"A step of the epoch slider with {_RUNS} runs", ratio, queries.in_ms(seconds), at_most=1.3),
        Result("Waits for the network", timed["late"] + len(asked), waits, at_most=0),
    ]
