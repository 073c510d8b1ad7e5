import textwrap

import pytest

from benchmarks.faults.ours import Bench


@pytest.fixture(scope="package")
def shared_bench(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("bench"))
    yield bench
    bench.close()


@pytest.fixture
def bench(shared_bench):
    """A kernel and a cluster of several nodes that a test may break."""
    shared_bench.ready()
    return shared_bench


@pytest.fixture
def open_with_patched_gateway(open_notebook, tmp_path):
    """Opens a kernel whose cluster's gateway, and no other process, first runs some code."""
    patched = tmp_path / "patched"

    def open_one(patch):
        guard = 'import sys\nif "ipyray_runtime.gateway" in sys.orig_argv:\n'
        patch += f"open({str(patched)!r}, 'w').close()\n"
        (tmp_path / "sitecustomize.py").write_text(guard + textwrap.indent(patch, "    "))
        return open_notebook(env={"PYTHONPATH": str(tmp_path)})

    yield open_one
    assert patched.exists(), "the patch failed, and Python goes on after a failed sitecustomize"
