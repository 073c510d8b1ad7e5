"""Each scenario runs line by line: in the notebook, on a worker, and alternating between them."""

import ast
import itertools
import warnings
from pathlib import Path

import pytest

from tests.runtime.shipping.trip import Notebook

PLACES = {"remote": [True], "remote first": [True, False], "local first": [False, True]}


def scenarios():
    for path in sorted(Path(__file__).with_name("scenarios").glob("*.txt")):
        for block in path.read_text().split("## ")[1:]:
            title, _, source = block.partition("\n")
            lines = itertools.groupby(ast.parse(source).body, lambda statement: statement.lineno)
            cells = ["\n".join(map(ast.unparse, statements)) for _, statements in lines]
            yield pytest.param(cells, id=f"{path.stem}: {title}")


def transcript(cells, places):
    notebook = Notebook()
    shown = []
    for cell, remote in zip(cells, itertools.cycle(places)):
        try:
            with warnings.catch_warnings(action="ignore"):
                value = notebook.remote(cell) if remote else notebook.local(cell)
            shown.append((cell, "" if "manual_seed(0)" in cell else repr(value)))
        except (TypeError, ValueError, NameError, AttributeError) as error:
            shown.append((cell, repr(error)))
        assert not [note for note in notebook.notes if "left behind" in note or "could not" in note]
    return shown


@pytest.mark.parametrize("cells", list(scenarios()))
def test_where_a_line_runs_makes_no_difference(cells):
    expected = transcript(cells, [False])
    for name, places in PLACES.items():
        for found, wanted in zip(transcript(cells, places), expected, strict=True):
            assert found == wanted, name
