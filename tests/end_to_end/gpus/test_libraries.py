"""JAX on the CPU, a stand-in for CuPy, and the example notebook."""

import pytest

from tests.end_to_end.gpus.machine import ON_CPU, ON_GPU, WITHOUT_GPU
from tests.end_to_end.gpus.test_workers import pid_of, wait_for_end
from tests.end_to_end.remote.test_notebooks import result_of, stderr_of
from tests.harness import run_notebook_file

pytestmark = pytest.mark.long

# As much of CuPy as ipyray uses. Like CuPy's, an array cannot be made without a GPU.
CUPY = """
import os, types, numpy
cuda = types.SimpleNamespace(is_available=lambda: os.environ.get("CUDA_VISIBLE_DEVICES") != "")
class ndarray:
    def __init__(self, items):
        assert cuda.is_available()
        self.items = numpy.array(items)
    def get(self, order="C"):
        return self.items.copy(order)
    def __reduce__(self):
        return array, (self.get(),)
array = asarray = ndarray
def get_default_memory_pool():
    return types.SimpleNamespace(free_all_blocks=lambda: None, used_bytes=lambda: 0)
"""


def test_jax_arrays_go_both_ways_and_their_worker_ends(kernels):
    notebook = kernels("jax")
    first = pid_of(notebook, source="import jax.numpy as jnp\nweights = jnp.arange(3.0)")
    wait_for_end(first)
    assert pid_of(notebook, source="weights = weights * 2") != first
    assert notebook.value("[isinstance(weights, jnp.ndarray), weights.tolist()]") == [
        True,
        [0, 2, 4],
    ]


def test_cupy_arrays_need_a_gpu_and_say_so(kernels):
    notebook = kernels("cupy")
    (notebook.folder / "cupy.py").write_text(CUPY)
    cell = notebook.run(ON_GPU + "import cupy\nmade = cupy.array([1, 2])\nsize = 2")
    assert "CuPy arrays arrived as NumPy arrays" in cell.stdout
    assert notebook.value("[type(made).__module__, made.tolist(), size]") == ["numpy", [1, 2], 2]
    notebook.run("%%remote --gpus 1 --keep kept\nkept = cupy.asarray(made)")
    assert notebook.run(ON_GPU + "type(kept).__module__").result == "'cupy'"
    assert "add --gpus 1" in notebook.fails(ON_CPU + "kept.get()", "NotSerializable").message


def test_the_example_falls_back_to_the_cpu_and_says_so(home, tmp_path):
    document = run_notebook_file("06-gpu-training.ipynb", home, tmp_path, env=WITHOUT_GPU)
    outputs = (output for cell in document.cells for output in cell.get("outputs", ()))
    assert "no GPU, so this trains on the CPU" in "".join(it.get("text", "") for it in outputs)
    assert float(result_of(document, "accuracy = ")) > 0.9
    assert (tmp_path / "digits.pt").exists() and stderr_of(document) == ""
