import os

import pytest

from ipyray_runtime.registry import choices
from ipyray_runtime.registry.choices import Choice, ChoiceKeys


@pytest.fixture(autouse=True)
def _home(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYRAY_HOME", str(tmp_path))


def test_a_choice_outlasts_a_renaming_and_a_new_kernel():
    ChoiceKeys("k1", "/a.ipynb").write(Choice("big"))
    assert ChoiceKeys("k1", "/renamed.ipynb").read() == Choice("big")
    assert ChoiceKeys("k2", "/a.ipynb").read() == Choice("big")
    assert ChoiceKeys("k2", "/b.ipynb").read() is None


def test_two_kernels_of_one_notebook_keep_their_own():
    ChoiceKeys("k1", "/a.ipynb").write(Choice("big"))
    ChoiceKeys("k2", "/a.ipynb").write(Choice("small"))
    assert ChoiceKeys("k1", "/a.ipynb").read() == Choice("big")


def test_the_oldest_choices_go(tmp_path, monkeypatch):
    monkeypatch.setattr(choices, "FILES_KEPT", 2)
    ChoiceKeys("", "a").write(Choice("big"))
    os.utime(next(tmp_path.glob("choices/*")), (0, 0))
    for name in "bc":
        ChoiceKeys("", name).write(Choice("big"))
    assert [name for name in "abc" if ChoiceKeys("", name).read()] == ["b", "c"]
