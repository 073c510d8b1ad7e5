"""A map of many results that are each too small for the object store."""

import pytest

pytestmark = pytest.mark.long

MAP = "%%remote many --map i=range(300) {}\nbytes([i % 256]) * 80_000"
WHOLE = "all(one == bytes([i % 256]) * 80_000 for i, one in enumerate({}))"


def test_they_wait_on_the_cluster_and_have_a_row(notebook):
    notebook.run(MAP.format("--bg"))
    notebook.eventually("many.done()")
    held = notebook.value("sum(one.ByteSize() for one in many._watcher.progress.endings.values())")
    assert held < 10e6
    [size] = notebook.value("ipyray.cluster().objects().query('name == \"many\"')['size'].tolist()")
    assert 300 * 80_000 < size < 300 * 81_000
    assert notebook.value(f"[len(many.result()), {WHOLE.format('many.result()')}]") == [300, True]


def test_a_waiting_cell_gets_them_all(notebook):
    notebook.run(MAP.format(""))
    assert notebook.value(f"[len(many), {WHOLE.format('many')}]") == [300, True]
