"""Each trial's values reach a tracker once, wherever the copying or the sweep is cut off."""

import itertools

import pytest

from ipyray_runtime.sweeps.tracking import TrackerClient, TrialWriter
from ipyray_runtime.sweeps.tracking.copier import Copier


class Flaky(TrackerClient, TrialWriter):
    """One call fails after it has had its effect, as when an answer is lost."""

    destination = "memory"

    def __init__(self, runs, calls, fails_at, run=None):
        self.runs, self.calls, self.fails_at, self.run = runs, calls, fails_at, run

    def answer(self):
        if next(self.calls) == self.fails_at:
            raise ConnectionError

    def open(self, trial):
        self.runs[trial.key] = {"number": trial.number, "steps": []}
        self.answer()
        return Flaky(self.runs, self.calls, self.fails_at, self.runs[trial.key])

    def remove(self, trial):
        self.runs.pop(trial.key, None)
        self.answer()

    def configure(self, config):
        self.run["config"] = config
        self.answer()

    def log(self, reports):
        self.run["steps"] += [(step, report["loss"]) for step, report in reports.items()]
        self.answer()

    def close(self, state, score):
        self.run["state"] = state
        self.answer()


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("fails_at", range(14))
def test_each_value_is_there_once(rig, fails_at, restarts):
    runs = {}
    tracker = Flaky(runs, itertools.count(), fails_at)
    swept = rig("x = tune.grid_search([1, 2])\ntune.report(loss=x)\ntune.report(loss=-x)")
    copiers = [Copier(swept.run, "flaky", tracker)]

    def copy(live=True):
        swept.round()
        try:
            return copiers[0].copy(swept.from_disk(), live=live)
        except ConnectionError:
            if restarts:
                copiers[0]._lock.release()
                copiers[0] = Copier(swept.run, "flaky", tracker)
            return False

    swept.round()
    swept.scheduler.started(0, 0)
    swept.scheduler.reported(0, {"metrics": {"loss": 99}, "final": False}, 0)
    copy()
    swept.crash_and_reopen()
    swept.step(), copy()
    swept.finish()
    assert copy(live=False) or copy(live=False)
    assert sorted(runs.values(), key=lambda run: run["number"]) == [
        {"number": x - 1, "steps": [(1, x), (2, -x)], "config": {"x": x}, "state": "done"}
        for x in (1, 2)
    ]
