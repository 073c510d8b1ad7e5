"""One part that cannot travel does not cost the whole."""

import pytest

from ipyray_runtime import shipping
from ipyray_runtime.errors import NotSerializable
from tests.runtime.shipping.trip import Notebook, carry

MODEL = """import logging, multiprocessing, os, threading
class Model:
    def __init__(self): self.weights, self.log, self.steps = [0], "none yet", 0
    def train(self):
        self.weights[0] += 1
        self.steps += 1
        self.log, self.guard = logging.FileHandler(os.devnull), threading.Lock()
"""
WITH_STATE = MODEL + "    def __setstate__(self, state): vars(self).update(state)\n"


@pytest.mark.parametrize("source", [MODEL, WITH_STATE], ids=["plain", "setstate"])
def test_a_model_comes_back_trained_with_its_writer_as_the_notebook_had_it(source):
    notebook = Notebook(f"{source}run = {{'model': Model()}}")
    notebook.remote("run['model'].train(); run['file'] = open(os.devnull); run['loss'] = 2")
    assert notebook["run"].keys() == {"model", "loss"}
    assert vars(notebook["run"]["model"]) == {"weights": [1], "log": "none yet", "steps": 1}
    assert sorted(note.partition(":")[0] for note in notebook.notes) == [
        f"`run{part}` was left behind, and is as the notebook had it"
        for part in ('["file"]', '["model"].guard', '["model"].log')
    ]


def test_a_new_model_returns_and_is_kept_with_none_for_its_writer():
    notebook = Notebook(MODEL)
    notebook.remote("model = Model(); model.train(); kept = Model(); kept.train()", keep=["kept"])
    kept = shipping.loads(carry(notebook.store[notebook["kept"]._key]), notebook.names)
    for model in (notebook["model"], kept):
        assert vars(model) == {"weights": [1], "log": None, "steps": 1, "guard": None}
    named = {note.split("`")[1] for note in notebook.notes}
    assert named == {"model.log", "model.guard", "kept.log", "kept.guard"}


def test_many_parts_of_one_kind_are_left_at_once():
    notebook = Notebook("import threading")
    notebook.remote("rows = [{'n': n, 'lock': threading.Lock()} for n in range(200)]")
    assert notebook["rows"] == [{"n": n, "lock": None} for n in range(200)]
    assert notebook.notes[3:] == ["197 more of the parts of `rows` could not travel either."]


def test_a_writer_itself_is_left_behind_whole_and_so_is_an_open_pipe():
    notebook = Notebook(MODEL)
    notebook.remote(
        "log = logging.FileHandler(os.devnull)\none, other = multiprocessing.Pipe(); other.close()"
    )
    assert [note.partition(" was left behind")[0] for note in notebook.notes] == ["`log`", "`one`"]
    assert notebook["other"].closed


def test_a_librarys_object_goes_without_its_part_which_fails_only_where_it_is_used():
    notebook = Notebook("""import threading
from sklearn.dummy import DummyRegressor
model = DummyRegressor(); model.guard = guard = threading.Lock()""")
    notebook.remote("model.fit([[0]], [4]); same = model.guard")
    assert "`model.guard` was left behind" in notebook.notes[0]
    assert notebook["model"].predict([[0]]) == [4]
    assert notebook["model"].guard is notebook["same"] is notebook["guard"]
    assert shipping.stable_digests(["model"], notebook.names).keys() == {"model"}
    with pytest.raises(NotSerializable, match=r"`model.guard` did not travel.*lock"):
        notebook.remote("with model.guard: pass")
