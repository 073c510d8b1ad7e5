"""A notebook that reaches a served gateway over a slow link."""

import contextlib
import re
import socket
import time

import pytest

from tests.end_to_end.interruptions.slow_link import SlowLink
from tests.harness import Notebook, command, stop_clusters

MB = 10**6
COUNT_CALLS = """
calls = []
def count_calls(client=ipyray.session.current().connection().client, calls=calls):
    def method(shape, name, reply):
        calls.append(name)
        return type(client)._method(client, shape, name, reply)
    client._method = method
count_calls()
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    root = tmp_path_factory.mktemp("slow")
    with socket.create_server(("127.0.0.1", 0)) as free:
        target = free.getsockname()
    with contextlib.ExitStack() as stack:
        stack.callback(stop_clusters, root / "far")
        command(root / "far", *f"serve local --cpus 2 --background --port {target[1]}".split())
        front = socket.create_server(("127.0.0.1", 0))
        link = stack.enter_context(contextlib.closing(SlowLink(front, target)))
        notebook = stack.enter_context(contextlib.closing(Notebook(root / "near", root / "book")))
        (token,) = root.glob("far/served/*/token")
        port = front.getsockname()[1]
        notebook.run(f"%cluster attach ipyray://127.0.0.1:{port} --token-file {token}")
        notebook.run("import random, zlib\n%config Ipyray.status_after = 0\n%remote 1")
        yield notebook, link


@pytest.fixture
def slow(served):
    yield served
    notebook, link = served
    link.bits, link.round_trip, link.is_down = 1e10, 0.0, False
    notebook.interrupt()
    notebook.attempt("pass")


def status_of(cell):
    return "".join(display.get("text/plain", "") for display in cell.displays)


def test_a_small_cell_is_one_call_and_so_one_round_trip(slow):
    notebook, _ = slow
    notebook.run("%%actor tally --cpus 0\ndef add(n): return n + 1")
    notebook.run(COUNT_CALLS + "small = list(range(1000))")
    for code in ("%%remote\nprint(len(small))\ntotal = sum(small)", "tally.add(1)"):
        notebook.run("calls.clear()")
        notebook.run(code)
        assert notebook.value("calls") == ["Gateway/Submit"]
    assert notebook.value("total") == 499_500


def test_many_arrays_share_their_calls(slow):
    notebook, _ = slow
    notebook.run(COUNT_CALLS + "import numpy as np\nrows = [np.full(20_000, n) for n in range(50)]")
    notebook.run("%%remote\ntwice = [2 * row + 101 for row in rows]")
    assert notebook.value("[int(row[-1]) for row in twice]") == list(range(101, 201, 2))
    notebook.run("%%remote\nsmall = [np.full(5000, n) for n in range(300)]")
    assert notebook.value("[int(row[-1]) for row in small]") == list(range(300))
    assert notebook.value("[calls.count(f'Gateway/{it}Chunk') for it in ('Put', 'Get')]") == [1, 2]


@pytest.mark.long
def test_an_upload_gives_its_rate_and_goes_on_after_a_cut_and_an_interrupt(slow):
    notebook, link = slow
    size, code = 40 * MB, "%%remote\nzlib.crc32(big) if len(big) else 0"
    notebook.run(f"big = random.randbytes({size})")
    link.bits, before = 40e6, link.sent
    cell = notebook.submit(code)
    figures = r"uploading `big`: [\d.]+ .B of 40 MB, [\d.]+ .B/s, \d+:\d\d left"
    notebook.wait_until(lambda: re.search(figures, status_of(cell)))
    link.is_down = True
    time.sleep(0.5)
    link.is_down = False
    notebook.wait_until(lambda: link.sent - before > 37 * MB)
    link.bits = 8e6
    notebook.interrupt()
    assert notebook.finish(cell).error == "KeyboardInterrupt"
    link.bits = 1e10
    assert notebook.run(code).result == str(notebook.value("zlib.crc32(big)"))
    # Each break may cost what was on the wire, which is about a second's worth.
    assert link.sent - before < size + 14 * MB


@pytest.mark.long
def test_the_slowest_link_carries_large_and_small_values_and_a_burst_of_figures(slow):
    """Each of the three takes it longer than the gateway may be silent."""
    notebook, link = slow
    notebook.run("import numpy as np\nsmall = [np.random.rand(5000) for _ in range(36)]")
    link.bits, link.round_trip = 1e6, 0.3
    cell = notebook.run(
        """%%remote
for n in range(24):
    display({"image/png": random.randbytes(30_000).hex()}, raw=True)
total, large = sum(small).sum(), random.randbytes(1_450_000)"""
    )
    assert sum("image/png" in display for display in cell.displays) == 24
    assert notebook.value("[bool(total == sum(small).sum()), len(large)]") == [True, 1_450_000]
