"""Exported files have the size and the labels asked for, and users' text stays text in all of them."""

import io
import re
from xml.etree import ElementTree

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser.charts import card, download, figure, legend, lines, show, table
from tests.browser.specs import HOSTILE_NAME


def open_dialog(page, chart):
    figure(page, chart)
    card(page, chart).get_by_role("button", name="Export figure").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("img")).to_be_visible()
    return dialog


def save_svg(page, dialog):
    root = ElementTree.fromstring(download(page, dialog.get_by_role("button", name="SVG")))
    return root, ["".join(text.itertext()) for text in root.iterfind(".//{*}text")]


def test_figures_have_the_chosen_size_font_and_labels(page, finished_runs, check_accessibility):
    page.emulate_media(color_scheme="dark")
    show(page, "norms", finished_runs, "measures=lipschitz,test_error")
    dialog = open_dialog(page, "norms")
    check_accessibility()
    edits = {"Width": "5", "Height": "3", "Font size (pt)": "9", "Label for Epoch": "R&D; <passes> &lt;"}
    for label, text in (edits | {"Label for label noise = 0, seed = 0": "True labels"}).items():
        dialog.get_by_label(label, exact=True).fill(text)

    root, texts = save_svg(page, dialog)
    assert (root.get("width"), root.get("height")) == ("5in", "3in")
    assert {"True labels", "label noise = 1, seed = 1", "R&D; <passes> &lt;", "Lipschitz bound"} <= set(texts)
    title = next(text for text in root.iterfind(".//{*}text") if text.text == "Lipschitz bound")
    points_per_unit = 5 * 72 / float(root.get("viewBox").split()[2])
    assert float(
        re.search(r"font-size: ([\d.]+)px", title.get("style"))[1]
    ) * points_per_unit == pytest.approx(9)

    image = Image.open(io.BytesIO(download(page, dialog.get_by_role("button", name="PNG"))))
    assert (image.size, image.info["dpi"]) == ((1500, 900), pytest.approx((300, 300), abs=0.01))
    colors = {color for _, color in image.convert("RGB").getcolors(1500 * 900)}
    assert image.convert("RGB").getpixel((0, 0)) == (255, 255, 255)
    assert {
        tuple(bytes.fromhex(line["line"]["color"][1:])) for line in lines(figure(page, "norms"))
    } <= colors

    # A headless browser has no print dialog. What it would print stays in the page, for `page.pdf`.
    page.evaluate("() => { window.print = () => {}; }")
    dialog.get_by_role("button", name="PDF").click()
    expect(page.locator(".chart-print")).to_be_attached()
    pdf = page.pdf(prefer_css_page_size=True)
    assert re.findall(rb"/MediaBox \[0 0 (\d+) (\d+)\]", pdf) == [(b"360", b"216")]
    assert b"/Font" in pdf and b"/Subtype /Image" not in pdf

    dialog.get_by_label("Height").fill("1")
    expect(dialog.get_by_role("alert")).to_contain_text("do not fit")


def test_a_name_of_html_and_a_formula_stays_text(page, finished_runs, hostile_run):
    runs = [finished_runs[0], hostile_run]
    show(page, "margins", runs, "label=name")
    figure(page, "margins")
    expect(legend(page, "margins").last).to_have_text(HOSTILE_NAME)
    plot = card(page, "margins").locator(".js-plotly-plot")
    plot.evaluate("plot => Plotly.Fx.hover(plot, [{curveNumber: 1, pointNumber: 100}])")
    expect(plot.locator(".hovertext .line").first).to_have_text(HOSTILE_NAME)
    row = table(page, "margins")[-1]
    assert row["label"] == row["run_name"] == f"'{HOSTILE_NAME}"
    assert any(row["margin"].startswith("-") for row in table(page, "margins"))
    root, texts = save_svg(page, open_dialog(page, "margins"))
    assert HOSTILE_NAME in texts
    assert not [*root.iterfind(".//{*}img"), *root.iterfind(".//{*}b")]

    show(page, "bounds", runs, "label=name")
    expect(card(page, "bound-values").get_by_role("rowheader").last).to_have_text(HOSTILE_NAME)
    expect(card(page, "bound-breakdown").locator(".ytick text").last).to_contain_text("=1+1 <img src=x")
    assert page.evaluate("window.injected") is None


def test_a_view_exports_as_one_file_that_draws_offline(page, finished_runs, hostile_run, tmp_path):
    show(page, "bounds", [finished_runs[0], hostile_run], "label=name")
    charts = ["bounds", "bounds-across-gamma", "bound-breakdown"]
    expected = [[(t["x"], t["y"]) for t in figure(page, chart)["traces"]] for chart in charts]
    saved = tmp_path / "view.html"
    saved.write_bytes(download(page, page.get_by_role("button", name="Export view")))

    page.goto(saved.as_uri())
    expect(page.locator(".js-plotly-plot")).to_have_count(3)
    drawn = page.locator(".js-plotly-plot").evaluate_all(
        "all => all.map(plot => plot.data.map(t => [t.x, t.y]))"
    )
    assert [[tuple(trace) for trace in traces] for traces in drawn] == expected
    expect(legend(page, "bounds").last).to_have_text(HOSTILE_NAME)
    before = card(page, "bounds").locator(".trace").count()
    legend(page, "bounds").last.click()
    expect(card(page, "bounds").locator(".trace")).to_have_count(before // 2)
    assert download(page, card(page, "bounds").get_by_role("link", name="CSV")).startswith(
        b"\xef\xbb\xbflabel,"
    )
    assert page.evaluate("[window.injected, performance.getEntriesByType('resource').length]") == [None, 0]
