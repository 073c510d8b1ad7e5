"""One laptop and its hosts for these tests. A test mends what it breaks."""

import pytest

from tests.end_to_end.ssh.machines import Machines, why_not


@pytest.fixture(scope="package")
def machines():
    if reason := why_not():
        pytest.skip(reason)
    made = Machines(["box", "worker1", "worker2", "odd"])
    yield made
    made.close()
