"""The Review page's first screen for an audit of 1,000,000 examples, against one of 10,000."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser

from benchmarks.stores import Place
from benchmarks.timing import Result, side_by_side
from marginscope.data import Dataset, LabelledInputs
from marginscope_backend.store import datasets
from scripts.browsing import open_chromium

_SIZES = (10_000, 1_000_000)
_STARTS = 3
_BRIEF = {
    "epochs": 5,
    "model": {"width": 8, "depth": 1},
    "training": {"batch_size": 2000, "learning_rate": 0.5},
}
# It looks at every frame. Playwright's own waiting pauses for up to half a second between its looks.
_APPEARS = """async (selector) => {
  const shows = () => document.querySelector(selector)?.checkVisibility();
  while (!shows() && performance.now() < 120_000) await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  return shows();
}"""


def run() -> list[Result]:
    with tempfile.TemporaryDirectory() as home, open_chromium() as browser:
        place = Place(Path(home))
        audits = _audits(place)
        first, later = [], []
        for _ in range(_STARTS):
            with place.serve() as server:
                _open(browser, f"{server.url}/#/audits", "main table")
                pages = {size: f"{server.url}/#/review?id={id}" for size, id in audits.items()}
                opening = {size: partial(_open, browser, url, ".suspect") for size, url in pages.items()}
                first.append(side_by_side(opening, repeats=1, warm_up=False))
                later.append(side_by_side(opening, repeats=1, warm_up=False))
    return [_result("the first time", first), _result("later", later)]


def _audits(place: Place) -> dict[str, str]:
    rng = np.random.default_rng(0)
    with place.open() as store:
        for size in _SIZES:
            splits = [rng.normal(size=(count, 4)).astype(np.float32) for count in (size, 1000)]
            data = Dataset(*(LabelledInputs(x, x.argmax(1)) for x in splits), tuple("abcd"))
            datasets.register(store, f"rows-{size}", data, replace=False)
    with place.serve(workers=1) as server:
        specs = {
            str(size): _BRIEF | {"data": {"dataset": f"rows-{size}", "label_noise": 0.1}} for size in _SIZES
        }
        audits = {size: server.http.post("/audits", json=spec).json()["id"] for size, spec in specs.items()}
        for one in server.get("/runs")["items"]:
            assert server.wait(one["id"])["status"] == "finished", server.output
    return audits


def _open(browser: Browser, url: str, awaited: str) -> None:
    with browser.new_page() as page:
        page.goto(url)
        assert page.evaluate(_APPEARS, awaited), f"{url} shows no {awaited}."


def _result(when: str, starts: list[dict[str, float]]) -> Result:
    few, many = (float(np.median([seconds[str(size)] for seconds in starts])) for size in _SIZES)
    return Result(
        f"The Review page, opened {when}", many / few, f"{many:.2f} s against {few:.2f} s", at_most=2
    )
