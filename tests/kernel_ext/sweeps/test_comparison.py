import os

import pytest

import ipyray
from ipyray.errors import IpyrayError
from ipyray.sweeps.source import Source
from ipyray.widgets import polled
from ipyray_runtime.protocol import actions
from tests.runtime.sweeps.rig import Rig

GRID = "x = tune.grid_search([1, 2, 3])\n"


@pytest.fixture
def rigs(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setenv("IPYRAY_HOME", str(tmp_path))
    made = []
    yield made
    for rig in made:
        rig.writer.close()


@pytest.fixture
def swept(rigs, tmp_path):
    def run(name, report, finish=True, **options):
        rigs.append(rig := Rig(tmp_path, f"{GRID}tune.report({report})", name=name, **options))
        rig.finish() if finish else rig.step()
        return ipyray.Sweep(Source(rig.run))

    return run


def test_the_summary_and_the_view_have_each_sweeps_own_best(swept):
    plain, seeded = swept("plain", "loss=x + 1"), swept("seeded", "loss=4 - x + seed", seeds=2)
    comparison = ipyray.compare(plain, seeded)

    summary = comparison.summary
    assert summary.best.to_dict() == {"plain": 2, "seeded": 1.5}
    assert summary.trial.tolist() == [plain.best.number, seeded.best.number]
    assert summary.config.tolist() == [{"x": 1}, {"x": 3}]
    assert summary.high.seeded == pytest.approx(1.5 + 12.706 * 0.5)
    assert comparison.trials.loc["seeded"].loss.tolist() == seeded.trials.loss.tolist()
    lines = comparison._view().text().splitlines()
    assert lines[1] == "plain, done, 3 trials: 3 done. Best loss 2 in trial 0: x=1"
    assert [line.split()[:4] for line in lines[4:6]] == [
        ["seeded", "*", "2", "done"],
        ["plain", "*", "0", "done"],
    ]


def test_sweeps_with_different_objectives_are_scored_by_the_metric_that_is_named(swept):
    a = swept("a", "loss=x, gain=x, size=-x")
    b = swept("b", "gain=10 - x, size=x", metric="gain", mode="max")
    assert ipyray.compare(a, b, metric="gain").summary.best.tolist() == [3, 9]
    assert ipyray.compare(a, b, metric="size", mode="min").summary.trial.tolist() == [2, 0]
    for options, complaint in [
        ({}, "with metric=. Theirs are a: loss; b: gain"),
        ({"metric": "size"}, "with mode="),
        ({"metric": "loss"}, "`b` has not reported `loss`; it has gain, size"),
    ]:
        with pytest.raises(IpyrayError, match=complaint):
            ipyray.compare(a, b, **options)


def test_runs_of_one_name_are_numbered_and_can_be_named(swept):
    first, _ = swept("s", "loss=x"), swept("s", "loss=-x")
    assert ipyray.compare(" s:1", "s").summary.best.to_dict() == {"s:1": 1, "s:2": -3}
    with pytest.raises(IpyrayError, match="given twice"):
        ipyray.compare(first, "s:1")
    for given in ([first], [first, 3]):
        with pytest.raises(TypeError, match="compare takes"):
            ipyray.compare(*given)


def test_several_objectives_give_each_sweep_its_front(swept):
    goals = {"others": {"size": "min"}}
    pair = swept("a", "loss=x, size=-x", **goals), swept("b", "loss=x, size=x", **goals)
    assert ipyray.compare(*pair).summary.front.tolist() == [3, 1]
    assert ipyray.compare(*pair, metric="size").summary.best.tolist() == [-3, 1]


def test_a_view_gets_the_rows_that_changed_while_a_sweep_runs(swept, rigs, monkeypatch):
    monkeypatch.setattr(polled, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(polled, "_PAUSE_RATIO", 0)
    comparison = ipyray.compare(swept("a", "loss=x"), swept("b", "loss=-x", finish=False))
    source, tables = polled.PolledTables(comparison._read), ["sweeps", "trials/comparison"]
    cursor = source.changes(tables)["cursor"]
    rigs[1].finish()

    changed = source.changes(tables, cursor)["tables"]
    assert {key[0] for key in changed["trials/comparison"]["put"]} == {"b"}
    assert changed["sweeps"]["put"]["comparison"]["state"] == "done"
    assert source.act(actions.trial_metrics("b", [2], [])) == [{"loss": -3}]
