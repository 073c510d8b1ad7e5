"""How `--keep` values are stored and fetched, and what is said of those that cannot be."""

from types import SimpleNamespace

import pytest

from ipyray.sweeps import remote
from ipyray.sweeps.source import Source
from ipyray.sweeps.trial import Trial
from ipyray_runtime.errors import ObjectLost
from ipyray_runtime.sweeps.trials.shared_objects import linked_groups

LINKED = """
import dataclasses, numpy
@dataclasses.dataclass
class Holder:
    held: object
model = Holder([1.0])
opt = Holder(model.held)
apart = Holder([1.0])
array = numpy.zeros(4)
view = array[2:]
1
"""


@pytest.fixture
def first_trial(monkeypatch):
    monkeypatch.setattr(remote, "namespace", lambda: {"__name__": "__main__"})
    return lambda swept: Trial(SimpleNamespace(_source=Source(swept.run)), 0)


def test_values_of_one_call_are_linked(rig, first_trial, capsys):
    trial = first_trial(rig(LINKED, keep=["model", "opt", "apart", "array", "view"]).finish())
    view, opt, model, array = trial.get(["view", "opt", "model", "array"])
    view += 1
    assert opt.held is model.held and list(array) == [0, 0, 1, 1]
    assert trial.get("apart").held == [1.0] and trial.get([]) == []
    assert capsys.readouterr().out == ""
    assert trial.get("opt").held == [1.0]
    assert "get(['model', 'opt'])" in capsys.readouterr().out
    with pytest.raises(ObjectLost, match="does not hold `modle`"):
        trial.get(["model", "modle"])


def test_values_that_were_stored_apart_say_so(rig, first_trial, capsys):
    swept = rig("a, b = [1], [2]\n1", keep=["a", "b"]).finish()
    swept.writer.note("trial", 0, {"keeps_links": False})
    swept.writer.commit()
    assert first_trial(swept).get(("a", "b")) == [[1], [2]]
    assert "stored these values apart" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("b = tune.report(loss=1, last=1)", "--stop ends a trial inside tune.report()"),
        ("class Stuck:\n    def __reduce__(_): raise OSError(7)\nb = Stuck()\n1", "Stuck"),
        ("1", "had not been assigned"),
    ],
)
def test_the_first_trial_that_cannot_store_a_variable_says_why(rig, first_trial, code, why):
    swept = rig(f"a = [0]\n{code}", keep=["a", "b"], stop={"last": 1}, samples=3)
    swept.step()
    [notice] = swept.scheduler.notices.unsent
    assert "trial 0 could not store --keep b" in notice and why in notice
    assert swept.finish().scheduler.notices.unsent == [notice]
    assert first_trial(swept).get("a") == [0]
    with pytest.raises(ObjectLost) as lost:
        first_trial(swept).get("b")
    assert why in str(lost.value)


def test_frames_are_not_linked_by_what_pandas_shares():
    import pandas as pd

    values = {"a": pd.DataFrame({"x": ["a"]}), "b": pd.DataFrame({"y": ["b"]})}
    values["c"] = [values["a"]]
    assert sorted(linked_groups(values, {})) == [["a", "c"], ["b"]]


def test_a_variable_that_is_stored_without_a_part_says_so(rig, first_trial):
    code = "class Stuck:\n    def __reduce__(_): raise OSError(7)\nb = [5, Stuck()]\n1"
    swept = rig(code, keep=["b"], samples=2).finish()
    [notice] = swept.scheduler.notices.unsent
    assert "could not store --keep b whole: `b[1]` was left behind" in notice
    assert first_trial(swept).get("b") == [5, None]
