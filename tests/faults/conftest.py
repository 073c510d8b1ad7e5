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
