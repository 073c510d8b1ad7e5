"""`--bg`, and its Job."""

import pytest

GATE = "import os, time\nwhile not os.path.exists({0!r}): time.sleep(0.02)\n"


def test_a_job_returns_at_once_and_its_variables_come_when_pulled(notebook):
    notebook.run("log = [0]\nalias = log")
    first = notebook.run(
        f"%%remote job --bg\n{GATE.format('go')}log.append(1)\nmade = 41\nmade + 1"
    )
    assert notebook.value("job.done()") is False
    notebook.fails("job.result(timeout=0.1)", "RemoteTimeout")
    (notebook.folder / "go").touch()
    assert notebook.run("await job").result == "42"
    assert notebook.value("['made' in globals(), log]") == [False, [0]]
    notebook.run("job.pull()")
    assert notebook.value("[made, alias, job.state]") == [41, [0, 1], "done"]
    notebook.wait_until(lambda: "done" in first.displays[-1]["text/plain"])
    assert first.stderr == ""


def test_a_failed_job_raises_its_error_and_still_gives_its_variables(notebook):
    notebook.run("%%remote job --noblock\nearly = 1\nprint('so far')\n{}['absent']")
    assert "{}['absent']" in notebook.fails("job.result()", "KeyError").traceback
    notebook.fails("job.pull()", "KeyError")
    assert notebook.value("[early, job.state, job.output]") == [1, "failed", "so far\n"]


def test_cancelling_a_job_frees_its_cpus(notebook):
    notebook.run("%%remote job --bg --cpus 2\nimport time\ntime.sleep(900)")
    notebook.eventually("job.state == 'running'")
    assert notebook.value("[job.cancel(), job.state, job.cancel()]") == [True, "cancelled", False]
    notebook.fails("job.result()", "CancelledError")
    notebook.run("%%remote --cpus 2 --timeout 60\nfree = True")


def test_interrupting_a_wait_leaves_the_job_running(notebook):
    notebook.run(f"%%remote job --bg\n{GATE.format('late')}7")
    cell = notebook.submit("job.result()")
    notebook.wait_until(lambda: cell.displays)
    notebook.interrupt()
    assert notebook.finish(cell).error == "KeyboardInterrupt"
    (notebook.folder / "late").touch()
    assert notebook.run("job.result()").result == "7"


def test_an_impossible_job_is_refused_by_its_own_cell(notebook):
    notebook.fails("%%remote job --bg --cpus 3\nx = 1", "Unschedulable")
    assert notebook.value("'job' in globals()") is False


def test_jobs_draw_different_numbers_and_leave_the_notebooks_generator_alone(notebook):
    notebook.run("import random\nrandom.seed(1)\nstate = random.getstate()")
    for name in ("a", "b"):
        notebook.run(f"%%remote {name} --bg\nrandom.random()")
    assert notebook.value("[a.result() != b.result(), random.getstate() == state]") == [True, True]


@pytest.mark.parametrize("rounds", [2, pytest.param(20, marks=pytest.mark.long)])
def test_the_notebooks_history_does_not_pin_results(notebook, rounds):
    results = f"{notebook.own('objects')}.query('kind == \"result\"').name.tolist()"
    used, spilled = (
        f"int(ipyray.cluster().nodes().{of}.sum())" for of in ("store_used", "spilled")
    )
    used_before, spilled_before = notebook.value(f"[{used}, {spilled}]")
    for _ in range(rounds):
        notebook.run("%%remote job --bg\nimport numpy as np\nblock = np.ones(10_000_000)")
        notebook.run("job.pull(); job")
        assert notebook.value(results) == ["job"]
        notebook.run("del job, block")
        notebook.eventually(f"not {results}")
    notebook.eventually(f"{used} < {used_before} + 40e6")
    assert notebook.value(spilled) <= spilled_before
