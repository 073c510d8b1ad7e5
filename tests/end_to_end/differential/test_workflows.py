"""Short workflows with real libraries show the same locally and remotely, on any worker.

Each file in workflows/ is a notebook whose cells end in a value to compare. A last cell marked
`undo` puts the kernel's libraries back, so that a pass cannot profit from the one before.
"""

import itertools
import re
from pathlib import Path

import pytest

from tests.harness import ROOT

WORKFLOWS = sorted((Path(__file__).parent / "workflows").glob("*.ipy"))
REMOTE_CELLS = {"every cell": (0, 1), "odd cells": (1,), "even cells": (0,)}
# The only notes that a workflow may give, each for a part that holds a process's resource.
PARTS = {
    "hugging_face": r"\.tb_writer` was left behind",
    "stable_baselines": r"logger` was left behind",
}
_NOTE = re.compile(r"left behind|cannot|could not|does not reach|outlived|Add others with")
_PAGE = (ROOT / "docs/libraries.md").read_text().split("\n## Recipes\n")[1].split("\n## ")[0]
RECIPES = {
    section.partition("\n")[0]: re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    for section in _PAGE.split("\n### ")[1:]
}
_numbers = itertools.count()


@pytest.fixture
def notebook(open_notebook, shared_home):
    """A new kernel, since one library's patches would have each later worker import it."""
    opened = open_notebook(shared_home)
    opened.run("%cluster start")
    return opened


def run_pass(notebook, workflow, remote=(), pool=0):
    """What each cell showed, and the notes."""
    text, _, undo = workflow.read_text().partition("# %% undo\n")
    folder = notebook.folder / f"pass-{next(_numbers)}"
    folder.mkdir()
    notebook.run(f"%reset -f\nimport ipyray\n__import__('os').chdir({str(folder)!r})")
    shown, notes = [], []
    for number, code in enumerate(text.split("# %%\n")[1:]):
        magic = f"%%remote --env POOL={pool}\n" if number % 2 in remote else ""
        cell = notebook.attempt(magic + code, timeout=300)
        shown.append(cell.traceback[-3000:] if cell.error else cell.result)
        assert remote or not cell.error, cell.traceback
        notes += filter(_NOTE.search, cell.stdout.splitlines())
    notebook.run(undo or "pass")
    return shown, notes


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("workflow", WORKFLOWS, ids=[path.stem for path in WORKFLOWS])
def test_a_workflow_shows_the_same_remotely(notebook, workflow):
    local, _ = run_pass(notebook, workflow)
    assert sum(result is not None for result in local) >= 2
    faults = []
    for mode, remote in REMOTE_CELLS.items():
        pool = next(_numbers)  # each value of --env has workers of its own
        for worker in ("new", "used"):
            shown, notes = run_pass(notebook, workflow, remote, pool)
            found = [
                f"cell {number} showed {ours}\nand not {theirs}"
                for number, (ours, theirs) in enumerate(zip(shown, local, strict=True))
                if ours != theirs
            ][:1]
            found += (it for it in notes if not re.search(PARTS.get(workflow.stem, "$^"), it))
            faults += (f"With {mode} remote, on a {worker} worker: {fault}" for fault in found)
    assert not faults, "\n".join(faults)


@pytest.mark.long
@pytest.mark.parametrize("library", RECIPES)
def test_a_recipe_of_the_manual_runs(notebook, library):
    for code in RECIPES[library]:
        notebook.run(code.replace("%%tune search", "%%tune search --concurrency 1"), timeout=300)
        for kept in re.findall(r"--keep (\w+)", code):
            assert notebook.value(f"search.best.get({kept!r}) is not None")
    assert notebook.value("list(search.trials.state)") == ["done", "done"]
