"""Several objectives, and which report is the score."""

import io
import math
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ipyray.sweeps import frames
from ipyray_runtime.sweeps.store import pareto, retention, tables

TWO = {"metric": "accuracy", "mode": "max", "others": {"latency": "min"}}
SAVING = """
import pathlib, tempfile
saved = tune.get_checkpoint()
first = int(pathlib.Path(saved.path, "step").read_text()) + 1 if saved else 0
for step in range(first, len(curve)):
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "step").write_text(str(step))
        tune.report({"loss": curve[step]}, checkpoint=tune.Checkpoint.from_directory(folder))
    if step == dies_at and not saved:
        raise Death
"""


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), max_size=25))
def test_the_front_is_what_no_other_point_beats(points):
    front = pareto.Front()
    for config, point in enumerate(points):
        front.add(config, point)
    beaten = {p for p in points for q in points if q != p and all(map(int.__le__, q, p))}
    assert set(front.points()) == {c for c, point in enumerate(points) if point not in beaten}


def test_a_front_is_thinned_where_it_is_crowded():
    points = {c: (x, 10 - x) for c, x in enumerate([0, 1, 1.1, 1.2, 5, 10])}
    assert {0, 4, 5} < set(pareto.spread(points, 4))


@pytest.mark.parametrize("search", ["random", "tpe"])
def test_the_front_is_optunas_and_survives_a_crash(rig, search):
    source = "x = tune.uniform(0, 1)\ny = tune.uniform(0, 1)\n(x - y, x + y)"
    swept = rig(source, samples=16, search=search, keep=["x"], slots=2, **TWO)
    for _ in range(7):
        swept.step()
    swept.crash_and_reopen()
    run_state = swept.finish().from_disk()
    front = {trial.number for trial in swept.search.study.best_trials}
    assert 1 < len(front) < 16 and run_state.best() is None
    assert set(frames.pareto(run_state, False).index) == front
    assert set(tables.sweep_row(run_state, False)["front"]) == front
    assert {trial.number for trial in run_state.trials if trial.kept} == front


def test_a_long_front_keeps_its_ends_within_the_bound(rig):
    swept = rig("x = tune.grid_search(range(30))\n(x, x)", keep=["x"], **TWO).finish()
    kept = [trial.config["x"] for trial in swept.run_state.trials if trial.kept]
    assert (len(kept), kept[0], kept[-1]) == (retention.FRONT_KEPT, 0, 29)


def test_seeds_are_compared_by_their_means(rig):
    source = "x = tune.grid_search([0, 1])\n[(9, 1), (-9, 3)][seed] if x else (1, 2)"
    run_state = rig(source, seeds=2, **TWO).finish().run_state
    assert frames.pareto(run_state, False)[["x", "accuracy", "latency"]].values.tolist() == [
        [0, 1, 2]
    ]


@pytest.mark.parametrize(
    ("source", "state", "said"),
    [
        ("tune.report(accuracy=1, latncy=2)", "failed", "Did you mean --metric latncy"),
        ("(1, 2, 3)", "failed", "3 values"),
        ("(1, float('nan'))", "diverged", ""),
        ("tune.report(accuracy=1)\n{'latency': 2}", "done", ""),
    ],
)
def test_every_objective_is_needed(rig, source, state, said):
    [trial] = rig(source, **TWO).finish().run_state.trials
    assert trial.state == state and said in trial.error


@pytest.mark.parametrize("dies_at", [None, 0, 2, 3])
def test_the_best_report_is_the_score_and_its_checkpoint_is_kept(rig, dies_at):
    variables = {"curve": [math.nan, 3, 1, 2, math.nan], "dies_at": dies_at}
    swept = rig(SAVING, score="best", variables=variables).finish()
    [trial] = swept.from_disk().trials
    assert (trial.state, trial.score, trial.reports) == ("done", 1, 5)
    assert swept.search.study.best_value == 1
    [file] = swept.run.files.iterdir()
    with tarfile.open(fileobj=io.BytesIO(file.read_bytes())) as tar:
        assert (file.name, tar.extractfile("step").read()) == (trial.checkpoint["file"], b"2")


def test_values_are_kept_by_the_best_report_too(rig):
    source = "x = tune.grid_search([5, 4, 3, 2, 1])\ntune.report(loss=x)\ntune.report(loss=9)"
    run_state = rig(source, score="best", keep=["x"]).finish().run_state
    assert [trial.score for trial in run_state.trials if trial.kept] == [3, 2, 1]
