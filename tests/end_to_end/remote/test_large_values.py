"""Workers share a large input, and only what changed in it travels."""

import sys

import pytest

from benchmarks.memory import COUNT_BYTES

ARRAY = """
import os, time
import numpy as np
data = np.random.default_rng().random(5_000_000)
def mapping(array):
    '''The inode of the file under an array, and how many of its bytes are this process's own.'''
    lines = open("/proc/self/smaps").read().splitlines()
    at = next((n for n, it in enumerate(lines) if it.startswith(f"{array.ctypes.data:x}-")), 0)
    own = next(it for it in lines[at:] if it.startswith("Anonymous:"))
    return int(lines[at].split()[4]) if at else 0, 1024 * int(own.split()[1])
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="other systems copy each input")


@pytest.fixture(scope="module")
def counting(module_notebook):
    module_notebook.run(COUNT_BYTES + "session.moved = moved")


@pytest.fixture
def moved(notebook, counting):
    def run(*cells):
        notebook.run("ipyray.session.moved.clear()")
        for cell in cells:
            notebook.run(cell)
        return notebook.value("sum(ipyray.session.moved)")

    return run


@on_linux
def test_a_maps_workers_share_one_copy_and_each_item_writes_to_its_own(notebook, tmp_path):
    notebook.run(ARRAY + f"folder = {str(tmp_path)!r}")
    notebook.run(
        """%%remote found --map n=range(8)
open(f"{folder}/{os.getpid()}", "w").close()
while len(os.listdir(folder)) < 2:
    time.sleep(0.01)
data[600_000 * n] = -1
(data < 0).sum().item(), *mapping(data)"""
    )
    counts, inodes, own = zip(*notebook.value("found"), strict=True)
    assert counts == (1,) * 8 and notebook.value("bool(data.min() >= 0)")
    assert len(set(inodes)) == 1 and inodes[0] and 0 < max(own) < 100_000


@on_linux
@pytest.mark.long
def test_an_actor_keeps_its_input_and_its_writes_after_the_cluster_has_let_go(notebook):
    notebook.run(ARRAY + "first = data[1]")
    notebook.run(
        """%%actor holder --cpus 0
data[0] = -1
def look(): return data[:2].tolist(), mapping(data)[1]"""
    )
    notebook.run("%%remote --map n=range(2)\ndata[:2] = n")
    notebook.run("data = np.zeros_like(data)\n%remote data.sum()")
    values, own = notebook.value("holder.look()")
    assert values == [-1, notebook.value("first")] and own < 100_000


def test_a_few_rows_travel_alone_either_way(notebook, moved):
    notebook.run(ARRAY + "twin = data.copy()")
    assert moved("%remote data.sum()") > 40e6
    for where in ("", "%%remote\n", "%%remote\n", ""):
        notebook.run("twin[70_000:75_000] += 1")
        change = f"{where}data[70_000:75_000] += 1"
        assert moved(change, "%%remote\ntotal = data.sum()") < 400_000
        assert notebook.value("[np.array_equal(data, twin), bool(total == twin.sum())]") == [1, 1]


@pytest.mark.long
def test_a_changed_copy_and_a_jobs_result_travel_as_their_difference(notebook, moved):
    notebook.run(ARRAY + "%remote data.sum()")
    assert moved("%%remote\nlonger = np.append(data, 5)") < 400_000
    assert moved("%%remote job --bg\ndata[9] = 7", "job.pull()") < 400_000
    assert notebook.value("[longer[-1], data[9], np.array_equal(longer[10:-1], data[10:])]") == [
        5,
        7,
        1,
    ]


@pytest.mark.long
def test_a_new_column_or_cell_of_a_frame_travels_alone(notebook, moved):
    notebook.run(ARRAY + "import pandas as pd\nframe = pd.DataFrame(data.reshape(-1, 100))")
    notebook.run("%remote frame.shape")
    for change in (
        "frame['a'] = 1.5",
        "frame = frame.assign(b=frame[0] + 1)",
        "frame.iloc[3, 4] = 9",
    ):
        assert moved(f"%%remote\n{change}", "%%remote\ntotal = frame.sum().sum()") < 1e6, change
        assert notebook.value("bool(total == frame.sum().sum())")
    assert notebook.value("[frame.shape[1], frame.iloc[3, 4]]") == [102, 9]


def test_one_of_many_instances_changes_in_place(notebook):
    notebook.run("class Row:\n    def __init__(self, n): self.n = [n]")
    notebook.run("rows = [Row(n) for n in range(5000)]; last = rows[-1].n")
    notebook.run("%%remote\nrows[-1].n.append(0); first = rows[0]")
    assert notebook.value("[last, first is rows[0]]") == [[4999, 0], True]
