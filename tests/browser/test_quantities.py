"""A quantity and a split that the front end has never heard of get their place in every picker and chart."""

import uuid
from dataclasses import replace

import numpy as np
from playwright.sync_api import expect

from marginscope.catalog import CatalogEntry
from tests.analysis.reports import examples, make_report, normal
from tests.browser.charts import card, figure, lines, show, table

LABEL, SPLIT = "Wobble <b>", "noisy 0.1"
ENTRY = CatalogEntry(
    "wobble", LABEL, description="How much it shakes.", per_example=True, unit="mm", suspicious="high"
)


def wobbles(epoch):
    return np.arange(30.0) * epoch


def track(server):
    """A run whose third split has the quantity, from its second snapshot on."""
    run_id = str(uuid.uuid4())
    tracker = {"id": run_id, "started_at": "2026-01-01T00:00:00Z", "name": "wobbly"}
    for epoch in (0, 1, 2):
        report = make_report(normal(30), normal(30, seed=1), custom={"wobble": ENTRY})
        further = {"wobble": wobbles(epoch)} if epoch else {}
        report = replace(
            report, examples=report.examples | {SPLIT: examples(normal(30, seed=2), further=further)}
        )
        message = {"tracker": tracker, "snapshot": {"epoch": epoch, "report": report.to_dict()}}
        server.http.post(f"/runs/{run_id}/tracking", json=message).raise_for_status()
    return {"id": run_id}


def test_an_unknown_quantity_on_an_unknown_split(page, server, finished_runs, check_accessibility):
    run = track(server)
    asked = {"quantity": "wobble", "split": SPLIT}
    show(page, "margins", [finished_runs[0], run], "normalizer=none")
    page.get_by_role("radio", name="All", exact=True).check()
    figure(page, "margins", lambda drawn: len(lines(drawn)) == 5)
    expect(card(page, "margins")).to_contain_text(f"Training, test and {SPLIT} sets")

    page.get_by_role("radio", name="Noisy 0.1").check()
    page.get_by_label("Quantity").select_option(label=LABEL)
    drawn = figure(page, "margins", lambda drawn: "mm" in drawn["layout"]["xaxis"]["title"]["text"])
    [curve] = server.get("/compare/margins", run=run["id"], **asked)["runs"][0]["curves"]
    assert [(line["x"], line["y"]) for line in lines(drawn)] == [(curve["x"], curve["y"])]
    expect(card(page, "margins")).to_contain_text("How much it shakes. High values")
    expect(page.get_by_role("button", name="Normalizers")).to_have_count(0)
    assert {row["split"] for row in table(page, "margins") if row["wobble"]} == {SPLIT}
    check_accessibility()

    page.get_by_role("radio", name="By epoch").check()
    page.get_by_label("Run", exact=True).select_option(run["id"])
    figure(page, "margins-by-epoch", lambda drawn: drawn["layout"]["yaxis"]["ticktext"] == ["1", "2"])
    page.get_by_role("radio", name="By class").check()
    ridges = [trace["x"] for trace in figure(page, "margins-by-class")["traces"] if trace["name"]]
    assert ridges == [
        one["curve"]["x"] for one in server.get(f"/runs/{run['id']}/subsets", **asked)["subsets"]
    ]

    page.get_by_role("link", name="Examples").click()
    # The page that is being left has the same controls, already set.
    expect(page).to_have_title("Examples · marginscope")
    page.get_by_role("radio", name="Noisy 0.1").check()
    page.get_by_label("Quantity").select_option(label=LABEL)
    page.get_by_label("Value from").fill("50")
    page.keyboard.press("Enter")
    expect(card(page, "examples")).to_contain_text("of 50 or more")
    expect(card(page, "examples").get_by_role("cell").first).to_have_text("58.0")
    assert [float(row["wobble"]) for row in table(page, "examples")] == wobbles(2)[:24:-1].tolist()

    page.get_by_role("slider", name="Epoch").press("Home")
    expect(card(page, "example-margins")).to_contain_text("not measured")
    expect(card(page, "examples")).to_have_count(0)
    page.close()
    server.http.delete(f"/runs/{run['id']}").raise_for_status()
