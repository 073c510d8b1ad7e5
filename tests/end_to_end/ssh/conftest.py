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


@pytest.fixture
def odd(machines):
    """A host to break: the next test gets a new one. The laptop's ssh settings are put back."""
    yield machines["odd"]
    machines.discard("odd")
    machines.laptop.configure_ssh("")
