"""A map's quick items share Ray tasks, and each is as if it had its own."""

import pytest

TASK = "__import__('ray').get_runtime_context().get_task_id()"


def test_each_item_of_a_batch_has_its_own_inputs_settings_seed_and_output(notebook):
    notebook.run("import json, os, random\nseen, table = [], {'n': 0}")
    cell = notebook.run(
        f"""%%remote rows --map i=range(300)
found = [len(seen), table['n'], 'ITEM' in os.environ, hasattr(json, 'item'), 'mine' in dir()]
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
if i == 300: os.wait()
bytes(200_000) if i == 250 else i""",
        "WorkerDied",
    )
    assert "item 200" in cell.message and "2 items failed: 200, 300" in cell.traceback
    odd = notebook.value("[type(it).__name__ for i, it in enumerate(parts) if it != i]")
    assert odd == ["WorkerDied", "bytes", "ChildProcessError"]
    assert sorted(map(int, (notebook.folder / "batch-log").read_text().split())) == [*range(400)]
    why = notebook.run("%why parts")
    assert "item 200" in f"{why.result} {why.displays} {why.stdout}"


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
