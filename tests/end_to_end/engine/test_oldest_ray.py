"""The contracts and the main job on the oldest Ray that ipyray takes, or on OTHER_RAY."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ipyray_runtime.explain.history import History
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.files import read_record
from tests.harness import ROOT, command

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def oldest(tmp_path_factory):
    folder = Path(os.environ.get("OTHER_RAY") or Path(sys.prefix, "ray-oldest"))
    assert (folder / "ray").is_dir(), "`make test-all` installs it"
    # Ray 2.55 imports jsonschema, and with it this optional package of Jupyter's, in each process.
    # That takes seconds, so that on a busy machine a node's start times out.
    hiding = tmp_path_factory.mktemp("hiding")
    (hiding / "rfc3987_syntax.py").write_text("raise ImportError")
    return {"PYTHONPATH": f"{folder}{os.pathsep}{hiding}"}


@pytest.mark.parametrize("tests", ["engine/test_contract.py", "faults/test_ray_contracts.py"])
def test_the_contracts_hold(oldest, tests, tmp_path):
    pytest_there = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path}"]
    done = subprocess.run(
        [*pytest_there, f"tests/end_to_end/{tests}"],
        cwd=ROOT,
        env=os.environ | oldest,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-8000:]


def test_a_cell_an_actor_a_sweep_and_why_work(oldest, open_notebook):
    notebook = open_notebook(env=oldest)
    notebook.run("%cluster start --cpus 2")
    assert notebook.run("%%remote\nimport ray\nray.__file__").result.startswith(
        repr(oldest["PYTHONPATH"].partition(os.pathsep)[0])[:-1]
    )
    notebook.run("%%actor tally\nimport os\ntotal = 3\ndef crash(): os._exit(4)")
    assert notebook.value("tally.total") == 3
    notebook.run("%%tune sweep --mode max\ntune.grid_search([1, 2])")
    assert notebook.value("sweep.best.score") == 2
    crash = notebook.fails("%%remote\nimport ctypes\nctypes.string_at(0)", "WorkerDied")
    assert "SIGSEGV" in crash.message
    notebook.fails("tally.crash()", "ActorDied")
    assert "code 4" in notebook.run("%why").stdout
    assert History(read_record(notebook.cluster().record_dir)).all(ev.ProbeFailed) == []


def test_doctor_names_the_evidence_that_it_lacks(oldest, home):
    lacking = "a worker's memory at the moment"
    assert lacking in command(home, "doctor", env=oldest, check=False).stdout
    assert "cannot tell" not in command(home, "doctor", check=False).stdout
