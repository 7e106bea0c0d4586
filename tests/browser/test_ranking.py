"""The Ranking view and `Client.rank`, on a real sweep."""

import re

import pytest
from playwright.sync_api import expect

import marginscope as ms
from tests.browser.charts import card, download, figure, show, table
from tests.browser.specs import HOSTILE_NAME, small_spec


@pytest.fixture(scope="module")
def swept(server):
    """Eight runs that fit, and one that does not."""
    base = small_spec(training={"epochs": 25, "learning_rate": 0.2}, measuring={"snapshots": 2})
    variants = [
        {"data": {"train_size": size}, "model": {"width": width}, "seed": seed}
        for size in (20, 60)
        for width in (32, 64)
        for seed in (0, 1)
    ]
    variants[0]["name"] = HOSTILE_NAME
    variants.append({"data": {"train_size": 60}, "training": {"epochs": 1}})
    with ms.Client(server.url) as client:
        sweep = client.submit({"name": "ranked", "base": base, "variants": variants})
        yield client, sweep, client.wait(sweep)
        client.delete(sweep)


def test_the_client_and_the_library_agree(swept):
    client, sweep, runs = swept
    ranking = client.rank(sweep)
    assert ranking == client.rank(runs) == client.rank(sweep=sweep["id"])
    assert ranking.left_out == {"unfitted": [runs[-1]["id"]]}
    assert ranking.hyperparameters == ["data.train_size", "model.width"]
    assert ms.rank(map(client.report, runs), [run["spec"] for run in runs]).rows == ranking.rows
    assert len(client.rank(sweep, include_unfitted=True).runs) == 9
    with pytest.raises(ms.InputError, match="Rank them with Client"):
        ms.rank(runs)
    with pytest.raises(ms.InputError, match="Pass their sweeps"):
        client.rank(runs * 200)


def test_the_table_sorts_chooses_a_plot_and_exports(page, swept, check_accessibility):
    client, sweep, runs = swept
    ranking = client.rank(sweep)
    scores, rows = card(page, "ranking"), page.locator("[data-row]")

    def names():
        return rows.evaluate_all("rows => rows.map(row => row.dataset.row)")

    show(page, "ranking", runs[:3])
    expect(scores).to_contain_text("Too few runs to score")
    expect(rows).to_have_count(0)
    page.get_by_role("combobox", name="Runs", exact=True).select_option(sweep["id"])
    expect(scores).to_contain_text("8 of 9 runs used, in 4 configurations. Left out: 1 did not fit")
    assert names() == [row.name for row in ranking.rows]
    expect(page.locator('[data-row="fisher_rao_empirical"]')).to_contain_text("test labels")
    expect(page.locator('[data-row="random"]')).to_contain_text("baseline")
    expect(scores).to_contain_text("No environment has effective sample size 12")

    chosen = ranking["path_norm_2/gamma"]
    line = page.locator(f'[data-row="{chosen.name}"]')
    expect(line).to_contain_text(f"{abs(chosen.tau):.2f}")
    line.get_by_role("cell").first.click()
    drawn = figure(
        page, "ranking-scatter", lambda f: f["layout"]["xaxis"]["title"]["text"] == "Path norm, ℓ2 / γ"
    )
    points = {point for trace in drawn["traces"] for point in zip(trace["x"], trace["y"], strict=True)}
    assert points == set(zip(chosen.values, [run.excess_risk for run in ranking.runs], strict=True))
    assert [float(row["value"]) for row in table(page, "ranking-scatter")] == chosen.values

    line.get_by_role("button").press("Home")
    page.keyboard.press("ArrowDown")
    expect(rows.nth(1).get_by_role("button", pressed=True)).to_be_focused()
    scores.get_by_role("button", name="CMI").click()
    expect(page).to_have_url(re.compile(r"sweep=.*row=.*sort=-mutual_information"))
    exported = table(page, "ranking")
    assert [row["name"] for row in exported] == names()
    information = [float(row["mutual_information"]) for row in exported if row["tau"]]
    assert information == sorted(
        (row.mutual_information for row in ranking.rows if row.tau is not None), reverse=True
    )
    taus = sorted(x for trace in figure(page, "ranking-tau")["traces"] for x in trace["x"])
    assert taus == sorted(row.tau for row in ranking.rows if row.tau is not None)
    check_accessibility()

    saved = download(page, page.get_by_role("button", name="Export view")).decode()
    assert ">Random number<" in saved
    assert "<h2>Runs</h2>" not in saved
    assert "<img src=x" not in saved
    page.get_by_label("Include runs that did not fit").check()
    expect(scores).to_contain_text("9 of 9 runs used")

    page.get_by_role("link", name="Sweeps", exact=True).click()
    page.get_by_role("row", name="ranked").get_by_role("button", name="Actions").click()
    page.get_by_role("button", name="Rank its measures").click()
    expect(scores).to_contain_text("8 of 9 runs used")
    expect(page).to_have_url(re.compile(f"sweep={sweep['id']}"))
