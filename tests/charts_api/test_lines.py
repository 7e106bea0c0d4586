import math
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from sqlalchemy import delete, event, update

from marginscope.catalog import BOUNDS, MEASURES
from marginscope.results import Measure
from marginscope_backend.queries.lines import spread
from marginscope_backend.store.bounds import KEPT
from marginscope_backend.store.reports import drop_after, save_report, save_scalars
from marginscope_backend.store.runs import create_run, new_id
from marginscope_backend.store.snapshots import read_histories
from marginscope_backend.store.tables import bounds, runs
from tests.analysis.reports import LAYERS, deep_report, make_report, normal


def panels(body):
    return {panel["name"]: panel for panel in body["panels"]}


def test_histories_of_measures_errors_and_scalars(get, add_run):
    reports = {
        0: make_report([-1.0, 0.0], [-1.0, 1.0]),
        2: make_report([2.0, 12.0], [-1.0, 1.0], measures={"lipschitz": Measure.of_log10(400), "late": 6}),
    }
    run = add_run(reports, {1: {"loss": 0.5}, 2: {"loss": math.inf}, 3: {"loss": 0.0}})
    names = ["lipschitz", "excess_risk", "gamma", "loss", "late", "typo"]
    found = panels(get("/compare/history", run=[run, "deleted"], name=names))
    lines = {name: panel["runs"][0] for name, panel in found.items()}
    assert (lines["lipschitz"]["values"], lines["lipschitz"]["log10"]) == ([8, None], [math.log10(8), 400])
    assert lines["excess_risk"]["values"] == [-0.5, 0.5]
    assert lines["gamma"]["values"] == [None, 3] and "positive" in lines["gamma"]["reason"]
    assert (lines["loss"]["x"], lines["loss"]["values"]) == ([1, 2, 3], [0.5, None, 0])
    assert (lines["late"]["x"], lines["typo"]["basis"]) == ([2], "unavailable")
    assert "not measured" in lines["typo"]["reason"]
    assert all("deleted" in panel["runs"][1]["reason"] for panel in found.values())

    divided = panels(get("/compare/history", run=run, name=names, per_margin=True, quantile=0.8))
    assert [name for name, panel in divided.items() if panel["per_margin"]] == ["lipschitz", "late", "typo"]
    assert divided["lipschitz"]["runs"][0]["log10"] == [None, 399]

    final = panels(get("/compare/final", run=[run, "deleted"], group=[0, 0], name=names, per_margin=True))
    last = {name: (panel["runs"][0]["epoch"], panel["runs"][0]["value"]) for name, panel in final.items()}
    assert (last["late"], last["loss"], last["typo"]) == ((2, approx(2)), (3, 0), (None, None))
    assert (final["late"]["groups"][0]["count"], final["typo"]["groups"]) == (1, [])


def test_a_band_has_points_only_where_no_run_skips(get, add_run):
    def run(norms):
        return add_run({epoch: make_report([1.0], measures={"weight_norm": n}) for epoch, n in norms.items()})

    ids = [run({0: 1, 1: 9, 2: 2}), run({0: 3, 2: 6, 4: 7}), add_run({}), run({0: 100})]
    first, second = get("/compare/history", run=ids, group=[0, 0, 0, 1], name="weight_norm")["panels"][0][
        "groups"
    ]
    assert (first["x"], first["count"]) == ([0, 2, 4], [2, 2, 1])
    assert [first[part]["values"] for part in ("mean", "low", "high")] == [[2, 4, 7], [1, 2, 7], [3, 6, 7]]
    assert second["mean"] == {"values": [100], "log10": [2]}


@pytest.mark.parametrize(
    ("measures", "log10_mean"),
    [
        ([Measure.of_log10(400), Measure.of_log10(401)], 400 + math.log10(5.5)),
        ([Measure.of(0), Measure.of_log10(-400)], -400 - math.log10(2)),
        ([Measure.of_log10(-400), Measure.of(2)], 0),
        ([Measure.of(-1), Measure.of_log10(400)], 400 - math.log10(2)),
    ],
)
def test_means_beyond_float64(measures, log10_mean):
    mean, low, high = spread(measures[::-1])
    assert (mean.log10, [low, high]) == (approx(log10_mean), measures)


def test_bounds_across_epochs_are_the_librarys(get, add_run):
    reports = {
        0: make_report(-np.abs(normal(40)), normal(30)),
        1: make_report(normal(40), normal(30)),
        2: deep_report(normal(40, 2)),
        3: replace(make_report([1.0], [1.0]), examples={}, margin_reason="The logits overflow."),
    }
    run, options = add_run(reports), {"quantile": 0.37, "delta": 0.2}
    found = panels(get("/compare/bounds", run=[run, "deleted"], **options))
    assert list(found) == [*BOUNDS, "test_error", "gamma"]
    for name in BOUNDS:
        expected = [report.bound(name, **options) for report in reports.values()]
        line, deleted = found[name]["runs"]
        assert line["log10"] == [bound.log10 and approx(bound.log10, rel=1e-12) for bound in expected]
        assert "deleted" in deleted["reason"]
    assert [found[name]["runs"][0]["basis"] for name in ("bartlett", "bartlett_fixed")] == [
        "theorem",
        "heuristic",
    ]
    assert all(word in found["bartlett"]["runs"][0]["reason"] for word in ("positive", "overflow"))
    assert found["test_error"]["runs"][0]["values"] == [report.test_error for report in reports.values()]

    at, deleted = get("/compare/bounds/breakdown", run=[run, "deleted"], epoch=2.5, **options)["runs"]
    assert (at["epoch"], deleted["bounds"]) == (2, {})
    assert at["bounds"]["bartlett"]["log10_factors"] == approx(reports[2].bound(**options).log10_factors)


def test_bounds_across_gamma_are_exact_at_every_point(get, add_run):
    reports = [make_report(normal(60, mean), normal(30)) for mean in (1, 3)]
    ids = [*(add_run({5: report}) for report in reports), add_run({5: make_report([-1.0])}), "deleted"]
    body = get("/compare/bounds/gamma", run=ids, group=[0] * 4, name="bartlett", delta=0.05)
    bartlett, test_error = body["panels"]
    lines = bartlett["runs"]
    for line, report in zip(lines, reports, strict=False):
        assert line["x"] == [report.bound(quantile=q).gamma for q in body["quantiles"]]
        assert line["values"] == approx([report.bound(gamma=x, delta=0.05).value for x in line["x"]])
    assert "positive" in lines[2]["reason"] and "deleted" in lines[3]["reason"]
    [band] = bartlett["groups"]
    assert band["x"] == approx(np.mean([line["x"] for line in lines[:2]], axis=0))
    assert band["mean"]["values"] == approx(np.mean([line["values"] for line in lines[:2]], axis=0))
    assert set(test_error["runs"][0]["values"]) == {reports[0].test_error}


def test_layers_and_their_shares(get, add_run):
    tripled = [replace(layer, spectral_norm=3 * layer.spectral_norm) for layer in LAYERS]
    ids = [
        add_run({0: make_report([1.0]), 1: make_report([1.0])}),
        add_run({0: make_report([1.0], layers=tripled)}),
        add_run({0: make_report([1.0], layers=(), chain_reason="attention is not linear.")}),
        add_run({0: make_report([1.0], layers=LAYERS[:1])}),
    ]
    found = panels(get("/compare/layers", run=ids, group=[0, 0, 0, 1]))
    first, _, no_chain, _ = found["norm_2_1"]["runs"]
    assert (first["layers"], first["epochs"], first["values"]) == (
        ["first", "second"],
        [0, 1],
        [[8, 108]] * 2,
    )
    assert no_chain["reason"] == "attention is not linear."
    assert found["share"]["runs"][0]["values"][0] == approx([4 / 13, 9 / 13])
    group = found["spectral_norm"]["groups"][0]
    assert (group["count"], group["mean"], group["high"]) == ([2, 1], [[2, 8], [1, 4]], [[3, 12], [1, 4]])
    last = get("/compare/layers", run=ids, group=[0, 0, 1, 1], name="spectral_norm", epoch="last")
    assert last["panels"][0]["groups"][0]["mean"] == [[2, 8]]
    mixed = get("/compare/layers", run=ids, group=[0] * 4)["panels"][0]["groups"][0]
    assert mixed["mean"] == [] and "different layers" in mixed["reason"]


def test_bad_requests_name_the_parameter(get):
    for path, options in [
        ("history", {"quantile": 0.125, "name": "gamma"}),
        ("bounds", {"quantile": 0.125}),
        ("bounds/gamma", {"name": "nope"}),
        ("bounds/breakdown", {"epoch": "all"}),
        ("margins", {"group": [0, 1]}),
        ("margins", {"run": [str(number) for number in range(201)]}),
        ("margins", {"normalizer": "a\0"}),
        ("layers", {"name": "rho"}),
    ]:
        problem = get(f"/compare/{path}", 422, **{"run": "a"} | options)["detail"][0]
        assert problem["loc"][:2] == ["query", next(iter(options))]


def test_no_chart_scans_a_table(get, add_run, store):
    ids = [add_run({epoch: make_report([1.0]) for epoch in (0, last)}, {0: {"loss": 1}}) for last in (1, 2)]
    queries = []
    event.listen(store.engine, "before_cursor_execute", lambda *call: queries.append(call[2:4]))
    get("/catalog")
    get("/compare/history", run=[*ids, "deleted"], name=["lipschitz", "loss"], per_margin=True)
    for path in ("margins", "bounds", "bounds/gamma", "layers"):
        get(f"/compare/{path}", run=ids)
    selects = [query for query in queries if query[0].startswith("SELECT")]
    assert len(selects) > 15
    sqlite = store.engine.dialect.name == "sqlite"
    with store.read() as connection:
        if not sqlite:
            # On tables this small a scan is cheaper. Now it is chosen only where no index serves.
            connection.exec_driver_sql("SET LOCAL enable_seqscan = off")
        for statement, parameters in selects:
            plan = connection.exec_driver_sql(f"EXPLAIN {'QUERY PLAN' * sqlite} {statement}", parameters)
            steps = [row[-1] for row in plan]
            scans = [step for step in steps if "Seq Scan" in step or step.startswith("SCAN")]
            assert all("anon_" in step for step in scans), statement


def test_many_measures_side_by_side_each_keep_their_own_points(get, add_run):
    names = [name for name in MEASURES if name not in make_report([1.0]).measures][:8]

    def value(run, index, epoch):
        if index == epoch:
            return Measure.unavailable(f"Not at {epoch}.")
        return Measure.of(100 * run + 10 * index + epoch, "heuristic" if index == 7 else "exact")

    def taken(run, index):
        return [epoch for epoch in range(3) if index % 2 or epoch > run]

    def report(run, epoch):
        own = {name: value(run, i, epoch) for i, name in enumerate(names) if epoch in taken(run, i)}
        return make_report([1.0], measures=own)

    ids = [add_run({epoch: report(run, epoch) for epoch in range(3)}) for run in range(3)]
    found = get("/compare/history", run=[*ids, "deleted"], name=[*names, "train_error", names[0]])["panels"]
    assert [panel["name"] for panel in found] == [*names, "train_error"]
    for index, panel in enumerate(found[:-1]):
        for run, line in enumerate(panel["runs"][:-1]):
            expected = [value(run, index, epoch) for epoch in taken(run, index)]
            assert line["x"] == taken(run, index)
            assert (line["values"], line["log10"]) == (
                [m.value for m in expected],
                [m.log10 for m in expected],
            )
        assert "deleted" in panel["runs"][-1]["reason"]
    assert [found[i]["runs"][0]["basis"] for i in (1, 7)] == ["exact", "heuristic"]
    assert found[1]["runs"][0]["reason"] == "Not at 1." and "not measured" in found[0]["runs"][2]["reason"]


def test_a_comparison_is_not_sent_again_until_one_of_its_runs_changes(api, store, add_run):
    run, other = add_run({0: make_report([1.0])}, status="running"), add_run({})

    def ask(tag="", name="train_error"):
        return api.get("/compare/history", params={"run": run, "name": name}, headers={"If-None-Match": tag})

    tag = ask().headers["ETag"]
    with store.write() as connection:
        save_report(connection, other, 0, make_report([1.0]))
    assert (ask(tag).status_code, ask(tag).content, ask(tag, "gamma").status_code) == (304, b"", 200)
    for change in (
        lambda connection: save_report(connection, run, 0, make_report([-1.0])),
        lambda connection: save_scalars(connection, run, {1: {"loss": 1}}),
        lambda connection: connection.execute(update(runs).values(status="failed")),
        lambda connection: connection.execute(delete(runs)),
    ):
        with store.write() as connection:
            change(connection)
        answer = ask(tag)
        assert answer.status_code == 200
        tag = answer.headers["ETag"]


def test_kept_bounds_equal_those_that_are_computed_on_request(get, store, add_run):
    first = add_run(
        {0: make_report([-1.0, 0.0]), 1: deep_report(normal(50)), 2: make_report([1.0, 2.0], [1.0, -1.0])}
    )
    with store.write() as connection:
        save_report(connection, first, 1, make_report([3.0, 4.0], [1.0]))
    asked = {
        "run": [first, add_run({0: deep_report(normal(50))}), add_run({}), "gone"],
        "group": [0, 0, 1, 1],
    }
    kept = get("/compare/bounds", **asked)
    for lost, count in ((bounds.c.epoch == 2, len(KEPT)), (bounds.c.epoch < 2, 3 * len(KEPT))):
        with store.write() as connection:
            assert connection.execute(delete(bounds).where(lost)).rowcount == count
        assert get("/compare/bounds", **asked) == kept


def test_bounds_at_other_choices_follow_every_change_of_a_run(get, store, add_run):
    run = add_run({0: make_report([-1.0, 0.0]), 1: deep_report(normal(50))}, status="running")
    for change in (
        lambda connection: None,
        lambda connection: save_report(connection, run, 1, make_report([3.0, 4.0], [1.0])),
        lambda connection: save_report(connection, run, 2, deep_report(normal(60))),
        lambda connection: drop_after(connection, run, 1),
    ):
        with store.write() as connection:
            change(connection)
        epochs = [snapshot["epoch"] for snapshot in get(f"/runs/{run}/snapshots")["items"]]
        for choice in ({"quantile": 0.5}, {"quantile": 0.9}, {"delta": 0.2}):
            *panels, _, gamma = get("/compare/bounds", run=run, **choice)["panels"]
            exact = [get(f"/runs/{run}/bounds", epoch=epoch, **choice) for epoch in epochs]
            for panel in panels:
                assert panel["runs"][0]["x"] == epochs
                assert panel["runs"][0]["log10"] == pytest.approx([e[panel["name"]]["log10"] for e in exact])
            history = get("/compare/history", run=run, name="gamma", quantile=choice.get("quantile", 0.1))
            assert gamma == history["panels"][0]
    with store.write() as connection:
        connection.execute(delete(runs))
    assert get("/compare/bounds", run=run, quantile=0.5)["panels"][0]["runs"][0]["code"] == "no_run"


def test_sqlite_reads_the_summaries_of_many_runs_by_their_ids(sqlite_store):
    with sqlite_store.write() as connection:
        ids = [new_id() for _ in range(50)]
        for run in ids:
            create_run(connection, run, [], name="run", source="tracked", status="finished")
            save_report(connection, run, 0, make_report([1.0]))
        sent = []
        event.listen(connection, "before_cursor_execute", lambda *call: sent.append(call[2:4]))
        read_histories(connection, ids, splits=["train"])
        statement, values = sent[-1]
        [step] = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", values)
    assert "per_example" in step.detail and "(run_id=?" in step.detail
