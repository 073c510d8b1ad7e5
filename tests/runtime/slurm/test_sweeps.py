"""When a job may be requeued, by real journals."""

import pytest

from ipyray_runtime.slurm.ending import SWEEP_GOES_ON
from ipyray_runtime.slurm.folder import JobFolder
from ipyray_runtime.slurm.sweeps import CarriedSweeps
from tests.runtime.sweeps.rig import Rig


class Gateway:
    def __init__(self, sweep):
        self.rows = lambda _: [{"id": sweep.run.manifest.id, "state": "running"}]


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYRAY_HOME", str(tmp_path))
    rig = Rig(tmp_path, "tune.report(loss=tune.uniform(0, 1))", samples=4)
    rig.step()
    rig.round()
    yield rig
    rig.writer.close()


@pytest.fixture
def why_not(sweep):
    """As the next allocation would say it, of one that took the sweep up after its first trial."""
    folder = JobFolder.named("key")
    folder.write("request.json", {"slurm": {"requeue": 2}})
    CarriedSweeps(folder).follow(Gateway(sweep))

    def why_not(restarts=0):
        sweep.round()
        return CarriedSweeps(folder).why_not_again(restarts)

    return why_not


def test_it_needs_progress_and_goes_on_only_as_often_as_allowed(sweep, why_not):
    assert "no trial ended" in why_not()
    sweep.step()
    assert why_not(0) == why_not(1) == ""
    assert "allows no more" in why_not(2)


def test_a_sweep_that_is_done_has_no_work_left(sweep, why_not):
    sweep.finish()
    assert "no sweep has work left" in why_not()


@pytest.mark.parametrize(
    ("detail", "expected"), [("", "no sweep has work left"), (SWEEP_GOES_ON, "")]
)
def test_a_sweep_that_its_user_paused_stays_paused(sweep, why_not, detail, expected):
    sweep.step()
    sweep.scheduler.halt("paused", detail)
    sweep.round()
    assert why_not() == expected
