"""Maps beside hand-written Ray tasks: `python -m benchmarks.maps`.

Both sides are cells of a real kernel with 2 workers. They take turns, and the table gives medians.
"""

import argparse
import contextlib
import statistics
import tempfile
from pathlib import Path

from benchmarks.cells import first_result, heading, kernel_for, row, seconds
from benchmarks.peers import PEERS
from tests.harness import stop_clusters

OURS = "%%remote ys --map i=range({count})\n{item}"
RAY = "task = ray.remote(lambda i: {item})\nys = ray.get([task.remote(i) for i in range({count})])"
# Each map's items, and what one does. The slow ones would share a batch, if it were left whole.
MAPS = {
    "A map of 5,000 trivial items": (5000, "i + 1"),
    "1,000 items, of which 4 in a row sleep 0.5 s": (1000, "400 <= i < 404 and time.sleep(0.5)"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    cells = {PEERS["ipyray"]: OURS, PEERS["ray"]: RAY}
    names = [peer.name for peer in cells]
    print(heading(names))
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback(stop_clusters, home)
        kernels = {peer: stack.enter_context(kernel_for(peer, home)) for peer in cells}
        for peer, notebook in kernels.items():
            first_result(notebook, peer)
            notebook.run("import time")
            notebook.run(cells[peer].format(count=8, item="time.sleep(0.3)"))  # starts both workers
        for title, (count, item) in MAPS.items():
            times: dict[str, list[float]] = {name: [] for name in names}
            for _ in range(rounds):
                for peer, notebook in kernels.items():
                    cell = cells[peer].format(count=count, item=item)
                    times[peer.name].append(seconds(notebook, cell))
            ours, theirs = (notebook.value("ys") for notebook in kernels.values())
            assert ours == theirs
            medians = {name: statistics.median(found) for name, found in times.items()}
            print(row(title, medians, names), flush=True)


if __name__ == "__main__":
    main()
