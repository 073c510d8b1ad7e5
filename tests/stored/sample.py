"""Stores what this version writes: `python -m tests.stored.sample NAME`.

Run it when a stored format gets a new version. A sample that was released is never changed.
"""

import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.harness import ROOT, Notebook, stop_clusters

NOTEBOOK = "sample.ipynb"
# Ends a sample's name, since a run's inputs open only on the Python that stored them.
PYTHON = "-python{}.{}".format(*sys.version_info)
SETUP = "goal = 0.3"
SWEEP = """%%tune fit --metric loss --mode min --samples {} --seed 7 --scheduler asha --keep model \
--concurrency 1
import pathlib, tempfile
x = tune.uniform(0, 1)
kind = tune.choice(["a", "b"])
print("trying", kind)
if int(tune.get_context().get_trial_id()) == 2:
    raise ValueError("a bad config")
model = {{"x": x}}
for epoch in range(1, 6):
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "epoch").write_text(str(epoch))
        saved = tune.Checkpoint.from_directory(folder)
        tune.report(dict(loss=abs(x - goal) + 1 / epoch, epoch=epoch), checkpoint=saved)"""
# From format 2 on: two objectives, inherited trials, Optuna's trial and a retry.
PAIR = """%%tune pair --metric loss,epoch --mode min,max --from fit --samples 3 --unique --seed 1 \
--concurrency 1
import os
trial = tune.trial()
x = trial.suggest_float("x", 0, 1, step=0.25)
trial.set_user_attr("twice", 2 * x)
assert trial.number % 3 or os.path.exists("mended")
(1 + x, 9 + x)"""


def work(notebook):
    notebook.run(f"%cluster start --nodes 2 --cpus 1\n{SETUP}")
    notebook.run(SWEEP.format(8))
    notebook.run(PAIR)
    notebook.run("open('mended', 'w').close()\nassert pair.retry()\npair.wait()")
    notebook.run("%%actor fragile\nimport os\ndef crash(): os.abort()")
    notebook.fails("fragile.crash()", "ActorDied")
    notebook.run("%cluster kill-node worker-1")
    notebook.eventually("ipyray.why('worker-1').cause != 'none'")
    notebook.run("%cluster stop")


def without_this_machine(sample, scratch):
    for file in (*sample.rglob("*.jsonl"), *sample.rglob("journal.log"), *sample.rglob("job")):
        data = file.read_bytes()
        for place in map(os.fsencode, (sys.prefix, sys.base_prefix, ROOT, scratch)):
            data = data.replace(place, b"/".ljust(len(place), b"x"))  # a pickle holds its length
        file.write_bytes(data)


def main(name):
    sample = Path(__file__).parent / f"{name}{PYTHON}"
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        home = scratch / "home"
        home.mkdir()
        stack.callback(stop_clusters, home)
        work(stack.enter_context(contextlib.closing(Notebook(home, scratch, path=NOTEBOOK))))
        shutil.copytree(home / "sweeps", sample / "sweeps")
        # The processes' logs describe the machine, and nothing reads them.
        shutil.copytree(
            home / "records", sample / "records", ignore=shutil.ignore_patterns("*.log")
        )
    without_this_machine(sample, scratch)


if __name__ == "__main__":
    main(*sys.argv[1:])
