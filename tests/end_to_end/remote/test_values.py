"""Values on their trip through a real kernel and cluster."""

import pytest

WRAPPER = """
import sys
sys.setrecursionlimit(1_000_000)
class Wrapper:
    def __init__(self, inner): self.inner = inner
    def __getattr__(self, name): return getattr(self.inner, name)
"""


def test_a_returned_object_is_an_instance_of_its_own_class(notebook):
    for _ in range(2):
        notebook.run("import enum\nclass Grade(enum.Enum): PASS = 1; FAIL = 2\nclass Exam: pass")
        notebook.run("%%remote\nexam, grade = Exam(), Grade.PASS")
        notebook.run("assert type(exam) is Exam and grade is Grade.PASS")


def test_loading_a_result_leaves_its_class_alone(notebook):
    notebook.run("rate = 2\nclass Meter:\n    def cost(self, n): return n * rate")
    notebook.run("%%remote\nm = Meter()")
    notebook.run("rate = 5")
    assert notebook.value("[Meter().cost(1), m.cost(1)]") == [5, 5]


@pytest.mark.parametrize(("cell", "third"), [("grid += 2\ngrid[0] = -1", 2), ("grid[0] = -1", 0)])
def test_arrays_are_writable_on_both_sides(notebook, cell, third):
    notebook.run("import numpy as np\ngrid = np.zeros(500_000); head = grid[:3]")
    notebook.run(f"%%remote\n{cell}\nnew = grid * 2")
    notebook.run("grid[1] = new[1] = 8")
    assert notebook.value("head.tolist()") == [-1, 8, third]


def test_a_returned_table_is_whole(notebook):
    notebook.run(
        "%%remote\nimport pandas as pd\n"
        'parts = pd.DataFrame({"code": [f"{i:06d}" for i in range(9000)]}).astype("category")'
    )
    found = notebook.value("[len(parts), parts.code[7], str(parts.code.dtype)]")
    assert found == [9000, "000007", "category"]


def test_a_helper_that_drags_in_a_lock_is_refused(notebook):
    notebook.run(
        'import threading\ncache = {"guard": threading.Lock(), "hits": 0}\n'
        'lookup = lambda key: cache["hits"] + key'
    )
    cell = notebook.fails("%%remote\nanswer = lookup(1)", "NotSerializable")
    assert 'lookup -> cache["guard"]' in cell.message and "inside the remote cell" in cell.message
    assert notebook.value("'answer' in globals()") is False
    notebook.run(
        '%%remote -o answer\ncache = {"guard": threading.Lock(), "hits": 4}\nanswer = lookup(1)'
    )
    assert notebook.value("answer") == 5


def test_shipped_functions_share_the_cells_globals(notebook):
    notebook.run("offset = 1\nshift = lambda v: v + offset")
    notebook.run("%%remote\noffset = 100\nfirst = shift(0)\nagain = lambda: offset")
    notebook.run("offset = 7")
    assert notebook.value("[first, again()]") == [100, 7]


@pytest.mark.long
def test_an_optimizer_sees_the_gradients_of_a_remote_backward(notebook):
    notebook.run(
        "import torch\nmodel = torch.nn.Linear(1, 1, bias=False); model.weight.data.fill_(1)\n"
        "optimizer = torch.optim.SGD(model.parameters(), lr=0.25)"
    )
    cell = notebook.run("%%remote\nloss = model(torch.tensor([2.0])).sum(); loss.backward()")
    notebook.run("optimizer.step()")
    assert (notebook.value("[model.weight.item(), loss.item()]"), cell.stdout) == ([0.5, 2], "")


def test_an_open_file_is_left_behind_and_the_rest_returns(notebook):
    cell = notebook.run("%%remote\nlog = open('log.txt', 'w'); count = 3")
    assert "`log` was left behind" in cell.stdout and cell.stdout.count("\n") == 1
    assert notebook.value("[count, 'log' in globals()]") == [3, False]


def test_a_processs_own_objects_are_not_copied(notebook):
    notebook.run(
        "import decimal\nfrom random import random, seed\nfrom sys import stdout\n"
        "context = decimal.getcontext(); seed(1); expected = [random(), random()]; seed(1)"
    )
    cell = notebook.run(
        "%%remote\nfirst = random(); context.prec = 3; print(decimal.Decimal(1) / 3, file=stdout)"
    )
    assert cell.stdout == "0.333\n"
    assert notebook.value("[[first, random()] == expected, context.prec]") == [True, 3]


def test_runaway_unpickling_is_named_in_both_directions(notebook):
    notebook.run(WRAPPER + "proxy = Wrapper([])")
    try:
        refused = notebook.fails("%%remote\nproxy.append(1)", "NotSerializable")
        returned = notebook.run("%%remote\nmade = Wrapper([])")
    finally:
        notebook.run("sys.setrecursionlimit(3000)")
    for name, text in [("`proxy`", refused.message), ("`made`", returned.stdout)]:
        assert name in text and "Wrapper.__getattr__" in text and "raise AttributeError" in text
