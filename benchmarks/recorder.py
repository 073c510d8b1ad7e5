"""What an idle cluster's gateway costs, recorder and all: `python -m benchmarks.recorder`."""

import os
import tempfile
import time
from pathlib import Path

import psutil

from ipyray_runtime.registry.processes import processes_of
from tests.harness import Notebook, stop_clusters

SECONDS = 30


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        notebook = Notebook(folder, Path(folder, "notebook"))
        try:
            notebook.run("%cluster start --nodes 3 --cpus 1\n%remote 1")
            cluster = notebook.cluster()
            time.sleep(8)
            everything = processes_of(cluster.id)
            groups = {
                "the gateway": [psutil.Process(cluster.gateway.pid)],
                "the workers' watchers": [one for one in everything if "-ISc" in one.cmdline()],
            }
            before = {name: cpu_seconds(group) for name, group in groups.items()}
            time.sleep(SECONDS)
            print(f"3 nodes, {SECONDS} s, load average {os.getloadavg()[0]:.1f}. Of one core:")
            for name, group in groups.items():
                print(f"  {name}: {(cpu_seconds(group) - before[name]) / SECONDS:.1%}")
        finally:
            notebook.close()
            stop_clusters(folder)


if __name__ == "__main__":
    main()
