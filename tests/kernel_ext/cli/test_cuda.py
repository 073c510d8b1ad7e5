import ctypes
from types import SimpleNamespace

import pytest

from ipyray.cli import cuda, doctor


@pytest.mark.parametrize(
    ("driver", "built_for", "level", "words"),
    [
        (12040, "'12.4'", "ok", "supports CUDA 12.4, and torch 2.9 is built for 12.4"),
        (13000, "'12.8'", "ok", "supports CUDA 13.0"),
        (12020, "'12.10'", "note", "compiled at run time"),
        (12080, "'13.0'", "problem", "built for CUDA 12.8 or older"),
        (12080, "None", "problem", "built without CUDA"),
        (None, "'13.0'", "ok", "no NVIDIA driver"),
    ],
)
def test_doctor_compares_the_driver_with_torchs_build(
    monkeypatch, tmp_path, driver, built_for, level, words
):
    def get_version(reference):
        reference._obj.value = driver
        return 0

    def load(name):
        if driver is None:
            raise OSError(name)
        return SimpleNamespace(cuDriverGetVersion=get_version)

    (tmp_path / "version.py").write_text(f"__version__, cuda = '2.9', {built_for}")
    spec = SimpleNamespace(origin=str(tmp_path / "__init__.py"))
    monkeypatch.setattr(cuda.importlib.util, "find_spec", lambda name: spec)
    monkeypatch.setattr(ctypes, "CDLL", load)
    (finding,) = doctor._gpus()
    assert finding.level == level and words in f"{finding.text} {finding.fix}"


def test_the_installed_torchs_build_is_read():
    import torch

    build = cuda.torch_build()
    assert (build.version, build.cuda is None) == (torch.__version__, torch.version.cuda is None)
