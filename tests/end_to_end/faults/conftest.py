import textwrap

import pytest

from benchmarks.faults.ours import Bench


@pytest.fixture(scope="module")
def module_bench(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("bench"))
    yield bench
    bench.close()


@pytest.fixture
def bench(module_bench):
    """A kernel and a cluster of several nodes that a test may break."""
    module_bench.ready()
    return module_bench


@pytest.fixture
def open_with_patched_gateway(open_notebook, tmp_path):
    """Opens a kernel whose cluster's gateway, and no other process, first runs some code."""

    def open_one(patch):
        guard = 'import sys\nif "ipyray_runtime.gateway" in sys.orig_argv:\n'
        (tmp_path / "sitecustomize.py").write_text(guard + textwrap.indent(patch, "    "))
        return open_notebook(env={"PYTHONPATH": str(tmp_path)})

    return open_one
