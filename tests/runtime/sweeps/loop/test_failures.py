"""Which endings are failures, which failures are alike, and who is blamed."""

import math
from types import SimpleNamespace

import optuna
import pytest

from ipyray_runtime.errors import SweepFailed
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.sweeps.loop import process, trial_driver
from ipyray_runtime.sweeps.loop.search import SearchError


@pytest.mark.parametrize(
    "code",
    [
        "tune.report(loss=(x, 0.01))",
        "raise ValueError(f'{x:.3e} is over {int(x * 1000)}')",
        "raise ValueError(f'shapes {(3,) * (2 + int(abs(x) * 5))} and [{x:8.2f}]')",
    ],
)
def test_errors_that_differ_in_numbers_are_alike(rig, code):
    swept = rig(f"x = tune.uniform(-1, 1)\n{code}", samples=20).finish()
    assert (swept.run_state.status.state, swept.states) == ("failed", ["failed"] * 5)


@pytest.mark.parametrize("search", ["random", "tpe"])
def test_trial_pruned_prunes(rig, search):
    source = """
i = tune.grid_search([0, 1, 2])
if i == 1: tune.report(loss=-1)
if i < 2: raise optuna.TrialPruned()
model = i
i
"""
    swept = rig(source, variables={"optuna": optuna}, search=search, retries=1, keep=["model"])
    assert swept.finish().states == ["pruned", "pruned", "done"]
    assert [t.state.name for t in swept.search.study.trials] == ["PRUNED", "PRUNED", "COMPLETE"]
    assert swept.run_state.best().score == 2 and not swept.scheduler.notices.unsent


def test_trial_pruned_ends_every_seed(rig):
    swept = rig("if seed == 1: raise optuna.TrialPruned\n1", variables={"optuna": optuna}, seeds=3)
    assert swept.finish().states == ["pruned"] * 3


def test_a_score_too_large_for_a_float_diverges(rig):
    swept = rig("tune.report(loss=tune.grid_search([0, 1]) * 10**400, other=-(10**5000))").finish()
    assert swept.states == ["done", "diverged"]
    assert swept.from_disk().trials[1].metrics == {"loss": math.inf, "other": -math.inf}


class Broken(optuna.samplers.RandomSampler):
    def sample_independent(self, *_):
        raise FileNotFoundError("priors.csv")


def test_a_samplers_error_is_marked_as_its_own(rig):
    swept = rig("1", search="object", sampler=Broken())
    swept.round()
    question = {"name": "x", "domain": {"kind": "choice", "choices": [1, 2]}, "certain": True}
    with pytest.raises(SearchError) as raised:
        swept.scheduler.suggester.ask(0, question)
    assert isinstance(raised.value.__cause__, FileNotFoundError)


def test_any_other_error_in_the_loop_is_ipyrays(rig, tmp_path, monkeypatch):
    swept = rig("1")
    swept.writer.close()
    monkeypatch.setattr(trial_driver, "_TrialDriver", lambda *_: 1 / 0)
    cluster = SimpleNamespace(home=tmp_path, record_dir=tmp_path)
    with pytest.raises(SweepFailed, match=r"ipyray's own code .* ZeroDivisionError") as raised:
        process._drive(cluster, SimpleNamespace(), spb.SweepCommand(run=swept.run.manifest.id))
    assert "sampler" not in str(raised.value)
    swept.open()
