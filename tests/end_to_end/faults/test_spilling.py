"""Spilling to disk: under any IPYRAY_HOME, and when the disk is full."""

import pytest

from tests.harness import stop_clusters

pytestmark = pytest.mark.long

START = "%cluster start --cpus 1 --object-store 100MB"
KEEP = "%%remote --keep v{0}\nv{0} = bytes([{0}]) * 30_000_000"


@pytest.fixture
def home(tmp_path):
    odd = tmp_path / "a #1?b=%41 [c]*'$d;é"
    yield odd
    stop_clusters(odd)


def test_a_spilled_value_is_read_back_under_a_home_with_odd_characters(open_notebook, home):
    notebook = open_notebook()
    notebook.run(START)
    for number in range(5):
        notebook.run(KEEP.format(number))
    assert list((home / "clusters/default/spill").glob("*/*"))
    for number in range(5):
        assert notebook.run(f"%remote v{number}[-1]", timeout=30).result == str(number)


def test_a_full_disk_is_told_as_that(open_notebook):
    # Ray takes any disk for full that is fuller than this share.
    notebook = open_notebook(env={"RAY_local_fs_capacity_threshold": "0.000001"})
    notebook.run(START)
    cells = (notebook.attempt(KEEP.format(number)) for number in range(8))
    failed = next(cell for cell in cells if cell.error)
    assert failed.error == "IpyrayError"
    for text in (failed.message, notebook.run("%why").stdout):
        assert "is full, and so is the disk that it spills to" in text
        assert "lost its worker" not in text
