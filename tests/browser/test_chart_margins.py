"""The Margins view, and with it what all views share: labels, groups, zoom and the slider."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser.charts import card, drag, figure, ids, legend, lines, show, table
from tests.browser.specs import small_spec

SPECTRAL = "spectral_complexity"


def test_densities_are_the_apis_and_labels_say_what_differs(page, server, finished_runs, check_accessibility):
    show(page, "margins", finished_runs, f"normalizer=none,{SPECTRAL}&split=both")
    drawn = figure(page, "margins")
    for panel, normalizer in enumerate(["none", SPECTRAL]):
        answer = server.get(
            "/compare/margins", run=ids(finished_runs), normalizer=normalizer, split=["train", "test"]
        )
        expected = [(own["run"], own["curves"][0]["x"], own["curves"][0]["y"]) for own in answer["runs"]]
        assert [(line["run"], line["x"], line["y"]) for line in lines(drawn, panel)] == expected
    assert [(shape["xref"], shape["x0"], shape["x1"]) for shape in drawn["layout"]["shapes"]] == [
        ("x", 0, 0),
        ("x2", 0, 0),
    ]
    expect(legend(page, "margins")).to_have_text(
        [f"label noise = {noise}, seed = {seed}" for noise in (0, 1) for seed in (0, 1)]
    )
    expect(card(page, "margins").locator("math").first).to_be_visible()
    check_accessibility()

    colors = [line["line"]["color"] for line in lines(drawn)[::2]]
    show(page, "margins", finished_runs[2:], "kind=cdf")
    fewer = figure(page, "margins", lambda drawn: len(drawn["traces"]) == 2)
    assert [line["line"]["color"] for line in lines(fewer)] == colors[2:]
    for line, run in zip(lines(fewer), finished_runs[2:], strict=True):
        at_zero = line["y"][np.searchsorted(line["x"], 0, side="right") - 1]
        assert at_zero == pytest.approx(run["train_error"], abs=0.011)


def test_seeds_group_into_a_mean_and_a_band_and_colours_follow_a_field(page, server, finished_runs):
    show(page, "margins", finished_runs)
    page.get_by_label("Group seeds").check()
    expect(legend(page, "margins")).to_have_text(["label noise = 0 (2 seeds)", "label noise = 1 (2 seeds)"])
    answer = server.get("/compare/margins", run=ids(finished_runs), group=[0, 0, 1, 1], normalizer=SPECTRAL)
    band, mean = figure(page, "margins")["traces"][2:]
    expected = answer["groups"][1]["curves"][0]
    assert mean["y"] == expected["mean"]
    assert band["y"] == [*expected["low"], *reversed(expected["high"]), None]

    page.go_back()
    page.get_by_label("Colour by").select_option("seed")
    expect(legend(page, "margins")).to_have_text(["seed = 0", "seed = 1"])
    first, second, third, fourth = (line["line"]["color"] for line in lines(figure(page, "margins")))
    assert first == third != second == fourth
    legend(page, "margins").first.press("Enter")
    left = figure(page, "margins", lambda drawn: len(drawn["traces"]) == 2)
    assert [line["run"] for line in lines(left)] == ids(finished_runs[1::2])


def test_the_slider_steps_without_the_network_and_holds_a_shorter_run(page, server, finished_runs):
    short = server.wait(server.submit(small_spec(training={"epochs": 2})))
    runs = [finished_runs[0], short]
    answer = server.get("/compare/margins", run=ids(runs), normalizer=SPECTRAL, epoch="all")
    show(page, "margins", runs)
    slider = page.get_by_role("slider", name="Epoch")
    expect(slider).to_be_enabled()
    page.route("**/compare/**", lambda route: pytest.fail(f"The slider asked for {route.request.url}"))
    for key, epoch in [("Home", 0), *(("ArrowRight", epoch) for epoch in answer["epochs"][1:])]:
        slider.press(key)
        expected = [[c for c in own["curves"] if c["epoch"] <= epoch][-1]["y"] for own in answer["runs"]]
        assert [line["y"] for line in lines(figure(page, "margins"))] == expected
    expect(card(page, "margins")).to_contain_text("epochs 2 to 12")

    slider.press("Home")
    expect(page).to_have_url(re.compile("epoch=0"))
    page.get_by_role("button", name="Play").click()
    expect(page).to_have_url(re.compile("epoch=12"))
    expect(page.get_by_role("button", name="Play")).to_be_visible()


def test_controls_keep_a_choice_and_half_typed_text_while_charts_load(page, finished_runs):
    held = []
    show(page, "margins", finished_runs)
    figure(page, "margins")
    page.route("**/compare/margins?*kind=cdf*", lambda route: held.append(route))
    page.get_by_role("radio", name="Cumulative").check()
    expect(card(page, "margins")).to_have_attribute("aria-busy", "true")
    expect(page.get_by_role("radio", name="Cumulative")).to_be_checked()

    page.get_by_role("link", name="Bounds").click()
    delta = page.get_by_label("Failure chance δ")
    delta.clear()
    delta.press_sequentially("0.0")
    page.emulate_media(color_scheme="dark")
    figure(page, "bounds", lambda drawn: drawn["layout"]["paper_bgcolor"] != "#ffffff")
    page.keyboard.type("5\n")
    expect(page).to_have_url(re.compile(r"delta=0\.05"))


def test_one_runs_epochs_and_classes(page, server, finished_runs, check_accessibility):
    run = finished_runs[1]
    show(page, "margins", finished_runs, f"show=epochs&focus={run['id']}")
    curves = server.get("/compare/margins", run=run["id"], normalizer=SPECTRAL, epoch="all")["runs"][0][
        "curves"
    ]
    ridges = [trace for trace in figure(page, "margins-by-epoch")["traces"] if trace["name"]]
    assert [ridge["name"] for ridge in ridges] == [f"Epoch {curve['epoch']:g}" for curve in curves]
    for row, (ridge, curve) in enumerate(zip(reversed(ridges), reversed(curves), strict=True)):
        heights = np.array(ridge["y"]) - row
        assert ridge["x"] == curve["x"]
        assert heights / heights.max() == pytest.approx(np.array(curve["y"]) / max(curve["y"]), abs=1e-9)

    page.get_by_role("radio", name="By class").check()
    ids = [one["id"] for one in finished_runs]
    classes = server.get("/compare/classes", run=ids, normalizer=SPECTRAL)["classes"]
    ridges = [trace for trace in figure(page, "margins-by-class")["traces"] if trace["name"]]
    assert [ridge["x"] for ridge in ridges] == [
        own["curves"][0]["x"] for row in classes for own in row["runs"]
    ]
    rows = figure(page, "margins-by-class")["layout"]["yaxis"]["ticktext"]
    assert list(rows) == [row["name"] for row in classes]
    check_accessibility()


@pytest.mark.parametrize("scale", ["linear", "signed_log"])
def test_the_csv_holds_true_margins_and_densities_on_any_axis(page, server, finished_runs, scale):
    run = finished_runs[0]
    margins = np.array(server.get(f"/runs/{run['id']}/margins", normalizer=SPECTRAL)["margins"])
    show(page, "margins", [run], f"scale={scale}")
    figure(page, "margins")
    x, y = np.array([(row["margin"], row["density"]) for row in table(page, "margins")], dtype=float).T
    assert np.trapezoid(y, x) == pytest.approx(1, abs=0.01)
    assert np.trapezoid(x * y, x) == pytest.approx(margins.mean(), rel=0.02)

    page.get_by_label("Histogram").check()
    figure(page, "margins", lambda drawn: drawn["traces"][0]["x"][0] == drawn["traces"][0]["x"][1])
    bins = [(row["margin_from"], row["margin_to"], row["density"]) for row in table(page, "margins")]
    low, high, density = np.array(bins, dtype=float).T
    shares = [((margins >= left) & (margins < right)).mean() for left, right in zip(low, high, strict=True)]
    assert density * (high - low) == pytest.approx(shares, abs=0.011)


def test_an_unavailable_normalizer_gives_its_reason_beside_a_working_one(page, server, finished_runs):
    run, normalizer = finished_runs[0], "spectral_complexity_init"
    show(page, "margins", [run], f"normalizer=none,{normalizer}&epoch=0")
    drawn = figure(page, "margins")
    assert (len(lines(drawn, 0)), len(lines(drawn, 1))) == (1, 0)
    answer = server.get("/compare/margins", run=run["id"], normalizer=normalizer, epoch=0)
    expect(card(page, "margins").get_by_role("listitem")).to_contain_text(
        [answer["runs"][0]["curves"][0]["reason"]]
    )


def test_a_zoom_lasts_through_live_updates_and_a_reload(page, server, finished_runs):
    def x_range(drawn):
        return drawn["layout"]["xaxis"]["range"]

    live = server.submit(small_spec(training={"epochs": 3000}, measuring={"snapshots": 150}))
    try:
        show(page, "margins", [finished_runs[0], {"id": live}], "normalizer=none&scale=linear")
        figure(page, "margins", lambda drawn: len(lines(drawn)) == 2)
        drag(page, "margins", 0.3, 0.6)
        expect(page).to_have_url(re.compile("zoom="))
        before = figure(page, "margins")
        after = figure(page, "margins", lambda drawn: lines(drawn)[1]["y"] != lines(before)[1]["y"])
    finally:
        server.http.post(f"/runs/{live}/cancel")
    assert x_range(after) == pytest.approx(x_range(before), rel=1e-5)
    page.reload()
    assert x_range(figure(page, "margins")) == pytest.approx(x_range(before), rel=1e-5)
    page.get_by_role("button", name="Reset zoom").click()
    figure(page, "margins", lambda drawn: np.ptp(x_range(drawn)) > 2 * np.ptp(x_range(before)))


def test_input_margins_appear_once_they_are_asked_for(page, server):
    run = server.wait(server.submit(small_spec(training={"epochs": 2})))
    # As links named them before there was a choice of quantities.
    show(page, "margins", [run], "split=both&space=input")
    expect(card(page, "margins").locator(".chart-notes")).to_contain_text("Further measures")
    expect(page.get_by_label("Quantity")).to_have_value("input_margin")
    assert page.url.endswith("split=both&quantity=input_margin")

    server.http.post(
        f"/runs/{run['id']}/measurements", json={"measures": ["input_margin"]}
    ).raise_for_status()
    drawn = figure(page, "margins", lambda drawn: len(lines(drawn)) == 2)
    answer = server.get("/compare/margins", run=run["id"], space="input", split=["train", "test"])
    assert [line["x"] for line in lines(drawn)] == [own["curves"][0]["x"] for own in answer["runs"]]
    assert "input_margin" in table(page, "margins")[0]
    by_example = server.get(f"/runs/{run['id']}/margins", space="input")["margins"]
    measured = server.get(f"/runs/{run['id']}")["measures"]
    del measured["input_margin_quartile"]
    assert measured.pop("input_margin")["value"] == np.median(by_example) and measured == run["measures"]
