"""`--map`, its batches, and jobs that are the inputs of others."""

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


TASK = "__import__('ray').get_runtime_context().get_task_id()"


def test_each_item_of_a_batch_has_its_own_inputs_settings_seed_and_output(notebook):
    notebook.run("import json, os, random\nseen, table = [], {'n': 0}")
    cell = notebook.run(
        f"""%%remote rows --map i=range(300)
found = [len(seen), table['n'], 'ITEM' in os.environ, hasattr(json, 'item')]
try: found.append(mine)
except NameError: found.append(False)
seen.append(i); table['n'] += 1; os.environ['ITEM'] = '1'; json.item = mine = i
if i % 100 == 50: print('item', i)
i, found, random.random(), {TASK}"""
    )
    indexes, found, draws, tasks = zip(*notebook.value("rows"), strict=True)
    assert list(indexes) == list(range(300)) and len(set(draws)) == 300
    assert all(it == [0, 0, False, False, False] for it in found)
    assert len(set(tasks)) < 200
    assert sorted(cell.stdout.splitlines()) == ["item 150", "item 250", "item 50"]


def test_a_crash_or_an_error_inside_a_batch_is_that_items_alone(notebook):
    cell = notebook.fails(
        """%%remote parts --map i=range(400)
import os
with open('batch-log', 'a') as log: log.write(f'{i} ')
if i == 200: os._exit(7)
if i == 100: os.wait()
bytes(200_000) if i == 250 else i""",
        "ChildProcessError",
    )
    assert "item 100" in cell.traceback and "2 items failed: 100, 200" in cell.traceback
    odd = notebook.value("[type(it).__name__ for i, it in enumerate(parts) if it != i]")
    assert odd == ["ChildProcessError", "WorkerDied", "bytes"]
    assert sorted(map(int, (notebook.folder / "batch-log").read_text().split())) == [*range(400)]
    why = notebook.run("%why parts")
    assert "item 200" in why.stdout.lower()


def test_an_item_that_waits_does_not_hold_up_the_rest_of_its_batch(notebook):
    notebook.run(
        """%%remote parts --map i=range(400) --timeout 60
import os, time
if i == 201: open('batch-201', 'w').close()
while i == 200 and not os.path.exists('batch-201'): time.sleep(0.01)
i"""
    )
    assert notebook.value("parts") == list(range(400))


def test_two_maps_go_in_step(notebook):
    notebook.run("xs, b = [1, 2, 3], 'mine'")
    notebook.run("%%remote sums --map a=xs --map b=range(10, 40, 10)\na + b")
    assert notebook.value("[sums, b]") == [[11, 22, 33], "mine"]


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("--map a=[1, 2] --map b='xyz'", "`a` has 2 and `b` has 3"),
        ("--map a=[1] --map a=[2]", "given twice for `a`"),
    ],
)
def test_maps_that_cannot_go_in_step_are_refused(notebook, flags, problem):
    assert problem in notebook.attempt(f"%%remote {flags}\na").stderr


def test_results_come_while_the_rest_run_and_the_error_comes_last(notebook):
    notebook.run(
        """%%remote job --bg --map i=range(4)
import os, time
while i == 0 and not os.path.exists('go-on'): time.sleep(0.01)
6 // (i - 2)"""
    )
    notebook.run("values = job.as_completed()\nfirst = [next(values), next(values)]")
    assert notebook.value("[first, job.done()]") == [[-6, 6], False]
    notebook.fails("list(job.as_completed(timeout=0.1))", "RemoteTimeout")
    notebook.run("open('go-on', 'w').close()\nlast = next(values)")
    assert notebook.value("last") == -3
    assert "item 2" in notebook.fails("next(values)", "ZeroDivisionError").traceback


def test_a_job_stands_for_its_result_which_stays_on_the_cluster(notebook):
    notebook.run(COUNT_CHUNKS + "import numpy as np, os, time")
    notebook.run(
        """%%remote made --bg
while not os.path.exists('make'): time.sleep(0.01)
np.ones(1_000_000)"""
    )
    notebook.run("%%remote total --bg\nmade[0] = 5\nfloat(made.sum())")
    assert notebook.value("[made.done(), total.done()]") == [False, False]
    notebook.run("open('make', 'w').close()")
    notebook.run("%%remote\nboth = [total, float(made.sum())]\nmade[:] = 0")
    assert notebook.value("[both, moved]") == [[1_000_004, 1_000_000], []]
    assert notebook.value("float(made.result().sum())") == 1_000_000


def test_jobs_without_variables_inside_lists_and_as_items(notebook):
    notebook.run(
        """step = ipyray.remote(lambda rows: [*rows, len(rows)])
chained = step(step.remote(step.remote([])))
jobs = [step.remote([7]), step.map_remote([[], [9]])]
lengths = ipyray.remote(len).map(jobs)"""
    )
    notebook.run("%%remote\nfirst = jobs[0]\nfirst.append('x')\nrest = jobs[1:]")
    assert notebook.value("[chained, lengths, first, rest, [job.state for job in jobs]]") == [
        [0, 1, 2],
        [2, 2],
        [7, 1, "x"],
        [[[0], [9, 1]]],
        ["done", "done"],
    ]


def test_a_result_of_the_notebooks_class_works_in_an_actor(notebook):
    notebook.run(
        """import math
class Root:
    def of(self, x): return math.sqrt(x)
root = ipyray.remote(Root).remote()"""
    )
    notebook.run("%%remote\nthree = root.of(9)")
    notebook.run("%%actor user\ndef use(tool, x): return tool.of(x)")
    assert notebook.value("[three, user.use(root, 16)]") == [3, 4]


def test_a_result_that_stayed_on_the_cluster_is_the_value_itself(notebook):
    notebook.run("%%remote job --bg --keep big\nbig = list(range(10))\n{'big': big}")
    notebook.run("%%remote\ntotal = sum(job['big'])")
    assert notebook.value("total") == 45


def test_a_failed_job_fails_the_work_that_needs_it(notebook):
    notebook.run("%%remote broken --bg\n1 / 0")
    cell = notebook.fails("%%remote\nbroken + 1", "IpyrayError")
    assert "`broken`" in cell.message and "ZeroDivisionError: division by zero" in cell.message
