"""Work runs once, and every wait ends, whatever happens to the clients' connections."""

import collections
import contextlib
import os
import socket
from pathlib import Path

import pytest

from ipyray_runtime import registry
from tests.end_to_end.interruptions.proxy import Proxy
from tests.harness import command, wait_for

SEED = int(os.environ.get("IPYRAY_TEST_SEED", "1"))
ROUNDS = 4


@pytest.fixture
def disturbed(home, open_notebook):
    """A notebook behind one proxy, and the sweeps' loops behind another."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        target = free.getsockname()
    words = f"serve local --cpus 2 --name far --background --port {target[1]}"
    command(home, *words.split())
    usual = Path(registry.read(home / "clusters/far").scratch, "gateway")
    moved = usual.rename(usual.with_name("behind"))
    front = socket.create_server(("127.0.0.1", 0))
    address = f"ipyray://127.0.0.1:{front.getsockname()[1]}"
    inside = socket.create_server(str(usual), family=socket.AF_UNIX)
    with (
        contextlib.closing(Proxy(front, target, SEED, rate=0)) as kernels,
        contextlib.closing(Proxy(inside, str(moved), SEED, rate=0.1)) as loops,
    ):
        notebook = open_notebook()
        notebook.run(f"%cluster attach {address} --token-file {home}/served/far/token")
        kernels.rate = 0.15
        yield notebook, kernels, loops


@pytest.mark.long
def test_each_piece_of_work_runs_once_and_every_wait_ends(disturbed):
    notebook, *proxies = disturbed
    log = notebook.folder / "effects.txt"
    log.touch()
    notebook.run(
        f"""import time
def note(*words):
    with open({str(log)!r}, "a") as file:
        file.write(" ".join(map(str, words)) + "\\n")"""
    )
    notebook.run(
        """%%actor tally --cpus 0
note("actor")
class Tally:
    def add(self, n):
        note("call", n)
        return n"""
    )
    expected = ["actor"]
    for n in range(ROUNDS):
        notebook.run(f"n, large = {n}, bytes([{n}]) * 300_000")
        cell = notebook.run(
            """%%remote
note("cell", n)
for line in range(5):
    print(line, flush=True)
    time.sleep(0.05)
larger = large * 2"""
        )
        assert cell.stdout.split() == list("01234")
        assert notebook.value("larger == large * 2")
        mapped = "ipyray.remote(lambda item: note('item', n, item) or item).map(range(4))"
        assert notebook.value(mapped) == [0, 1, 2, 3]
        assert notebook.value("tally.add(n)") == n
        notebook.run("%actor restart tally")
        notebook.run(
            """%%remote --bg job
try:
    note("job", n)
    time.sleep(600)
finally:
    time.sleep(0.6)
    note("finally", n)"""
        )
        wait_for(lambda n=n: f"job {n}" in log.read_text())
        notebook.run("job.cancel()")
        expected += [f"{kind} {n}" for kind in ("cell", "call", "job", "finally")]
        expected += ["actor", *(f"item {n} {item}" for item in range(4))]
    notebook.run(
        """%%tune search --metric score --mode max --samples 6
x = tune.uniform(0, 1)
note("trial", x)
for step in range(3):
    tune.report(score=x)"""
    )
    for _ in range(ROUNDS):
        notebook.run("search.add(1)")
    notebook.run("search.wait()")
    assert notebook.value("list(search.trials.state)") == ["done"] * (6 + ROUNDS)
    expected += [f"trial {x}" for x in notebook.value("list(search.trials.x)")]
    assert collections.Counter(log.read_text().splitlines()) == collections.Counter(expected)
    assert all(proxy.done.keys() - {"delay"} for proxy in proxies)
