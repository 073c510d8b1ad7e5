"""`--from`: what is read of earlier trials, and what a sampler makes of them."""

import statistics

import optuna
import pandas as pd
import pytest

from ipyray.sweeps import inheriting, plan_notes
from ipyray.sweeps.handle import Sweep
from ipyray.sweeps.source import Source
from ipyray_runtime.sweeps.store import edges, tables
from ipyray_runtime.sweeps.store.runs import Manifest
from tests.runtime.sweeps.conftest import rig  # noqa: F401

CELL = "x = tune.uniform(0, {})\nkind = tune.choice({!r})\n(x - 3) ** 2 + (kind != 'b')"


@pytest.fixture
def make(request):
    return request.getfixturevalue("rig")


def read(source, names=("x", "kind"), **fields):
    new = Manifest("new", "nb", "", **{"metric": "loss", "mode": "min"} | fields, names=list(names))
    return inheriting.read(source, new, named=bool(names), fresh=False).configs


def handle(swept):
    swept.round()
    return Sweep(Source(swept.run))


def outline(configs):
    return [(t["config"], t["values"][-1], t["state"]) for c in configs for t in c["trials"]]


@pytest.mark.parametrize("names", [("x", "kind"), ()])
def test_a_sweep_its_study_and_their_frames_give_the_same(make, names):
    old = handle(make(CELL.format(4, "ab"), samples=6).finish())
    expected = [(trial.config, trial.score, "done") for trial in old]
    ray_like = old.trials.rename(columns={"x": "config/x", "kind": "config/kind"})
    for source in (old, old.study, old.trials, old.study.trials_dataframe(), ray_like):
        assert outline(read(source, names)) == expected


def test_a_frame_with_gaps_keeps_its_whole_numbers_and_drops_the_unscored():
    frame = pd.DataFrame({"x": [1, None, 3], "kind": ["a", "b", "c"], "loss": [1.5, 2, None]})
    found = outline(read(frame))
    assert found == [({"x": 1, "kind": "a"}, 1.5, "done"), ({"kind": "b"}, 2, "done")]
    assert type(found[0][0]["x"]) is int


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ([1], "not a list"),
        (pd.DataFrame({"x": [1], "los": [1]}), "no column `loss`; did you mean `los`"),
        (pd.DataFrame({"y": [1], "loss": [1]}), "none of the dimensions `x`, `kind`; it has `y`"),
        (pd.DataFrame({"x": [1], "loss": ["low"]}), "'low', which is no number"),
        (optuna.create_study(direction="maximize"), "directions are max, and --mode is min"),
        (optuna.create_study(), "no finished trial"),
    ],
)
def test_what_cannot_be_inherited_says_why(source, said):
    with pytest.raises(inheriting.CannotInherit, match=said):
        read(source)


@pytest.mark.parametrize(
    "search",
    [{"search": "tpe"}, {"search": "object", "sampler": optuna.samplers.TPESampler(seed=0)}],
)
def test_inherited_trials_guide_the_sampler_from_the_first_new_one(make, search):
    old = handle(make(CELL.format(25, "abc"), samples=30).finish())
    wider = CELL.format(30, "dba")
    guided = make(wider, samples=6, inherited=read(old), slots=2, **search)
    guided.step(), guided.round(), guided.crash_and_reopen()
    trials = guided.finish().from_disk().trials
    assert [trial.inherited for trial in trials] == [True] * 30 + [False] * 6
    blind = make(wider, samples=40).finish().run_state.trials
    scores = [statistics.median(trial.score for trial in each) for each in (trials[30:], blind)]
    assert scores[0] < scores[1] / 2
    new = handle(guided)
    assert new.study.best_params == new.best.config
    assert (
        tables.sweep_row(guided.run_state, False)["inherited"] == new.trials.inherited.sum() == 30
    )


def test_another_number_of_seeds_brings_the_mean_and_no_interval(make):
    old = handle(make("x = tune.grid_search([1, 2])\nx + seed", seeds=3).finish())
    for seeds in (0, 2, 3):
        new = make("x = tune.uniform(5, 6)\nx", seeds=seeds, inherited=read(old, seeds=seeds))
        configs = handle(new.finish()).configs.head(2)
        assert (list(configs["mean"]), list(configs.seeds)) == ([2, 3], [3, 3])
        assert list(configs.low.notna()) == [seeds == 3] * 2


def test_new_trials_that_all_fail_stop_the_sweep_whatever_it_inherited(make):
    inherited = read(pd.DataFrame({"x": range(7), "loss": range(7)}))
    assert make("1 / 0", samples=40, inherited=inherited).finish().states[7:] == ["failed"] * 5


def test_a_choice_that_a_frame_has_only_as_text_is_recognised(make):
    source = "x = tune.choice([abs, (1, 2), 'three'])\n0"
    inherited = read(pd.DataFrame({"x": ["abs", "(1, 2)"], "loss": 1}))
    assert make(source, samples=9, unique=True, inherited=inherited).finish().configs[2:] == [
        {"x": "three"}
    ]


def test_unique_leaves_out_what_was_inherited(make):
    inherited = read(pd.DataFrame({"x": [0, 2, 9], "loss": 1}))
    swept = make("x = tune.randint(0, 4)\nx", samples=9, unique=True, inherited=inherited, slots=2)
    assert sorted(config["x"] for config in swept.finish().configs[3:]) == [1, 3]


@pytest.mark.parametrize(
    ("score", "found"),
    [("x", {"x": "low"}), ("-x", {"x": "high"}), ("abs(x - 1e-2)", {}), ("0", {})],
)
def test_best_values_at_the_end_of_a_range_are_seen(make, score, found):
    source = f"x = tune.loguniform(1e-4, 1)\nunused = tune.uniform(0, 1)\n{score}"
    assert edges.of_run(make(source, samples=40).finish().run_state) == found


@pytest.mark.parametrize(
    ("source", "changed", "offered"),
    [
        ("x = tune.uniform(0, 2)\nf(x)", {"the cell"}, True),
        ("x = tune.uniform(0, top)\nf(x)", {"`top`"}, True),
        ("x = tune.uniform(0, 2)\nf(x)", {"the cell", "`f`"}, False),
        ("x = tune.uniform(0, 1)\nf(x) + 1", {"the cell"}, False),
        ("x = tune.uniform(0, 1)\nf(x)", set(), False),
    ],
)
def test_the_flag_is_offered_when_only_ranges_changed(source, changed, offered):
    cells = "x = tune.uniform(0, 1)\nf(x)", source
    old, new = (Manifest("s", "nb", cell, "loss", "min") for cell in cells)
    assert plan_notes._differ_in_ranges(old, new, changed) == offered
