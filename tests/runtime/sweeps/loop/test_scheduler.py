"""The loop's decisions."""

import math

import optuna
import pytest
import torch

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.sweeps.loop.failures import TrialOutcome
from ipyray_runtime.sweeps.loop.scheduler import (
    GRACE_SECONDS,
    RETRIES_AFTER_DEATH,
)
from ipyray_runtime.sweeps.store import retention

PLAIN = "x = tune.uniform(0, 1)\ny = tune.choice('abc')\nx"
CURVE = "x = tune.uniform(0, 1)\nfor step in range(1, 9):\n    tune.report(loss=x + 1 / step)"
NUMBER = "n = int(tune.get_context().get_trial_id())\n"
SAVING = """
import pathlib, tempfile
x = tune.uniform(0, 1)
first = 0
if saved := tune.get_checkpoint():
    first = int(pathlib.Path(saved.path, "step").read_text()) + 1
for step in range(first, 4):
    ran.append(step)
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "step").write_text(str(step))
        checkpoint = tune.Checkpoint.from_directory(folder) if step % 2 else None
        tune.report({"loss": x, "step": step}, checkpoint=checkpoint)
    if ran == [0, 1, 2]:
        raise Death
"""


def test_a_seed_gives_the_same_configs_at_any_concurrency_and_after_a_crash(rig):
    expected = rig(PLAIN, samples=20, seed=5).finish().configs
    crashed = rig(PLAIN, samples=20, seed=5, slots=6)
    for _ in range(4):
        crashed.step(), crashed.step(), crashed.round()
        crashed.crash_and_reopen()
    assert crashed.finish().configs == expected
    assert rig(PLAIN, samples=20, seed=6).finish().configs != expected


@pytest.mark.parametrize(
    ("source", "state", "score"),
    [
        ("tune.report(loss=float('nan')); tune.report(loss=1)", "done", 1),
        ("tune.report(loss=1); tune.report(loss=float('inf'))", "diverged", math.inf),
        ("-float('inf')", "diverged", -math.inf),
        ("tune.report(loss=3); tune.report(epoch=9)", "done", 3),
        ("tune.report(epoch=0)", "failed", None),
        ("tune.report(loss=None)", "failed", None),
        ("tune.report(loss='low')", "failed", None),
        ("tune.report(loss=torch.ones(2))", "failed", None),
        ("tune.report(loss=0); 1 / 0", "failed", 0),
        ("tune.report(loss=2); 17", "done", 2),
        ("{'loss': 4, 'other': 'text'}", "done", 4),
        ("import numpy; numpy.float32(0.5)", "done", 0.5),
        ("import numpy; tune.report({'loss': numpy.array([3])})", "done", 3),
        ("tune.report(loss=torch.tensor(2.0, requires_grad=True) * 2)", "done", 4),
    ],
)
def test_how_a_trial_ends(rig, source, state, score):
    run_state = rig(source, variables={"torch": torch}).finish().from_disk()
    assert (run_state.trials[0].state, run_state.trials[0].score) == (state, score)
    assert (run_state.best() is not None) == (state == "done")


@pytest.mark.parametrize(
    ("stop", "mode", "reports"),
    [({"training_iteration": 3}, "min", 3), ({"loss": 0.25}, "min", 4), ({"loss": 0.25}, "max", 1)],
)
def test_reaching_stop_is_done(rig, stop, mode, reports):
    source = "for step in range(1, 99):\n    tune.report(loss=1 / step)"
    trial = rig(source, stop=stop, mode=mode).finish().run_state.trials[0]
    assert (trial.state, trial.reports) == ("done", reports)


@pytest.mark.parametrize("scheduler", ["asha", "hyperband", "median"])
def test_pruning_spares_the_best_and_survives_a_crash(rig, scheduler):
    straight = rig(CURVE, samples=24, scheduler=scheduler).finish()
    assert straight.states.count("pruned") >= 6
    assert straight.run_state.best().config["x"] == min(config["x"] for config in straight.configs)
    crashed = rig(CURVE, samples=24, scheduler=scheduler)
    for _ in range(12):
        crashed.step()
    crashed.round()
    crashed.crash_and_reopen()
    assert crashed.finish().states == straight.states


@pytest.mark.parametrize("ending", ["1 / 0", "tune.report(loss=float('nan'))"])
def test_a_failed_trial_prunes_no_other(rig, ending):
    source = (
        f"{NUMBER}for _ in range(5):\n    tune.report(loss=-n if n else -99)\nif not n: {ending}"
    )
    assert rig(source, samples=3, scheduler="asha").finish().states[1:] == ["done", "done"]


def test_a_trial_that_ignores_its_pruning_is_cancelled(rig):
    swept = rig(CURVE, scheduler="object", pruner=optuna.pruners.ThresholdPruner(upper=0))
    swept.round()
    scheduler = swept.scheduler
    scheduler.started(0, 0)
    assert not scheduler.reported(0, {"metrics": {"loss": 1}, "final": False}, 0)
    scheduler.advance(GRACE_SECONDS - 1)
    assert (scheduler.take_decisions(), swept.states) == (([], []), ["running"])
    scheduler.advance(GRACE_SECONDS)
    assert scheduler.take_decisions() == ([], [0])
    scheduler.ended(0, TrialOutcome("cancelled"), GRACE_SECONDS)
    assert swept.states == ["pruned"]


def test_five_equal_failures_stop_the_sweep(rig):
    swept = rig("raise KeyError(object())", samples=40).finish()
    assert swept.states == ["failed"] * 5
    assert swept.run_state.status.fault[0] == "SweepFailed"
    assert "KeyError" in swept.run_state.status.fault[1]


def test_a_slow_first_trial_does_not_let_a_hopeless_sweep_run_on(rig):
    swept = rig("raise KeyError", samples=40, slots=2)
    for _ in range(40):
        swept.round()
        for number in set(swept.launched) - {0}:
            swept.perform(number)
    assert swept.states == ["pending"] + ["failed"] * 5
    assert swept.finish().run_state.status.fault[0] == "SweepFailed"


def test_the_sweep_goes_on_once_the_slow_first_trial_succeeds(rig):
    swept = rig(f"{NUMBER}1 / (n == 0)", samples=12, slots=2)
    for _ in range(12):
        swept.round()
        for number in set(swept.launched) - {0}:
            swept.perform(number)
    assert swept.finish().states == ["done"] + ["failed"] * 11


def test_unlike_or_later_failures_do_not(rig):
    assert rig(f"{NUMBER}raise KeyError('abcdefg'[n])", samples=7).finish().states == ["failed"] * 7
    later = rig(f"{NUMBER}1 / (n == 4)", samples=12, slots=3).finish()
    assert (later.run_state.status.state, later.states.count("failed")) == ("done", 11)


def test_a_misnamed_metric_is_named(rig):
    swept = rig("tune.report(epoch=0); tune.report(val_loss=1)", samples=8).finish()
    assert "`epoch`, `val_loss`. Did you mean --metric val_loss?" in swept.run_state.status.fault[1]


def test_a_killed_trial_goes_on_from_its_checkpoint(rig):
    ran = []
    trial = rig(SAVING, variables={"ran": ran}).finish().from_disk().trials[0]
    assert ran == [0, 1, 2, 2, 3]
    assert [report["step"] for report in trial.history] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("ending", "retries", "runs"),
    [
        ("Death", None, 1 + RETRIES_AFTER_DEATH),
        ("Death", 0, 1),
        ("KeyError", None, 1),
        ("KeyError", 1, 2),
    ],
)
def test_retries(rig, ending, retries, runs):
    ran = []
    swept = rig(f"ran.append(0)\nraise {ending}", variables={"ran": ran}, retries=retries).finish()
    assert (len(ran), swept.states) == (runs, ["failed"])


def test_only_the_best_few_keep_files(rig):
    swept = rig(SAVING, variables={"ran": [9]}, samples=12, keep=["x"], slots=2).finish()
    holders = [trial for trial in swept.run_state.trials if trial.files]
    assert {t.number for t in holders} == set(swept.run_state.ranking(retention.CONFIGS_KEPT))
    assert {path.name for path in swept.run.files.iterdir()} == {
        f for t in holders for f in t.files
    }
    assert all(len(trial.files) == 2 for trial in holders)


def test_steering(rig):
    swept = rig(PLAIN, samples=4, slots=2, names=["x", "y"])
    swept.step(), swept.round()
    scheduler = swept.scheduler
    running = min(swept.launched)
    scheduler.started(running, swept.now)
    scheduler.halt("paused")
    swept.round(), swept.round()
    assert (swept.run_state.status.state, swept.states[running]) == ("paused", "paused")
    scheduler.add(2)
    by_hand = scheduler.enqueue({"x": -3})
    scheduler.stop_trial(swept.run_state.trials[running])
    with pytest.raises(IpyrayError, match="did you mean `x`"):
        scheduler.enqueue({"xx": 0})
    swept.round()
    assert not swept.launched
    scheduler.resume()
    swept.finish()
    assert sorted(swept.states) == ["done"] * 6 + ["stopped"]
    assert (swept.run_state.best().number, swept.run_state.best().score) == (by_hand, -3)
    drawn = [config for number, config in enumerate(swept.configs) if number != by_hand]
    assert drawn[-3:] == rig(PLAIN, samples=6).finish().configs[-3:]


def test_a_budget_stops_the_sweep_and_the_next_one_goes_on(rig):
    swept = rig(PLAIN, samples=10, budget=4, slots=2).finish()
    assert (swept.run_state.status.state, set(swept.states)) == ("stopped", {"done", "stopped"})
    swept.settings["budget"] = None
    swept.crash_and_reopen()
    assert swept.finish().states == ["done"] * 10


def test_higher_samples_extend_and_count_what_was_added(rig):
    swept = rig(PLAIN, samples=3).finish()
    swept.scheduler.add(2)
    for samples, total in [(3, 5), (4, 5), (2, 5), (8, 8)]:
        swept.settings["samples"] = samples
        swept.round(), swept.crash_and_reopen()
        assert len(swept.finish().states) == total


def test_seeds_rank_by_the_mean_and_not_by_luck(rig):
    source = "lucky = tune.grid_search([True, False])\n[0, 9, 9][seed] if lucky else 3 + seed"
    swept = rig(source, seeds=3, slots=2).finish()
    assert [swept.run_state.mean(config) for config in swept.run_state.ranking()] == [4, 6]
    assert swept.run_state.best().number == 3
    assert [trial.value for trial in swept.search.study.trials] == [6, 4]


def test_seeds_are_pruned_together(rig):
    swept = rig(CURVE, samples=12, seeds=3, scheduler="asha").finish()
    states = [{t.state for t in swept.run_state.trials_of(config)} for config in range(12)]
    assert {frozenset(s) for s in states} == {frozenset({"done"}), frozenset({"pruned"})}


def test_tpe_learns(rig):
    source = "x = tune.qloguniform(1, 1e6, 1)\nabs(x - 30)"
    swept = rig(source, samples=50, search="tpe").finish()
    blind = rig(source, samples=50).finish()
    near = [sum(trial.score <= 10 for trial in s.run_state.trials[10:]) for s in (swept, blind)]
    assert near[0] > 2 * near[1]
    assert swept.search.study.best_params == swept.run_state.best().config


def test_a_sampler_that_runs_out_ends_the_sweep(rig):
    sampler = optuna.samplers.GridSampler({"x": [0.25, 0.5], "y": ["a", "b"]}, seed=0)
    swept = rig(PLAIN, samples=99, search="object", sampler=sampler).finish()
    assert len({tuple(config.values()) for config in swept.configs}) == len(swept.configs) == 4


def test_a_trial_starts_again_with_the_bundles_that_it_needs(rig):
    source = "from ipyray_runtime.engine.private_tune_session import current\n"
    source += "current().reserve([{'CPU': 1}] * 2)\n1"
    swept = rig(source, samples=2).finish()
    assert (swept.states, swept.run_state.status.bundles) == (["done"] * 2, [{"CPU": 1}] * 2)
