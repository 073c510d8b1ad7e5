"""What crosses a slow link, counted on the link itself."""

import pytest

from tests.end_to_end.interruptions.test_slow_links import served, slow  # noqa: F401

pytestmark = pytest.mark.long


def test_what_compresses_is_compressed_and_then_only_its_changes_are_sent(slow):  # noqa: F811
    notebook, link = slow
    notebook.run("import numpy as np\nlabels = np.random.default_rng().integers(0, 9, 2_000_000)")
    link.bits, before = 20e6, link.sent
    notebook.run("%%remote\ntotal, doubled = labels.sum(), 2 * labels")
    assert link.sent - before < 16e6 / 5
    assert notebook.value("[bool(total == labels.sum()), np.array_equal(doubled, 2 * labels)]") == [
        1,
        1,
    ]
    before = link.sent
    notebook.run("labels[5] += 1")
    notebook.run("%%remote\nmore = int(labels.sum() - total)")
    assert notebook.value("more") == 1 and link.sent - before < 50_000
