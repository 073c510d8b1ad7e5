import os

import pytest

from tests.runtime.sweeps.rig import Rig


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # No test here cuts the power.
    made = []

    def make(source, **options):
        made.append(Rig(tmp_path, source, **options))
        return made[-1]

    yield make
    for one in made:
        one.writer.close()
