"""Stores what this version writes: `python -m tests.stored.sample NAME`.

Run it when a stored format gets a new version. A sample that was released is never changed.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

from tests.harness import ROOT, Notebook, stop_clusters

NOTEBOOK = "sample.ipynb"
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


def work(notebook):
    notebook.run(f"%cluster start --nodes 2 --cpus 1\n{SETUP}")
    notebook.run(SWEEP.format(8))
    notebook.run("%%actor fragile\nimport os\ndef crash(): os.abort()")
    notebook.fails("fragile.crash()", "ActorDied")
    notebook.run("%cluster kill-node worker-1")
    notebook.eventually("ipyray.why('worker-1').cause != 'none'")
    notebook.run("%cluster stop")


def without_this_machine(sample, scratch):
    for file in (*sample.rglob("*.jsonl"), *sample.rglob("journal.log")):
        text = file.read_text()
        for place in (sys.prefix, sys.base_prefix, ROOT, scratch):
            text = text.replace(str(place), "/somewhere")
        file.write_text(text)


def main(name):
    sample = Path(__file__).parent / name
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        home = scratch / "home"
        home.mkdir()
        stack.callback(stop_clusters, home)
        work(stack.enter_context(contextlib.closing(Notebook(home, scratch, path=NOTEBOOK))))
        # A run's inputs and the processes' logs describe the machine, and neither is needed.
        shutil.copytree(home / "sweeps", sample / "sweeps", ignore=shutil.ignore_patterns("inputs"))
        shutil.copytree(
            home / "records", sample / "records", ignore=shutil.ignore_patterns("*.log")
        )
    without_this_machine(sample, scratch)


if __name__ == "__main__":
    main(*sys.argv[1:])
