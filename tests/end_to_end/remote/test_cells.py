"""`%%remote` and `%remote`: flags, names, interrupts and failures."""

import pytest

from tests.harness import COUNT_CHUNKS, packages_in, wait_for


def started(notebook, code):
    """A cell that prints "running" first, once it has."""
    cell = notebook.submit(code)
    notebook.wait_until(lambda: "running" in cell.stdout or cell.idle)
    assert not cell.idle, cell.traceback
    return cell


def test_a_cell_runs_elsewhere_and_its_name_gets_the_last_expression(notebook):
    notebook.run("import os\nx = 20")
    cell = notebook.run("%%remote answer\npid = os.getpid()\nx * 2 + 2")
    assert (cell.result, cell.stderr) == ("42", "")
    assert notebook.value("[answer, pid != os.getpid()]") == [42, True]


def test_the_kernel_never_imports_ray(shared_home, open_notebook):
    notebook = open_notebook(shared_home)
    notebook.run("%%remote\nx = 1")
    notebook.fails("%%remote\nint('x')", "ValueError")
    assert notebook.value("'ray' in __import__('sys').modules") is False


def test_the_line_form_gives_a_value(notebook):
    notebook.run("x = 3\ny = %remote --cpus 2 {n: f'{n * x}' for n in (1, 2)}\nz = %remote -x + 1")
    assert notebook.value("[y, z]") == [{"1": "3", "2": "6"}, -2]


def test_the_line_form_sees_a_functions_locals(notebook):
    notebook.run("n = 1\ndef f(n):\n    got = %remote [n * k for k in (1, 2)]\n    return got")
    assert notebook.value("[f(5), n]") == [[5, 10], 1]


def test_outputs_can_be_limited_and_inputs_added(notebook):
    notebook.run("hidden = 5")
    notebook.run("%%remote -i hidden -o a\na = eval('hid' + 'den')\nb = 2")
    assert notebook.value("[a, 'b' in globals()]") == [5, False]


def test_a_dry_run_lists_inputs_and_runs_nothing(notebook):
    notebook.run("big, unused = bytes(2_000_000), 1")
    cell = notebook.run("%%remote --dry-run\nran = len(big)")
    assert cell.stdout.split() == ["input", "size", "big", "2", "MB"]
    assert notebook.value("'ran' in globals()") is False


def test_a_bad_flag_is_one_line_and_nothing_runs(notebook):
    cell = notebook.attempt("%%remote --cpu 2\nran = True")
    assert cell.stderr == "UsageError: %%remote: unknown flag --cpu; did you mean --cpus?\n"
    assert notebook.value("'ran' in globals()") is False


def test_a_syntax_error_names_its_line(notebook):
    cell = notebook.fails("%%remote\nx = 1\ny = (", "SyntaxError")
    assert "line 3" in cell.traceback
    assert packages_in(cell.traceback) == []


def test_an_unchanged_array_is_sent_once_and_a_changed_one_again(notebook):
    # A size of its own, or the shared cluster may have these bytes already.
    notebook.run(COUNT_CHUNKS + "import numpy as np\ndata = np.zeros(1_000_003)")
    for _ in range(3):
        notebook.run("%%remote\ntotal = float(data.sum())")
    assert notebook.value("[total, moved]") == [0, ["Gateway/PutChunk"]]
    notebook.run("data[5] = 7")
    notebook.run("%%remote\ntotal = float(data.sum())")
    assert notebook.value("[total, len(moved)]") == [7, 2]


def test_a_worker_lets_go_of_a_cells_inputs_without_a_collection(notebook):
    notebook.run("import numpy as np\ndata = np.zeros(1_000_000)")
    notebook.run("%%remote --map n=range(8)\n__import__('gc').collect()")
    count = "sum(type(one).__name__ == 'Attachments' for one in gc.get_objects())"
    for _ in range(4):
        notebook.run(f"%%remote\nimport gc\ngc.disable()\ndata += 1\nheld = {count}")
        assert notebook.value("held") == 1
    notebook.run("%%remote --map n=range(8)\ngc.enable()")


def test_an_array_of_many_chunks_changed_in_place_goes_there_and_back(notebook):
    notebook.run("import numpy as np\nbig = np.arange(10_000_000)\nview = big[-2:]")
    notebook.run("%%remote\nbig += 1")
    assert notebook.value("view.tolist()") == [9_999_999, 10_000_000]
    assert notebook.value("np.array_equal(big, np.arange(1, 10_000_001))")


@pytest.mark.long
@pytest.mark.xdist_group("heavy")
def test_three_gigabytes_changed_in_place_go_there_and_back(home, open_notebook):
    notebook = open_notebook()
    notebook.run("%cluster start --cpus 1 --object-store 7GB")
    notebook.run("import numpy as np\nbig = np.arange(375_000_000)\nview = big[-2:]")
    notebook.run("%%remote\nbig += 1", timeout=280)
    assert notebook.value("[big.nbytes, int(big[0]), view.tolist(), int(big.sum())]") == [
        3_000_000_000,
        1,
        [374_999_999, 375_000_000],
        375_000_000 * 375_000_001 // 2,
    ]


def test_an_interrupt_stops_the_work_and_brings_back_the_changes(notebook):
    cell = started(
        notebook, "%%remote --cpus 2\nimport time\nbefore = 1\nprint('running')\ntime.sleep(900)"
    )
    notebook.interrupt()
    notebook.finish(cell)
    assert cell.error == "KeyboardInterrupt"
    assert "time.sleep(900)" in cell.traceback
    notebook.run("%%remote --cpus 2 --timeout 60\nfree = True")
    assert notebook.value("[before, free]") == [1, True]


@pytest.mark.parametrize(
    "stubborn",
    [
        pytest.param(
            "while True:\n    try: time.sleep(900)\n    except KeyboardInterrupt: pass",
            marks=pytest.mark.long,
        ),
        "time.sleep(0.2); sum(range(10**13))",
    ],
    ids=["swallowed", "inside a C call"],
)
def test_work_that_ignores_an_interrupt_is_killed(notebook, stubborn):
    code = "%%remote --cpus 2\nimport os, time\nlost = 1\nprint('running', os.getpid())\n"
    cell = started(notebook, code + stubborn)
    notebook.wait_until(lambda: cell.displays)  # the status line: it is well under way
    notebook.interrupt()
    notebook.finish(cell)
    assert cell.error == "KeyboardInterrupt"
    assert "none of its changes came back" in cell.message
    notebook.eventually(f"not __import__('psutil').pid_exists({cell.stdout.split()[1]})")
    notebook.run("%%remote --cpus 2 --timeout 60\nfree = True")
    assert notebook.value("['lost' in globals(), free]") == [False, True]


def test_an_interrupt_cancels_the_ray_tasks_that_the_cell_started(notebook):
    cell = started(
        notebook,
        "%%remote\nimport ray, time\n"
        "@ray.remote(num_cpus=1)\n"
        "def spin():\n    open('spinning', 'w').close()\n    while True: time.sleep(0.01)\n"
        "print('running')\nray.get(spin.remote())",
    )
    wait_for((notebook.folder / "spinning").exists)
    notebook.interrupt()
    assert notebook.finish(cell).error == "KeyboardInterrupt"
    notebook.run("%%remote --cpus 2 --timeout 30\nfree = True")


def test_a_timeout_stops_the_work_and_brings_back_the_changes(notebook):
    notebook.run("import time")
    cell = notebook.fails("%%remote --timeout 1.5 s\nbefore = 1\ntime.sleep(900)", "RemoteTimeout")
    assert "1.5 seconds" in cell.message
    assert notebook.value("[before, issubclass(ipyray.errors.RemoteTimeout, TimeoutError)]") == [
        1,
        True,
    ]


def test_a_wait_says_what_it_is_behind(notebook):
    notebook.run("%%remote hog --bg --cpus 2\nimport time\ntime.sleep(900)")
    notebook.eventually("hog.state == 'running'")
    cell = notebook.submit("%%remote\nx = 1")
    notebook.wait_until(lambda: any("`hog`" in shown["text/plain"] for shown in cell.displays))
    assert "holds 2 CPUs" in cell.displays[0]["text/plain"]
    notebook.interrupt()
    assert "had not begun" in notebook.finish(cell).message
    notebook.run("hog.cancel()")
    assert notebook.value("'x' in globals()") is False


def test_a_killed_worker_runs_the_cell_once_and_the_next_cell_works(notebook):
    notebook.run("kept = [1]")
    cell = notebook.fails(
        "%%remote\nimport os, signal\nwith open('runs.txt', 'a') as f: f.write('x')\n"
        "os.kill(os.getpid(), signal.SIGKILL)",
        "WorkerDied",
    )
    assert "SIGKILL" in cell.message
    assert ".py" not in cell.traceback
    assert notebook.run("%%remote\nkept").result == "[1]"
    assert (notebook.folder / "runs.txt").read_text() == "x"


def test_retries_run_it_again_after_a_death(notebook):
    cell = notebook.run(
        "%%remote --retries 2\nimport os\nwith open('tries.txt', 'a') as f: f.write('x')\n"
        "if os.path.getsize('tries.txt') < 2: os._exit(3)\ntries = os.path.getsize('tries.txt')"
    )
    assert "Running it again (1 of 2)" in cell.stdout
    assert notebook.value("tries") == 2


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--cpus 3", "it needs 3 CPUs, and the largest node has 2"),
        ("--gpus 0.5", "it needs 0.5 GPUs, and the largest node has 0"),
        ("--resources tokn=1", "did you mean `token`?"),
        ("--memory 900 tb", "it needs 900 TB of memory"),
    ],
)
def test_an_impossible_request_is_refused_and_nothing_stays_queued(notebook, flags, said):
    assert said in notebook.fails(f"%%remote {flags}\nx = 1", "Unschedulable").message
    notebook.run("%%remote --cpus 1\ny = 2")
    assert notebook.value("[y, 'x' in globals()]") == [2, False]
    assert "queued" not in notebook.value("ipyray.cluster().jobs().state.tolist()")


def test_isolate_takes_a_new_process(notebook):
    notebook.run("%%remote used --map _=range(4)\n__import__('os').getpid()")
    notebook.run("%%remote own --isolate\n__import__('os').getpid()")
    assert notebook.value("own not in used")


@pytest.mark.long
def test_module_state_stays_with_one_kernel_and_isolate_takes_a_new_process(
    notebook, shared_home, open_notebook
):
    probe = "import json\ngetattr(json, 'marked', False)"
    notebook.run(
        "%%remote --map _=range(4)\nimport json, time\njson.marked = True; time.sleep(0.2)"
    )
    assert notebook.run(f"%%remote --isolate\n{probe}").result == "False"
    assert open_notebook(shared_home).run(f"%%remote\n{probe}").result == "False"


@pytest.mark.long
def test_the_worker_that_waits_for_a_restarted_kernel_has_run_nothing(shared_home, open_notebook):
    notebook = open_notebook(shared_home)
    for _ in range(3):
        found = notebook.run("%%remote\nimport json\nvars(json).setdefault('mark', []).copy()")
        assert found.result == "[]"
        notebook.run("%%remote\njson.mark = ['used']")
        notebook.restart()


def test_ray_code_runs_in_a_cell_and_its_references_work_in_later_ones(shared_home, open_notebook):
    notebook = open_notebook(shared_home)
    notebook.run(
        "%%remote -o refs,tally\nimport ray\n"
        "@ray.remote(num_cpus=0)\n"
        "class Tally:\n    n = 0\n    def add(self): self.n += 1; return self.n\n"
        "tally = Tally.remote()\nrefs = {'first': tally.add.remote(), 'put': ray.put([1, 2])}"
    )
    assert "Ray actor Tally" in notebook.run("tally").result
    cell = notebook.run(
        "%%remote -o none\nimport ray\nnone = None\nray.get([*refs.values(), tally.add.remote()])"
    )
    assert cell.result == "[1, [1, 2], 2]"
    notebook.eventually("'Tally' in set(ipyray.cluster().actors().class_name)")
    assert notebook.value("'ray' in __import__('sys').modules") is False


def test_tab_completes_flags_verbs_and_names(notebook):
    notebook.run("features = 1")
    assert notebook.complete("%%remote --cp") == ["--cpus"]
    assert notebook.complete("%%remote -i a,fea") == ["features"]
    assert notebook.complete("%cluster sta") == ["start", "status"]
    assert notebook.complete("%cluster start --obj") == ["--object-store"]


def test_help_has_an_example_and_the_flags(notebook):
    for magic, flag in [
        ("%%remote", "--each-node"),
        ("%%actor", "--replicas"),
        ("%cluster", "--nodes"),
    ]:
        text = notebook.value(f"get_ipython().object_inspect_text({magic!r})")
        assert "For example" in text
        assert flag in text


@pytest.mark.long
def test_none_of_many_ray_references_is_freed_early(notebook):
    # Ray frees what a yielded value refers to if its owner asks before the yield is known.
    for _ in range(5):
        notebook.run("%%remote -o refs\nimport ray\nrefs = [ray.put(n) for n in range(300)]")
        notebook.run("%%remote\n__import__('gc').collect()")
        total = notebook.run("%%remote\nsum(__import__('ray').get(refs, timeout=20))")
        assert total.result == str(sum(range(300)))
