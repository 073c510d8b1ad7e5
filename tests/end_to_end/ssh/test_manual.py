"""The pages whose examples need another machine, which they call `gpu-box`."""

import contextlib

import numpy as np
import pytest

from tests import manual
from tests.end_to_end.ssh.machines import Machines, why_not
from tests.installation.tutorial import follow_the_tutorial

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def machines():
    if reason := why_not():
        pytest.skip(reason)
    with contextlib.closing(Machines(["gpu-box"])) as made:
        made["gpu-box"]
        yield made


def test_the_tutorial(machines):
    follow_the_tutorial(machines)


def test_working_where_the_data_is(machines):
    notebook = machines.laptop.open_notebook(load=False)
    (notebook.folder / "data").mkdir()
    np.save(notebook.folder / "data/events.npy", np.arange(6).reshape(3, 2))
    cells = manual.follow(notebook, manual.examples("how-to/large-data.md"))
    assert "((3, 2), [[0, 1], [2, 3]])" in [cell.result for cell in cells]
    assert np.load(notebook.folder / "means.npy").tolist() == [2, 3]
    notebook.run("%cluster stop")


def test_moving_a_notebook(machines):
    notebook = machines.laptop.open_notebook(load=False)
    manual.follow(notebook, manual.examples("how-to/move-a-notebook.md"))
    assert notebook.value("[here, socket.gethostname()]") == ["laptop", "laptop"]
    notebook.run("%cluster stop")
