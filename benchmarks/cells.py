"""Cells and actor calls beside their peers, timed from the front end of real kernels.

python -m benchmarks.cells [--peers ray,dask,...]
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.peers import PEERS, Peer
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


def time_map(notebook: Notebook) -> list[float]:
    cell = "%%remote doubles --map n=range({})\n2 * n"
    notebook.run(cell.format(200))
    return [seconds(notebook, cell.format(count)) / count for count in (1000, 10_000)]


def milliseconds(found: float) -> str:
    return f"{1000 * found:,.{1 if found < 0.1 else 0}f}"


def row(title: str, times: dict[str, float], names: list[str]) -> str:
    ours = times.get("ipyray")
    others = [found for name, found in times.items() if name != "ipyray"]
    to_ray = f"{ours / times['Ray']:.2f}" if ours and "Ray" in times else ""
    to_fastest = f"{ours / min(others):.2f}" if ours and others else ""
    cells = [milliseconds(times[name]) if name in times else "" for name in names]
    return f"| {title} | {' | '.join(cells)} | {to_ray} | {to_fastest} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=",".join(PEERS), help="default: %(default)s")
    peers = [
        PEERS[name] for name in dict.fromkeys(["ipyray", *parser.parse_args().peers.split(",")])
    ]
    names = [peer.name for peer in peers]
    print(f"| Milliseconds | {' | '.join(names)} | Ratio to Ray | Ratio to the fastest |")
    print("|---" * (len(names) + 3) + "|")
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback(stop_clusters, home)

        def open_kernel(peer: Peer) -> tuple[Notebook, float]:
            notebook = Notebook(home, tempfile.mkdtemp(dir=home), load=peer.name == "ipyray")
            stack.callback(notebook.close)
            stack.callback(notebook.attempt, peer.stop)
            notebook.run(ARRAY)
            began = time.monotonic()
            notebook.run(peer.start, timeout=300)
            notebook.run(peer.cells["small"], timeout=300)
            first_result = time.monotonic() - began
            notebook.run(peer.place)
            time.sleep(4)  # what starts in the background must not fall on the next peer
            return notebook, first_result

        opened = {peer: open_kernel(peer) for peer in peers}
        kernels = {peer: notebook for peer, (notebook, _) in opened.items()}
        starts = {peer.name: found for peer, (_, found) in opened.items()}
        for kind, (title, _, _) in WORK.items():
            print(row(title, time_work(kernels, kind), names), flush=True)
        print(row("Actor call", time_actor_calls(kernels), names))
        print(row("Loading the extension, and `import ray`", time_imports(), names))
        print(row("Start to first result (once)", starts, names))
        print(
            row(
                "Rejoining, against those starts",
                starts | {"ipyray": open_kernel(peers[0])[1]},
                names,
            )
        )
        small, large = time_map(kernels[peers[0]])
        print(
            f"\n`--map`: {1000 * small:.2f} ms an item at 1,000 items and {1000 * large:.2f} ms at "
            f"10,000 (ratio {large / small:.2f})."
        )


if __name__ == "__main__":
    main()
