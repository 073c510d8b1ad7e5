"""A seeded sample of the docstring examples. Running this folder as a module tries them all."""

import random

import pytest

from tests.end_to_end.differential.comparison import SILENT, TOLD, Shown, classify, compare
from tests.end_to_end.differential.corpus import Example, examples
from tests.harness import Notebook


@pytest.fixture(scope="module")
def control(shared_home, tmp_path_factory):
    notebook = Notebook(shared_home, tmp_path_factory.mktemp("control"))
    yield notebook
    notebook.close()


@pytest.mark.long
def test_a_sample_of_docstrings_shows_the_same_remotely(notebook, control):
    sample = random.Random(0).sample(list(examples()), 70)
    report = compare(sample, notebook, control)
    assert report.repeatable > 300
    assert report.count(SILENT) == 0, str(report)
    assert report.agreement >= 0.99, str(report)


def test_the_comparison_notices_each_kind_of_difference(notebook, control):
    statements = (
        "import os",
        "os.getpid()",
        "'ray' in os.sys.modules",
        "g = __import__('threading').Lock()",
        "g.locked()",
    )
    report = compare([Example("planted", "pass", statements)], notebook, control)
    assert (report.repeatable, report.unrepeatable) == (4, 1)
    assert [difference.kind for difference in report.differences] == [SILENT, TOLD]


def test_a_value_left_behind_excuses_only_what_depends_on_it():
    noted = Shown("", None, None, "", "`file` was left behind")
    failed = Shown("", None, "NameError", "name 'file' is not defined", "")
    one, two = (Shown("", result, None, "", "") for result in "12")
    before = ["file = open('a')", "np.save(file, x)", "y = np.load(file)"]
    kinds = [
        classify([*before, last], one, [noted, failed, failed, two])[0]
        for last in ("y", "np.sum(x)")
    ]
    assert kinds == [TOLD, SILENT]
