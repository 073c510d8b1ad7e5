"""`--keep`, `Ref` and `max_fetch`."""

import pytest

from tests.harness import COUNT_CHUNKS


def kept(notebook):
    """The kept values called `data`. The last traceback may hold an earlier test's others."""
    rows = notebook.own("objects")
    return f'{rows}.query(\'kind == "kept" and name == "data"\').name.tolist()'


def test_a_chain_over_a_kept_value_moves_none_of_its_bytes_through_the_kernel(notebook):
    notebook.run(COUNT_CHUNKS + "import numpy as np")
    notebook.run("%%remote --keep data\ndata = np.zeros(5_000_000)")
    notebook.run("%%remote\ndata += 1")
    notebook.run("%%remote --keep doubled\ndoubled = data * 2")
    notebook.run("%%remote\nboth = {'data': data}\ntotal = float(doubled.sum() + data.sum())")
    assert notebook.value("[total, moved, both['data'] is data]") == [15e6, [], True]
    assert notebook.value("[data.name, data.nbytes >= 4e7, data.get()[-1]]") == ["data", True, 1]


def test_items_change_private_copies(notebook):
    notebook.run("%%remote --keep log\nlog = []")
    notebook.run("%%remote sizes --map n=range(3)\nlog.append(n)\nlen(log)")
    assert notebook.value("[sizes, log.get()]") == [[1, 1, 1], []]


@pytest.mark.parametrize("shown", ["data", "[data]", "{'a': (data, 1)}", "print(data)"])
@pytest.mark.parametrize("ending", ["del data", "data = 0"])
def test_the_last_variable_frees_it_whatever_out_holds(notebook, shown, ending):
    notebook.run("%%remote --keep data\ndata = bytearray(1_000_000)")
    notebook.run(shown)
    assert notebook.value(kept(notebook)) == ["data"]
    notebook.run(ending)
    notebook.eventually(f"not {kept(notebook)}", timeout=10)


def test_a_container_or_a_copy_holds_it(notebook):
    notebook.run("%%remote --keep data\ndata = [1, 2]")
    notebook.run("import copy\nbox = {'inner': [copy.deepcopy(data)]}\nbox")
    notebook.run("del data")
    assert notebook.run("%%remote\nbox['inner'][0]").result.startswith("<Ref `data`")
    assert notebook.value("box['inner'][0].get()") == [1, 2]
    notebook.run("del box")
    notebook.eventually(f"not {kept(notebook)}", timeout=10)


def test_a_value_taken_back_from_out_says_that_it_was_freed(notebook):
    notebook.run("%%remote --keep data\ndata = [1]")
    notebook.run("data")
    notebook.run("del data")
    cell = notebook.fails("Out[max(Out)].get()", "ObjectLost")
    assert "`data` was freed" in cell.message


def test_a_new_object_over_max_fetch_stays_with_a_note(notebook):
    notebook.run("%config Ipyray.max_fetch = '1 MB'")
    try:
        cell = notebook.run("%%remote\nimport numpy as np\nbig, small = np.ones(500_000), 3")
    finally:
        notebook.run("%config Ipyray.max_fetch = '1GiB'")
    assert "`big`" in cell.stdout
    assert notebook.value("[isinstance(big, ipyray.Ref), small, big.get().sum()]") == [True, 3, 5e5]
    assert "big.get()" in notebook.fails("np.mean(big)", "TypeError").message
