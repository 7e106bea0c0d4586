"""A page of runs is kept by clients, and its runs by the server, only while they are unchanged."""

from marginscope_backend.api.routes import runs as routes
from marginscope_backend.store import jobs, reports
from tests.api.helpers import report_with, submit, work_on


def test_a_page_is_sent_anew_after_any_change_and_shows_it(api, store):
    first, second = submit(api), submit(api)

    def elsewhere(change, *args, **values):
        """As another process would, unknown to the API."""
        with store.write() as connection:
            change(connection, first, *args, **values)

    changes = [
        lambda: work_on(store, report=report_with(weight_norm=1)),
        lambda: elsewhere(reports.save_report, 3, report_with(weight_norm=2)),
        lambda: elsewhere(jobs.update_run, activity="Measuring"),
        lambda: elsewhere(jobs.update_run, epoch=3.0000000000000004),
        lambda: elsewhere(jobs.update_run, environment={"threads": 2}),
        lambda: api.patch(f"/runs/{first}", json={"add_tags": ["a"]}),
        lambda: api.patch(f"/runs/{first}", json={"tags": ["b"]}),
        lambda: api.patch(f"/runs/{first}", json={"name": '<"β" %b \\>'}),
        lambda: api.post(f"/runs/{first}/measurements", json={"measures": ["path_norm_2"]}),
        lambda: api.post(f"/runs/{first}/cancel"),
        # These two change only the total.
        lambda: submit(api),
        lambda: api.delete(f"/runs/{second}"),
        lambda: api.delete(f"/runs/{first}"),
    ]

    def ask(tag="", limit=1):
        return api.get("/runs", params={"sort": "number", "limit": limit}, headers={"If-None-Match": tag})

    page = ask()
    for change in changes:
        tag, before = page.headers["ETag"], page.json()
        assert (ask(tag).status_code, ask(tag).content, ask(tag, 2).status_code) == (304, b"", 200)
        change()
        page = ask(tag)
        assert page.status_code == 200 and page.json() != before
        [run] = page.json()["items"]
        assert run == api.get(f"/runs/{run['id']}").json()
        assert ask().content == page.content


def test_the_runs_that_the_server_keeps_take_limited_room(api, monkeypatch):
    monkeypatch.setattr(routes, "_written", {})
    monkeypatch.setattr(routes, "_MOST_WRITTEN", 2)
    run = submit(api)
    for notes in ("a", "b", "c", "long" * 10_000):
        api.patch(f"/runs/{run}", json={"notes": notes})
        assert api.get("/runs").json()["items"][0]["notes"] == notes
    assert len(routes._written) == 1
