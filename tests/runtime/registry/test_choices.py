import os

import pytest

from ipyray_runtime.registry import choices
from ipyray_runtime.registry.choices import Choice, Chooser


@pytest.fixture(autouse=True)
def _home(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYRAY_HOME", str(tmp_path))


def test_a_choice_outlasts_a_renaming_and_a_new_kernel():
    Chooser("k1", "/a.ipynb").write(Choice("big"))
    assert Chooser("k1", "/renamed.ipynb").read() == Choice("big")
    assert Chooser("k2", "/a.ipynb").read() == Choice("big")
    assert Chooser("k2", "/b.ipynb").read() is None


def test_two_kernels_of_one_notebook_keep_their_own():
    Chooser("k1", "/a.ipynb").write(Choice("big"))
    Chooser("k2", "/a.ipynb").write(Choice("small"))
    assert Chooser("k1", "/a.ipynb").read() == Choice("big")


def test_the_oldest_choices_go(tmp_path, monkeypatch):
    monkeypatch.setattr(choices, "FILES_KEPT", 2)
    Chooser("", "a").write(Choice("big"))
    os.utime(next(tmp_path.glob("choices/*")), (0, 0))
    for name in "bc":
        Chooser("", name).write(Choice("big"))
    assert [name for name in "abc" if Chooser("", name).read()] == ["b", "c"]
