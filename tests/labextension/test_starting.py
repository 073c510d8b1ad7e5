import asyncio
import contextlib
import sys
from types import SimpleNamespace

import pytest

from ipyray_lab import starting
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.registry.choices import Choice, ChoiceKeys


def kernel(*command, **variables):
    return SimpleNamespace(
        format_kernel_cmd=lambda: list(command),
        kernel_spec=SimpleNamespace(env=variables),
        kernel_name="other",
    )


def test_a_cluster_gets_the_kernels_python_and_variables(monkeypatch):
    monkeypatch.setenv("DATA", "/data")
    python = ["conda", "run", "-n", "ml", "python"]
    found = starting.python_of(
        kernel(*python, "-m", "ipykernel_launcher", "-f", "k", A="${DATA}/a")
    )

    assert found == (python, {"A": "/data/a"})


def test_a_kernel_that_is_not_python_is_refused():
    with pytest.raises(IpyrayError, match="run %cluster start in the notebook"):
        starting.python_of(kernel("R", "--slave"))


def test_a_kernel_without_ipyray_says_how_to_install_it():
    bare = kernel(sys.executable, "-I", "-S", "-m", "ipykernel_launcher")
    with pytest.raises(IpyrayError, match="not installed in this notebook's kernel"):
        asyncio.run(starting.start(bare, "default", {}))


def test_a_name_cannot_be_a_flag():
    with pytest.raises(IpyrayError, match="cannot name a cluster"):
        asyncio.run(starting.start(None, "--help", {}))


def test_a_bad_option_gives_its_reason_and_not_the_usage():
    with pytest.raises(IpyrayError, match=r"^ipyray starts at most 64 nodes[^\n]*$"):
        asyncio.run(starting.start(None, "big", {"nodes": 100}))


def test_a_start_that_fails_leaves_the_notebook_on_its_cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYRAY_HOME", str(tmp_path))
    keys = ChoiceKeys("kernel", "/a.ipynb")
    keys.write(Choice("small"))
    with contextlib.suppress(IpyrayError), starting.for_notebook(keys, "big"):
        assert keys.read().is_starting
        raise IpyrayError("it did not start")
    assert keys.read() == Choice("small")
