"""Processes that do not run for a while, and a kernel that Jupyter restarts."""

import contextlib
import time

import psutil
import pytest

from ipyray_runtime.protocol import SILENCE_SECONDS
from ipyray_runtime.registry.processes import processes_of
from tests.harness import wait_for

# It says that it has begun, and goes on once it may.
HELD = """
import pathlib, time
with open({folder!r} + "/began", "a") as file: file.write("x")
del file
while not pathlib.Path({folder!r}, "go").exists(): time.sleep(0.05)
"""
SWEEP = "%%tune held --metric x --mode max --concurrency 1\nx = tune.grid_search([1, 2])"


def begin(notebook, first, last):
    cell = notebook.submit(first + HELD.format(folder=str(notebook.folder)) + last)
    notebook.wait_until(lambda: cell.idle or (notebook.folder / "began").exists(), 120)
    assert not cell.idle, cell.traceback or cell.stderr
    return cell


def pause(processes, seconds):
    try:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.suspend()
        time.sleep(seconds)
    finally:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()


@pytest.mark.long
def test_a_waiting_cell_and_sweep_outlast_a_pause_of_everything_and_of_their_kernels(open_notebook):
    first, second = notebooks = open_notebook(), open_notebook()
    first.run("%cluster start --cpus 2")
    cell, sweep = begin(first, "%%remote", "6 * 7"), begin(second, SWEEP, "tune.report(x=x)")
    kernels = [psutil.Process(notebook.pid) for notebook in notebooks]
    pause(kernels + processes_of(first.cluster().id), SILENCE_SECONDS + 2)
    time.sleep(1)
    pause(kernels, 16)  # longer than a client over a network may miss gRPC's pings
    time.sleep(1)
    for notebook in notebooks:
        (notebook.folder / "go").touch()
    assert first.finish(cell).result == "42", cell.traceback
    assert second.finish(sweep).error is None, sweep.traceback
    assert second.value("list(held.trials.state)") == ["done", "done"]
    assert [(notebook.folder / "began").read_text() for notebook in notebooks] == ["x", "xx"]


@pytest.mark.long
def test_an_interrupt_pauses_a_waiting_sweep_and_a_restart_does_not(shared_home, open_notebook):
    notebook = open_notebook(shared_home)
    began = notebook.folder / "began"
    cell = begin(notebook, SWEEP, "tune.report(x=x)")
    notebook.interrupt()
    assert "Paused." in notebook.finish(cell).stdout
    assert notebook.value("held.state") == "paused"
    began.unlink()
    begin(notebook, SWEEP, "tune.report(x=x)")
    notebook.restart()
    (notebook.folder / "go").touch()
    notebook.run("%cluster start\nheld = ipyray.get('held')")
    assert notebook.value("held.state") in ("running", "done")
    wait_for(lambda: notebook.value("held.state") == "done")
    assert began.read_text() == "xx"
