"""A page of runs is kept by clients, and its runs by the server, only while they are unchanged."""

from marginscope_backend.store import jobs, reports
from marginscope_backend.store.memo import Memo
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


def test_a_memo_holds_one_version_of_a_key_within_its_room():
    memo = Memo(most_bytes=10)
    for key, version in (("a", 1), ("a", 2), ("b", 1)):
        memo.put(key, version, f"{key}{version}", 5)
    assert [memo.get("a", 1), memo.get("b", 1), memo.get("a", 2)] == [None, "b1", "a2"]
    memo.put("c", 1, "c1", 1)
    assert [memo.get("a", 2), memo.get("b", 1), memo.get("c", 1)] == ["a2", None, "c1"]
    memo.put("d", 1, "d1", 11)
    assert memo.get("d", 1) is None
