"""The API's reference page."""

import json

from playwright.sync_api import expect


def test_it_lists_every_route_and_sends_requests(page, server, finished_runs, check_accessibility):
    document = server.http.get(f"{server.url}/openapi.json").json()
    routes = {f"{method.upper()} {path}" for path, methods in document["paths"].items() for method in methods}
    page.goto("/docs")
    expect(page.locator("#schema-DataSpec")).to_contain_text("label_noise")
    assert routes <= set(page.locator("main h3").all_text_contents())
    broken = "links => links.map(a => a.hash.slice(1)).filter(id => !document.getElementById(id))"
    assert page.locator("a[href^='#']").evaluate_all(broken) == []

    route = page.locator("#get-runs-run_id")
    route.get_by_text("Try it").click()
    route.get_by_label("run_id").fill(finished_runs[0]["id"])
    route.get_by_role("button", name="Send").click()
    expect(route.get_by_role("status")).to_be_visible()
    assert json.loads(route.get_by_role("status").inner_text()) == finished_runs[0]
    check_accessibility()
