"""`--map`."""

import psutil
import pytest

from tests.harness import COUNT_CHUNKS


def test_values_come_in_order_under_one_progress_bar(notebook):
    notebook.run("import time\nx = 'mine'")
    cell = notebook.run("%%remote squares --map x=range(3, 0, -1)\ntime.sleep(x / 10)\nx * x")
    assert notebook.value("[squares, x]") == [[9, 4, 1], "mine"]
    assert ["3/3 items" in shown["text/plain"] for shown in cell.displays] == [True]


def test_nothing_to_map_gives_an_empty_list(notebook):
    notebook.run("%%remote none --map x=[]\nx")
    assert notebook.value("none") == []


def test_a_shared_input_is_sent_once_and_each_item_changes_its_own_copy(notebook):
    notebook.run(COUNT_CHUNKS + "import numpy as np\ndata = np.zeros(1_000_000)")
    notebook.run("%%remote sums --map i=range(8)\ndata[i] = 1\nfloat(data.sum())")
    assert notebook.value("[sums, float(data.sum()), len(moved)]") == [[1] * 8, 0, 1]


def test_a_failed_item_is_named_and_the_finished_ones_can_be_read(notebook):
    cell = notebook.fails("%%remote parts --map n=[2, 1, 0, 4]\n4 // n", "ZeroDivisionError")
    assert "item 2 (0)" in cell.traceback
    assert notebook.value("[repr(part)[:17] for part in parts]") == [
        "2",
        "4",
        "ZeroDivisionError",
        "1",
    ]


def test_an_item_that_kills_its_worker_is_named(notebook):
    cell = notebook.fails(
        "%%remote parts --map n=range(3)\nimport os\nif n == 1: os._exit(9)\nn", "WorkerDied"
    )
    assert "item 1" in cell.message
    assert notebook.value("parts[::2]") == [0, 2]


def test_a_cell_that_fails_on_every_item_is_given_up(notebook):
    cell = notebook.fails("%%remote parts --map n=range(5000)\nmisspelt", "NameError")
    assert "were not run" in cell.traceback
    assert notebook.value("len(parts)") == 5000


def test_an_interrupt_keeps_the_finished_items(notebook):
    cell = notebook.submit(
        "%%remote parts --map n=range(50)\nimport time\ntime.sleep(900 * (n > 1))\nn"
    )
    notebook.wait_until(lambda: any("2/50" in shown["text/plain"] for shown in cell.displays))
    notebook.interrupt()
    assert notebook.finish(cell).error == "KeyboardInterrupt"
    assert notebook.value("[parts[:2], type(parts[49]).__name__]") == [[0, 1], "CancelledError"]


def test_a_background_map_gives_what_finished(notebook):
    notebook.run("%%remote job --bg --map n=(1, 0)\n1 / n")
    notebook.fails("job.result()", "ZeroDivisionError")
    assert notebook.value("job.results()[0]") == 1


def test_named_outputs_become_lists(notebook):
    notebook.run("%%remote --map n=range(3) -o double --keep block\ndouble, block = 2 * n, [n] * 3")
    assert notebook.value("[double, [ref.get() for ref in block]]") == [
        [0, 2, 4],
        [[0] * 3, [1] * 3, [2] * 3],
    ]
    assert notebook.run("%%remote\nsum(map(sum, block))").result == "9"


def test_items_draw_different_numbers_and_a_copied_generator_gets_a_note(notebook):
    notebook.run("import numpy as np\nrng = np.random.default_rng(0)")
    cell = notebook.run("%%remote draws --map _=range(4)\nrng.random()\nnp.random.rand()")
    assert "`rng`" in cell.stdout
    assert notebook.value("len(set(draws))") == 4


@pytest.mark.long
def test_ten_thousand_items_take_bounded_memory(notebook):
    gateway = psutil.Process(notebook.cluster().gateway.pid)
    before = gateway.memory_info().rss
    notebook.run("%%remote doubles --map n=range(10_000)\n2 * n", timeout=280)
    assert notebook.value("doubles == list(range(0, 20_000, 2))")
    assert gateway.memory_info().rss - before < 100e6
