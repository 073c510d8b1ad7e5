"""Sweeps that share an actor, a cluster or a name; the example notebook; a gateway elsewhere."""

import pytest

from ipyray_runtime.client.gateway import Client
from ipyray_runtime.sweeps.store import mirror
from ipyray_runtime.sweeps.store.journal import JournalReader
from tests.harness import run_notebook_file


@pytest.mark.long
def test_150_trials_share_an_actor_that_holds_a_custom_resource(notebook):
    """After Ray's issue 4870."""
    notebook.run("""%%actor tally --resources token=1
class Tally:
    calls = 0
    def add(self):
        self.calls += 1
        return self.calls
""")
    with Client(notebook.cluster()) as client:

        def free():
            amounts = client.rows("cluster")[0]["free"]
            return amounts.get("CPU", 0), amounts.get("token", 0)

        notebook.wait_until(lambda: free() == (2, 0))
        notebook.run("%%tune direct --mode max --samples 150\ntally.add()")
        notebook.run("space = {'shared': tally, 'x': tune.uniform(0, 1)}")
        notebook.run("%%tune inside --mode max --samples 150 --space space\nconfig['shared'].add()")
        assert notebook.value("sorted([*direct.trials.score, *inside.trials.score])") == list(
            range(1, 301)
        )
        assert notebook.value("inside.best.config['shared'].calls") == 300
        notebook.wait_until(lambda: free() == (2, 0))


@pytest.mark.long
def test_concurrent_sweeps_keep_their_own_code_and_files(
    notebook, open_notebook, shared_home, tmp_path
):
    """After Ray Tune's race on one temporary file."""
    other = open_notebook(home=shared_home)
    other.run("%cluster start")
    define = """
import numpy as np, os, pathlib, tempfile, time
shared = np.full(50_000, {mark})
def train():
    while not os.path.exists({gate!r}):
        time.sleep(0.02)
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "state").write_text("{mark}")
        saved = tune.Checkpoint.from_directory(folder)
        tune.report({{"score": shared[-1] + {mark}}}, checkpoint=saved)
    return {mark}
"""
    sweeps = [(notebook, "same", 1), (notebook, "second", 2), (other, "same", 3)]
    for kernel, name, mark in sweeps:
        kernel.run(define.format(mark=mark, gate=str(tmp_path / "gate")))
        kernel.run(f"%%tune {name} --mode max --samples 8 --keep kept --bg\nkept = train()")
    (tmp_path / "gate").touch()
    for kernel, name, mark in sweeps:
        kernel.run(f"""
assert list({name}.wait().trials.score) == [{2 * mark}] * 8
best = ipyray.load_sweep("{name}").best
assert best.get("kept") == int(pathlib.Path(best.checkpoint.path, "state").read_text()) == {mark}
""")


@pytest.mark.long
def test_the_notebook_tunes_both_models_and_exports_its_tables(shared_home, tmp_path):
    import nbconvert

    document = run_notebook_file("03-sweeps.ipynb", shared_home, tmp_path)
    outputs = [output for cell in document.cells for output in cell.get("outputs", [])]
    assert not [output for output in outputs if output.get("name") == "stderr"]
    results = {
        cell.source.splitlines()[-1]: cell.outputs[-1].data["text/plain"]
        for cell in document.cells
        if cell.source.endswith("_accuracy")
    }
    assert len(results) == 2
    for shown in results.values():
        assert float(shown.rpartition(",")[2].strip(" \n)").removeprefix("np.float64(")) > 0.93
    tables = [
        "".join(output.get("data", {}).get("text/plain", "") for output in cell.outputs)
        for cell in document.cells
        if cell.source.startswith("%%tune")
    ]
    assert all("pruned" in table and "running" not in table for table in tables)
    page, _ = nbconvert.HTMLExporter().from_notebook_node(document)
    assert "Best accuracy" in page and "Best loss" in page


def test_a_copy_follows_a_gateway_with_another_home(notebook, tmp_path):
    notebook.run("""%%tune far --mode max --samples 4 --keep model --concurrency 1
model = bytes(5_000_000)
print("far away")
int(tune.get_context().get_trial_id())
""")
    run_id = notebook.value("far.journal.parent.name")
    with Client(notebook.cluster()) as client:
        copy, _ = mirror.pull(client, tmp_path, run_id)
        before = {path.name for path in copy.files.iterdir()}
        with copy.journal.open("ab") as journal:
            journal.write(b'{"worker_id":"ipyray","op_code":4,"never sealed')
        notebook.run("far.add(2)\nfar.wait()")
        copy, live = mirror.pull(client, tmp_path, run_id)
    original = notebook.home / copy.folder.relative_to(tmp_path)
    assert not live and copy.journal.read_bytes() == (original / "journal.log").read_bytes()
    contents = [
        {p.name: p.read_bytes() for p in (f / "files").iterdir()} for f in (copy.folder, original)
    ]
    assert contents[0] == contents[1] and before - contents[0].keys()
    assert JournalReader(copy).catch_up().best().number == 5
