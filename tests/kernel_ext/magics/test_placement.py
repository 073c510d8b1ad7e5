"""Which statements `%autoremote` leaves in the kernel."""

import ast

import pytest
from IPython.core.inputtransformer2 import TransformerManager

import ipyray
from ipyray.magics import placement

NAMESPACE = {
    "ipyray": ipyray,
    "local": ipyray.local,
    "tune": ipyray.tune,
    "fit": ipyray.remote(len),
    "fits": {"first": ipyray.remote(len)},
    "frame": object.__new__(ipyray.Ref),
    "numbers": [1, 2],
}


def tree_of(cell):
    return ast.parse(TransformerManager().transform_cell(cell))


@pytest.mark.parametrize(
    ("cell", "places"),
    [
        ("# nothing", ""),
        ("x = numbers\nprint(x)", "ww"),
        ("frame.head(), tune.uniform(0, 1)", "w"),
        ("print('%pip install x')", "w"),
        ("!nvidia-smi\nfiles = !ls\n!pip list", "www"),
        ("%%bash\necho 1", "w"),
        ("%%time\ntrain()\n!ls", "w"),
        ("%timeit -n 1 f()\n%run train.py", "ww"),
        ("%matplotlib inline\nimport numpy\n%cd data\ntrain()", "kwkw"),
        ("%pip install x\n!pip install y\n!{sys.executable} -m pip -q install z", "kkk"),
        ("%%capture\n!conda install x", "k"),
        ("%%bash\nuv pip install x", "k"),
        ("%%writefile a.py\nx = 1", "k"),
        ("%%sql\nselect 1", "k"),
        ("train?", "k"),
        ("np.*load*?", "k"),
        ("?", "k"),
        ("%debug", "k"),
        ("exit", "k"),
        ("exit = 3\nprint(exit)", "ww"),
        ("if colab:\n    %pip install x\ntrain()", "kw"),
        ("a = 1; get_ipython().set_next_input('x'); b = 2\nc = 3", "kkkw"),
        ("get_ipython().events.register('pre_run_cell', f)", "k"),
        ("a = 1\nwith ipyray.local():\n    b = 2\nc = 3", "wkw"),
        ("with local():\n    fit(numbers)\nwith open('a'):\n    pass", "kw"),
    ],
)
def test_a_statement_runs_in_the_kernel_or_on_a_worker(cell, places):
    tree = tree_of(cell)
    assert not placement.uses_ipyray(tree, NAMESPACE)
    stretches = placement.divide(tree, NAMESPACE)
    assert "".join("wk"[it.in_kernel] * len(it.statements) for it in stretches) == places


@pytest.mark.parametrize(
    "cell",
    [
        "%%remote\n1",
        "%%time\n%%remote\n1",
        "%%time\n%%local\n1",
        "a = 1\nb = %remote a",
        "%time b = %remote a",
        "for n in numbers:\n    %cluster add-node",
        "%autoremote off",
        "import os, ipyray",
        "from ipyray.errors import ClusterLost",
        "ipyray.autoremote(False)",
        "fit(numbers)",
        "%%time\n[it(numbers) for it in fits.values()]",
        "for n in numbers:\n    with ipyray.local():\n        pass",
    ],
)
def test_a_cell_that_uses_ipyray_is_the_kernels(cell):
    assert placement.uses_ipyray(tree_of(cell), NAMESPACE)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("%%time\n%matplotlib inline\ntrain()", True),
        ("if colab:\n    print('installing')\n    %pip install x", False),
        ("def setup():\n    %cd data\n    train()", False),
    ],
)
def test_a_block_that_is_held_with_other_work_is_known(cell, expected):
    assert placement.does_other_work(tree_of(cell).body[0]) is expected
