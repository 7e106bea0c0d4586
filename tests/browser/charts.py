"""Reads what a chart has drawn, and what it exports."""

import csv
import io
from pathlib import Path

from playwright.sync_api import expect

from tests.support.needs import eventually

_READ_FIGURE = """plot => plot.data && {
    layout: plot.layout,
    traces: plot.data.map(trace => ({
        ...trace, run: trace.meta?.run, panel: Number(trace.xaxis.slice(1) || 1) - 1,
    })),
}"""


def ids(runs):
    return [run["id"] for run in runs]


def show(page, view, runs, query=""):
    page.goto(f"/#/{view}?runs={','.join(ids(runs))}&{query}")


def card(page, chart):
    return page.locator(f'[data-chart="{chart}"]')


def figure(page, chart, until=lambda figure: True):
    """The traces and the layout that Plotly holds, once the chart is up to date and `until` holds."""

    def drawn():
        expect(card(page, chart)).to_have_attribute("aria-busy", "false")
        found = card(page, chart).locator(".js-plotly-plot").evaluate(_READ_FIGURE)
        return found and until(found) and found

    return eventually(drawn, f"the chart {chart}", seconds=90)


def lines(figure, panel=0):
    """The lines of runs and of groups, without bands and marks."""
    return [t for t in figure["traces"] if t["panel"] == panel and "meta" in t and "lines" in t["mode"]]


def legend(page, chart):
    return card(page, chart).get_by_role("group", name="Legend").get_by_role("button")


def drag(page, chart, start, end):
    """Across the first panel, between two shares of its width."""
    area = card(page, chart).locator(".nsewdrag").first
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    page.mouse.move(box["x"] + start * box["width"], box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], box["y"] + box["height"] / 2, steps=3)
    page.mouse.up()


def download(page, button):
    with page.expect_download() as saved:
        button.click()
    return Path(saved.value.path()).read_bytes()


def table(page, chart):
    content = download(page, card(page, chart).get_by_role("button", name="CSV"))
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))
