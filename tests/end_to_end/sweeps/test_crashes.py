"""Sweeps whose kernel, workers or cluster are killed."""

import os
import random
import resource
import signal

import psutil
import pytest

from ipyray_runtime.registry.processes import processes_of
from ipyray_runtime.sweeps.store import runs
from ipyray_runtime.sweeps.store.journal import JournalReader
from tests.harness import wait_for

EPOCHS = 5
START = "%cluster start --nodes 2 --cpus 1"
# Only as many trials pass as there are files in "gate", so the sweep cannot outrun the test.
CELL = f"""%%tune tough --metric loss --mode min --samples SAMPLES --scheduler asha --seed 3
import os, pathlib, tempfile, time
x = tune.uniform(0, 1)
number = int(tune.get_context().get_trial_id())
saved = tune.get_checkpoint()
first = int(pathlib.Path(saved.path, "epoch").read_text()) + 1 if saved else 0
with open("attempts", "a") as log:
    print(number, first, os.getpid(), file=log)
for epoch in range(first, {EPOCHS}):
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "epoch").write_text(str(epoch))
        checkpoint = tune.Checkpoint.from_directory(folder)
        scores = {{"loss": x + 1 / epoch}} if epoch else {{}}
        tune.report({{"epoch": epoch, **scores}}, checkpoint=checkpoint)
    time.sleep(0.02)
    while number >= len(os.listdir("gate")):
        time.sleep(0.02)
"""


def loop_of(notebook):
    return next(
        process
        for process in processes_of(notebook.cluster().id)
        if "ipyray_runtime.sweeps.loop.process" in process.cmdline()
    )


def attempts_of(notebook):
    lines = (notebook.folder / "attempts").read_text().splitlines()
    return [tuple(map(int, line.split())) for line in lines]


def kill_kernel(notebook):
    notebook.restart(kill=True)
    notebook.run(START)


def kill_worker(notebook):
    alive = {process.pid for process in processes_of(notebook.cluster().id)}
    os.kill(next(pid for _, _, pid in attempts_of(notebook)[::-1] if pid in alive), signal.SIGKILL)


def kill_node(notebook):
    notebook.cluster().nodes[-1].raylet.signal(signal.SIGKILL)


def kill_gateway(notebook):
    old = notebook.cluster().gateway
    old.signal(signal.SIGKILL)
    wait_for(lambda: notebook.cluster().gateway != old)


def kill_loop(notebook):
    loop_of(notebook).kill()


def test_a_killed_kernel_and_worker_lose_and_repeat_nothing(open_notebook, shared_home):
    sweep_through(open_notebook(shared_home), [kill_kernel, kill_worker])


@pytest.mark.long
def test_kills_of_every_part_lose_and_repeat_nothing(open_notebook):
    sweep_through(open_notebook(), [kill_kernel, kill_worker, kill_node, kill_gateway, kill_loop])


def sweep_through(notebook, blows):
    """Runs one sweep to its end, with each of the blows at a random moment."""
    chance, home, samples = random.Random(4), notebook.home, 7 * len(blows) + 5
    source = CELL.replace("SAMPLES", str(samples))
    notebook.run(START)
    gate, attempts = notebook.folder / "gate", notebook.folder / "attempts"
    gate.mkdir(), attempts.touch()

    def ledger():
        found = runs.listed(home, notebook.path, "tough")
        return JournalReader(found[0]).catch_up() if found else None

    def log():
        return attempts_of(notebook)

    def run_cell():
        cell = notebook.submit(source)
        notebook.wait_until(lambda: cell.displays, 120)
        return cell

    chance.shuffle(blows)
    ended_at = []  # for each blow: how long the log was, and the trials that had ended by then
    for turn, blow in enumerate(blows):
        cell = run_cell()
        for number in range(7 * turn, 7 * turn + 7):
            (gate / str(number)).touch()
        moment = 7 * turn + chance.randint(1, 6)
        notebook.wait_until(lambda m=moment: max(log(), default=[0])[0] >= m, 120)
        ended = {t.number: (t.state, t.values) for t in ledger().trials if t.finished}
        ended_at.append((len(log()), ended))
        blow(notebook)
        if blow is not kill_kernel:
            notebook.interrupt()
            notebook.finish(cell)
    # Whatever the moments were, this trial is cut off after a checkpoint.
    cell, last = run_cell(), 7 * len(blows)
    notebook.wait_until(lambda: any(t.checkpoint for t in ledger().trials[last : last + 1]), 120)
    notebook.interrupt()
    notebook.finish(cell)
    for number in range(samples):
        (gate / str(number)).touch()
    notebook.run(source)

    assert len(runs.listed(home, notebook.path)) == 1
    trials = ledger().trials
    assert len(trials) == samples and {trial.state for trial in trials} == {"done", "pruned"}
    for length, ended in ended_at:
        assert not ended.keys() & {number for number, _, _ in log()[length:]}
        assert ended == {n: (trials[n].state, trials[n].values) for n in ended}
    assert [first for number, first, _ in log() if number == last][-1] == 1
    notebook.run(f"""
for number, epochs in tough.history.groupby("trial").epoch:
    assert list(epochs) == list(range(len(epochs))), (number, epochs)
    assert len(epochs) == {EPOCHS} or tough[number].state == "pruned"
study = tough.study
assert [t.state.name for t in study.trials] == list(tough.trials.state.map(
    {{"done": "COMPLETE", "pruned": "PRUNED"}}))
assert all("completed_rung_0" in t.system_attrs for t in study.trials)
assert tough.best.config["x"] == tough.trials.x.min()
""")
    notebook.run(f"%%tune calm --mode min --samples {samples} --seed 3\nx = tune.uniform(0, 1)\nx")
    notebook.run("assert list(calm.trials.x) == list(tough.trials.x)")


CRAMPED = """%%tune cramped --metric loss --mode min --samples 6 --keep x
import os, time
x = tune.uniform(0, 1)
while int(tune.get_context().get_trial_id()) > 1 and not os.path.exists("go"):
    tune.report(loss=x)
    time.sleep(0.02)
x
"""


def fill_the_disk(notebook):
    """Gives the error of a sweep that could not write."""
    notebook.run("%cluster start --cpus 2")
    notebook.run(CRAMPED.replace("--keep", "--bg --keep"))
    notebook.eventually("list(cramped.trials.state[:4]) == ['done'] * 2 + ['running'] * 2")
    # The system's limit on a file's size fails a write midway, as a full disk does.
    limit = notebook.value("cramped.journal.stat().st_size") + 3000
    psutil.Process(loop_of(notebook).pid).rlimit(resource.RLIMIT_FSIZE, (limit, limit))
    return notebook.fails("cramped.wait()", "IpyrayError")


@pytest.mark.long
def test_a_full_disk_pauses_the_sweep_and_frees_the_cluster(open_notebook):
    notebook = open_notebook()
    full = fill_the_disk(notebook)
    assert "`cramped` is paused" in full.message and "File too large" in full.message
    assert notebook.value("[cramped.state, *cramped.trials.state[:4]]") == [
        "paused", "done", "done", "paused", "paused",
    ]  # fmt: skip
    notebook.run("%%remote --cpus 2 --timeout 60\npass")


@pytest.mark.long
def test_a_sweep_resumes_after_a_full_disk_and_a_lost_cluster(open_notebook):
    notebook = open_notebook()
    fill_the_disk(notebook)
    cell = notebook.submit(CRAMPED)
    notebook.wait_until(lambda: any("2 running" in d.get("text/plain", "") for d in cell.displays))
    for process in processes_of(notebook.cluster().id):
        process.kill()
    assert notebook.finish(cell).error == "ClusterLost"
    assert not any("2 running" in shown.get("text/plain", "") for shown in cell.displays)

    notebook.restart()
    notebook.run(
        "loaded = ipyray.load_sweep('cramped')\nassert loaded.best.get('x') == loaded.best.score"
    )
    assert notebook.value("loaded.state") == "paused"
    (notebook.folder / "go").touch()
    notebook.run("%cluster start --cpus 2")
    notebook.run("loaded.resume()\nassert list(loaded.wait().trials.state) == ['done'] * 6")
