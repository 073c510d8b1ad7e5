"""What ten times the work costs in time and memory: `python -m benchmarks.scaling`. Linux only."""

import re
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.harness import Notebook, stop_clusters


class Work(NamedTuple):
    title: str
    size: int
    prepare: str
    cell: str
    rounds: int = 5


WORK = (
    Work(
        "Megabytes of new input",
        50,
        "data = np.random.default_rng().random({size} * 125_000)",
        "%%remote\ntotal = data.sum()",
    ),
    Work(
        "Megabytes of output",
        50,
        "made = None",
        "%%remote\nmade = np.random.default_rng().random({size} * 125_000)",
    ),
    Work("Printed lines", 100_000, "", "%%remote\nfor line in range({size}): print(line)"),
    Work(
        "Unrelated variables",
        1_000,
        "globals().update({{f'v{{n}}': [n] for n in range({size})}})",
        "%%remote\ny = 1",
        rounds=51,
    ),
    Work("`--map` items", 1_000, "", "%%remote doubles --map n=range({size})\n2 * n", rounds=3),
    Work(
        "Empty trials",
        500,
        "",
        "%%tune empty --mode max --samples {size} --fresh\ntune.uniform(0, 1)",
        rounds=1,
    ),
)


def megabytes(pid: int, field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6


def measure(notebook: Notebook, work: Work, size: int) -> list[float]:
    """The median seconds, and the most that the kernel's and the gateway's peaks rose."""
    pids = notebook.pid, notebook.cluster().gateway.pid
    times, rises = [], []
    for _ in range(work.rounds):
        notebook.run(work.prepare.format(size=size) or "pass")
        for pid in pids:
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
        before = [megabytes(pid, "VmRSS") for pid in pids]
        times.append(notebook.run(work.cell.format(size=size), timeout=600).seconds)
        rises.append([megabytes(pid, "VmHWM") - was for pid, was in zip(pids, before, strict=True)])
    return [statistics.median(times), *map(max, zip(*rises, strict=True))]


def main() -> None:
    print("| Work | Sizes | Seconds | Ratio | Kernel's peak rose, MB | Gateway's, MB |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        notebook = Notebook(folder, Path(folder, "notebook"))
        try:
            notebook.run("import numpy as np\n%cluster start --cpus 2 --object-store 4GB")
            for work in WORK:
                measure(notebook, work._replace(rounds=1), work.size // 10)
                small, large = (measure(notebook, work, work.size * n) for n in (1, 10))
                cells = [
                    work.title,
                    f"{work.size:,} and {10 * work.size:,}",
                    f"{small[0]:.3g} and {large[0]:.3g}",
                    f"{large[0] / small[0]:.1f}",
                    *(f"{max(small[n], 0):.0f} and {max(large[n], 0):.0f}" for n in (1, 2)),
                ]
                print(f"| {' | '.join(cells)} |", flush=True)
        finally:
            notebook.close()
            stop_clusters(folder)


if __name__ == "__main__":
    main()
