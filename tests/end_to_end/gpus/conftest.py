"""One cluster with one GPU. Nothing here needs tests/conftest.py, or any plugin of pytest."""

import subprocess
import sys

import pytest

from tests.end_to_end.gpus.machine import DEVICE, REAL, WITH_GPU, WITHOUT_GPU
from tests.harness import Notebook, command, stop_clusters

collect_ignore = ["test_two_gpus.py", "test_libraries.py"] if REAL else ["test_cuda.py"]


def pytest_configure():
    look = "import torch; torch.zeros(1, device='cuda')"
    if (
        REAL
        and (done := subprocess.run([sys.executable, "-c", look], capture_output=True)).returncode
    ):
        said = done.stderr.decode().strip().rpartition("\n")[2]
        raise pytest.UsageError(f"these tests need an NVIDIA GPU that torch can use: {said}")


@pytest.fixture(scope="package")
def gpu_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("gpu-home")
    try:
        command(home, "start", "--cpus", "2", "--gpus", "1", env=WITH_GPU)
        yield home
    finally:
        stop_clusters(home)


@pytest.fixture(scope="package")
def kernels(gpu_home, tmp_path_factory):
    """Gives the kernel of a name, with no variables. Only `workstation` has a GPU."""
    opened = {}

    def named(name):
        if name not in opened:
            env = WITH_GPU if name == "workstation" else WITHOUT_GPU
            opened[name] = Notebook(gpu_home, tmp_path_factory.mktemp(name), env=env)
            opened[name].run("%cluster start")
        opened[name].run(f"%reset -f\nimport ipyray, os, time\nDEVICE = {DEVICE!r}")
        return opened[name]

    yield named
    for notebook in opened.values():
        notebook.close()


@pytest.fixture
def laptop(kernels):
    notebook = kernels("laptop")
    notebook.run("import torch")
    return notebook


@pytest.fixture
def plain(kernels):
    """A kernel that never imports torch, so that its workers start quickly."""
    return kernels("plain")
