"""When a trial may be pruned, and when a sweep draws no more."""

import json

import pytest

CURVE = "x = tune.uniform(0, 1)\nfor step in range(1, 9):\n    tune.report(loss=x + 1 / step)"
SMALL = {
    "x = tune.randint(0, 3)\ny = tune.choice('aabc')\nx": 9,
    "x = tune.quniform(0.1, 0.3, 0.1)\ny = tune.grid_search([1, 2])\nx": 6,
    "k = tune.choice('ab')\nif k == 'a': n = tune.lograndint(1, 6)\nz = tune.choice('yz')\n0": 12,
    "n = tune.randint(1, 4)\nm = tune.randint(0, n)\nm": 6,
    "f = tune.choice([lambda: 1, lambda: 2, (3, 4)])\n0": 3,
    "x = tune.qrandn(0, 1, 2)\nx": 9,
    "0": 1,
}


def distinct(swept):
    return {json.dumps(config, sort_keys=True) for config in swept.configs}


@pytest.mark.parametrize("scheduler", ["asha", "hyperband", "median"])
def test_no_trial_is_pruned_before_its_grace_is_over(rig, scheduler):
    def first_pruned(grace):
        swept = rig(CURVE, samples=16, scheduler=scheduler, grace=grace).finish()
        return min(trial.reports for trial in swept.run_state.trials if trial.state == "pruned")

    assert first_pruned(0) < 3 == first_pruned(3)


@pytest.mark.parametrize(("source", "size"), SMALL.items())
@pytest.mark.parametrize(("search", "slots"), [("random", 1), ("random", 5), ("tpe", 3)])
def test_unique_tries_each_config_once_and_ends(rig, source, size, search, slots):
    swept = rig(source, unlimited=True, unique=True, search=search, slots=slots)
    swept.step(), swept.step(), swept.round()
    swept.crash_and_reopen()
    swept.finish()
    assert (len(distinct(swept)), swept.states) == (size, ["done"] * size)
    assert swept.run_state.status.detail == "it has tried every config"


def test_unique_counts_configs_and_not_seeds(rig):
    swept = rig("x = tune.randint(0, 3)\nx", samples=9, unique=True, seeds=2, slots=3).finish()
    assert sorted(config["x"] for config in swept.configs) == [0, 0, 1, 1, 2, 2]


def test_unique_leaves_a_continuous_space_as_it_was(rig):
    expected = rig(CURVE, samples=8).finish().configs
    assert rig(CURVE, samples=8, unique=True, slots=3).finish().configs == expected


@pytest.mark.parametrize(
    ("source", "notes"), [("x = tune.choice([1, 2])\nx", 1), ("x = tune.grid_search([1, 2])\nx", 0)]
)
def test_repeats_get_one_note_unless_they_were_asked_for(rig, source, notes):
    told = rig(source, samples=9, seeds=2).finish().scheduler.notices.unsent
    assert ["--unique" in notice for notice in told] == [True] * notes


@pytest.mark.parametrize("seeds", [0, 2])
def test_patience_counts_from_the_last_improvement_through_a_crash(rig, seeds):
    source = "x = tune.grid_search([5, 6, 4, 4, 7, 8, 1, 0, 9])\nx"
    swept = rig(source, patience=3, seeds=seeds)
    for _ in range(4 * (seeds or 1)):
        swept.step()
    swept.round(), swept.crash_and_reopen()
    status = swept.finish().run_state.status
    assert (len(swept.run_state.configs), status.state) == (6, "done")
    assert "not improved for 3" in status.detail
    swept.scheduler.add(1)
    assert len(swept.finish().run_state.configs) == 7


def test_an_unlimited_sweep_runs_until_its_budget_and_can_be_added_to(rig):
    swept = rig(CURVE, unlimited=True, budget=12).finish()
    assert (swept.states.count("done"), swept.run_state.status.state) == (12, "stopped")
    before = len(swept.states)
    swept.scheduler.add(2)
    assert swept.finish().states == ["done"] * (before + 2)


def test_an_unlimited_sweep_still_stops_when_all_fail_alike(rig):
    assert rig("raise KeyError", unlimited=True).finish().states == ["failed"] * 5
