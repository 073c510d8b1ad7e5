"""A kernel and a worker as two plain processes. The kernel's folder is gone when the cell runs."""

import pickle
import subprocess
import sys

import pytest

from ipyray.cells.raised import rebuild
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.process_state import files
from ipyray_runtime.process_state.pieces import restore
from ipyray_runtime.protocol import gateway_pb2 as pb

KERNEL = """
import pickle, sys
import early, unrelated
open("early.py", "w").write("WHEN = 'edited before the extension was loaded'")
from ipyray_runtime import process_state
from ipyray_runtime.process_state.pieces import flatten
process_state.remember_start()
import shop.pricing
payloads = [
    process_state.capture({}, modules={"shop.pricing"}, source=source, random=False,
                          shared_disk=False, files=names)
    for source, names in pickle.load(sys.stdin.buffer)
]
sys.stdout.buffer.write(pickle.dumps([flatten(payload) for payload in payloads]))
"""

WORKER = """
import pickle, sys
from ipyray_runtime import process_state
from ipyray_runtime.tracebacks.describe import describe
from ipyray_runtime.worker import shell
from ipyray_runtime.process_state.pieces import flatten, restore
results = []
for source, payload in pickle.load(sys.stdin.buffer):
    shell.reset_namespace()
    namespace = shell.main_namespace()
    with process_state.enter(restore(payload), namespace, cpus=1, seed=None):
        try:
            results.append(shell.run_cell(source, "<cell>", namespace))
        except Exception as error:
            results.append(flatten(describe(error, namespace).payload))
sys.stdout.buffer.write(pickle.dumps(results))
"""

TREE = {
    "notes/early.py": "WHEN = 'as imported'",
    "notes/unrelated.py": "",
    "notes/shop/pricing.py": "from . import tax\ndef fee(): return 1 + tax.RATE",
    "notes/shop/tax.py": "RATE = 2",
    "notes/late/__init__.py": "from late.deep import VALUE",
    "notes/late/deep.py": "VALUE = 'never imported in the kernel'",
    "notes/data/a.csv": "a",
    "notes/data/more/b.csv": "b",
    "notes/unsent.txt": "",
    "above.txt": "above",
}

CELLS = {
    "input": ("import sys; __import__('shop' + '.pricing').pricing.fee()", []),
    "early": ("import early; early.WHEN", []),
    "late": ("import late; late.VALUE", []),
    "unrelated": ("import importlib.util; importlib.util.find_spec('un' + 'related')", []),
    "files": (
        "[open(name).read() for name in ('data/a.csv', 'data/more/b.csv', '../above.txt')]",
        ["data", "../*.txt"],
    ),
    "not again": ("import os; os.path.exists('data/a.csv')", []),
    "unsent": ("open('unsent.txt')", []),
    "nowhere": ("open('nowhere.txt')", []),
}


def call(program, argument, folder):
    done = subprocess.run(
        [sys.executable, "-c", program],
        input=pickle.dumps(argument),
        cwd=folder,
        env={},
        capture_output=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("machines")
    for name, text in TREE.items():
        path = root / "laptop" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    payloads = call(KERNEL, list(CELLS.values()), root / "laptop" / "notes")
    (root / "laptop").rename(root / "hidden")
    sources = [source for source, _ in CELLS.values()]
    results = call(WORKER, list(zip(sources, payloads, strict=True)), root)
    return dict(zip(CELLS, results, strict=True)), root / "hidden" / "notes"


def test_only_the_needed_modules_travel(run):
    results, _ = run
    assert results["input"] == 3
    assert results["early"] == "as imported"
    assert results["late"] == "never imported in the kernel"
    assert results["unrelated"] is None


def test_files_appear_under_the_same_paths_for_their_own_cell(run):
    results, _ = run
    assert results["files"] == ["a", "b", "above"]
    assert results["not again"] is False


def test_a_file_that_only_the_notebook_has_is_explained(run, monkeypatch):
    results, folder = run
    monkeypatch.chdir(folder)
    unsent, nowhere = (
        rebuild(pb.Raised(), restore(results[name]), {}) for name in ("unsent", "nowhere")
    )
    assert unsent.__notes__ == [
        "unsent.txt exists only on the notebook's machine. Send it with --files unsent.txt."
    ]
    assert type(nowhere) is FileNotFoundError
    assert not hasattr(nowhere, "__notes__")


def test_files_that_cannot_be_sent_are_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(IpyrayError, match=r"--files \*\.csv: there is no such file"):
        files.collect(["*.csv"])
    with pytest.raises(IpyrayError, match="relative to the notebook's directory"):
        files.collect([sys.executable])
    with (tmp_path / "sparse").open("wb") as sparse:
        sparse.truncate(files.MAX_BYTES + 1)
    with pytest.raises(IpyrayError, match="10,000 files and 2 GiB"):
        files.collect(["sparse"])
