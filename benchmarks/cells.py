"""Cells and actor calls beside their peers, timed from the front end of real kernels.

python -m benchmarks.cells [--peers ray,dask,...] [--parts starts,cells]
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.peers import LOCAL, PEERS, Peer
from tests.harness import Notebook, stop_clusters

ARRAY = "import numpy as np\nx = 1\ndata = np.random.default_rng(0).random(12_500_000)"
# Each kind of work: its title, how often it is timed, and what runs untimed before each.
WORK = {
    "small": ("Small cell, there and back", 200, ""),
    "unchanged": ("Reads an unchanged 100 MB array", 11, ""),
    "placed": ("The same, with the array placed by hand", 11, ""),
    "reads_new": ("Reads a new 100 MB array", 7, "data += 1"),
    "returns_new": ("Returns a new 100 MB array", 7, "made = None"),
}
WARM_UP_ROUNDS = 3
START_ROUNDS = 3
SETTLING_SECONDS = 4  # for what a new cluster starts in the background
CALLS = 200
TIME_CALLS = """
import statistics, time
def time_calls():
    times = []
    for _ in range({calls}):
        began = time.perf_counter()
        {call}
        times.append(time.perf_counter() - began)
    return statistics.median(times)
"""


def seconds(notebook: Notebook, code: str) -> float:
    return notebook.run(code, timeout=300).seconds


def time_work(kernels: dict[Peer, Notebook], kind: str) -> dict[str, float]:
    """Medians. The peers take turns, so that a slow moment falls on all of them."""
    _, rounds, before = WORK[kind]
    times: dict[str, list[float]] = {peer.name: [] for peer in kernels if kind in peer.cells}
    for _ in range(WARM_UP_ROUNDS + rounds):
        for peer, notebook in kernels.items():
            if kind in peer.cells:
                if before:
                    notebook.run(before)
                times[peer.name].append(seconds(notebook, peer.cells[kind]))
    return {name: statistics.median(found[WARM_UP_ROUNDS:]) for name, found in times.items()}


def time_actor_calls(kernels: dict[Peer, Notebook]) -> dict[str, float]:
    callers = {peer: notebook for peer, notebook in kernels.items() if peer.actor}
    for peer, notebook in callers.items():
        notebook.run(peer.actor)
        notebook.run(TIME_CALLS.format(calls=CALLS, call=peer.actor_call))
    rounds = [
        {peer.name: notebook.value("time_calls()") for peer, notebook in callers.items()}
        for _ in range(5)
    ]
    return {name: statistics.median(found[name] for found in rounds) for name in rounds[0]}


def time_imports() -> dict[str, float]:
    """Inside a kernel-like process, which has IPython already."""
    program = (
        "import time, ipykernel.ipkernel, IPython\n"
        "shell = IPython.InteractiveShell.instance()\n"
        "began = time.perf_counter(); {}; print(time.perf_counter() - began)"
    )
    statements = {"ipyray": "shell.run_line_magic('load_ext', 'ipyray')", "Ray": "import ray"}
    rounds = [
        {
            name: float(subprocess.check_output([sys.executable, "-c", program.format(statement)]))
            for name, statement in statements.items()
        }
        for _ in range(5)
    ]
    return {name: statistics.median(found[name] for found in rounds) for name in statements}


def first_result(notebook: Notebook, peer: Peer) -> float:
    """Seconds from asking for a cluster to a small cell's result. Imports are not counted."""
    notebook.run(f"{ARRAY}\n{peer.imports}")
    return seconds(notebook, peer.start) + seconds(notebook, peer.cells["small"])


@contextlib.contextmanager
def kernel_for(peer: Peer, home: Path) -> Iterator[Notebook]:
    notebook = Notebook(home, tempfile.mkdtemp(dir=home), load=False)
    try:
        yield notebook
    finally:
        notebook.attempt(peer.stop or "pass")
        notebook.close()


def time_starts(peers: list[Peer], home: Path) -> tuple[dict[str, float], float]:
    """Each peer's start, and ipyray's after a kernel restart. The first round fills caches."""
    starts: dict[str, list[float]] = {peer.name: [] for peer in peers}
    rejoins = []
    for _ in range(1 + START_ROUNDS):
        for peer in peers:
            with kernel_for(peer, home) as notebook:
                starts[peer.name].append(first_result(notebook, peer))
                if peer.name == "ipyray":
                    time.sleep(SETTLING_SECONDS)
                    notebook.restart()
                    rejoins.append(first_result(notebook, peer))
    medians = {name: statistics.median(found[1:]) for name, found in starts.items()}
    return medians, statistics.median(rejoins[1:])


def milliseconds(found: float) -> str:
    return f"{1000 * found:,.{2 if found < 0.003 else 1 if found < 0.1 else 0}f}"


def heading(names: list[str]) -> str:
    titles = f"| Milliseconds | {' | '.join(names)} | Ratio to Ray | Ratio to the fastest |"
    return f"{titles}\n{'|---' * (len(names) + 3)}|"


def row(title: str, times: dict[str, float], names: list[str]) -> str:
    ours = times.get("ipyray")
    others = [found for name, found in times.items() if name not in ("ipyray", LOCAL)]
    to_ray = f"{ours / times['Ray']:.2f}" if ours and "Ray" in times else ""
    to_fastest = f"{ours / min(others):.2f}" if ours and others else ""
    cells = [milliseconds(times[name]) if name in times else "" for name in names]
    return f"| {title} | {' | '.join(cells)} | {to_ray} | {to_fastest} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=",".join(PEERS), help="default: %(default)s")
    parser.add_argument("--parts", default="starts,cells", help="default: %(default)s")
    arguments = parser.parse_args()
    peers = [PEERS[name] for name in dict.fromkeys(["ipyray", *arguments.peers.split(",")])]
    names = [peer.name for peer in peers]
    print(heading(names))
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback(stop_clusters, home)

        if "starts" in arguments.parts:
            print(row("Loading the extension, and `import ray`", time_imports(), names))
            starts, rejoining = time_starts([one for one in peers if one.name != LOCAL], home)
            print(row("Start to first result", starts, names))
            print(
                row(
                    "Rejoining after a kernel restart, against those starts",
                    starts | {"ipyray": rejoining},
                    names,
                )
            )
        if "cells" not in arguments.parts:
            return
        kernels = {peer: stack.enter_context(kernel_for(peer, home)) for peer in peers}
        for peer, notebook in kernels.items():
            first_result(notebook, peer)
            notebook.run(peer.place or "pass")
        time.sleep(SETTLING_SECONDS)
        for kind, (title, _, _) in WORK.items():
            print(row(title, time_work(kernels, kind), names), flush=True)
        print(row("Actor call", time_actor_calls(kernels), names))


if __name__ == "__main__":
    main()
