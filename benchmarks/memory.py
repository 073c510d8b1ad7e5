"""Memory, bytes moved and many small objects, beside hand-written Ray. Linux only.

python -m benchmarks.memory [--parts memory,bytes,rewrite,objects]
"""

import argparse
import contextlib
import statistics
import tempfile
from pathlib import Path

import psutil

from benchmarks.cells import kernel_for
from benchmarks.peers import PEERS
from tests.harness import Notebook, stop_clusters

WORKERS = 4
OURS = f"%load_ext ipyray\nimport ipyray\n%cluster start --cpus {WORKERS} --object-store 4GB"
RAYS = f"import ray\nray.init('local', num_cpus={WORKERS}, object_store_memory=4e9)"
ARRAY = "import numpy as np\ndata = np.random.default_rng(0).random({megabytes} * 125_000)"

# All wait for each other, so that they are four processes, and measure at the same time.
READ = f"""
import os, pathlib, psutil, tempfile, time
def meet(folder):
    pathlib.Path(folder).mkdir(exist_ok=True)
    pathlib.Path(folder, str(os.getpid())).touch()
    while len(os.listdir(folder)) < {WORKERS}:
        time.sleep(0.05)
def read(data, folder):
    data.sum()
    meet(folder + "/read")
    private = psutil.Process().memory_full_info().uss
    meet(folder + "/measured")
    return private / 1e6
folder = tempfile.mkdtemp(dir=".")
folder = os.path.abspath(folder)
"""

# Adds up, in `moved`, the bytes of the kernel's calls, with those that pass through shared memory.
COUNT_BYTES = """
from ipyray import session
moved = []
def count_bytes(client=session.current().connection().client, moved=moved):
    def call(method, request, *args):
        answer = type(client).call(client, method, request, *args)
        moved.append(request.ByteSize() + answer.ByteSize())
        if method.endswith("Chunk") and request.HasField("window"):
            moved.append(16384 * len(getattr(request, "blocks", ())) or request.size)
        return answer
    def submit(job):
        moved.append(job.ByteSize())
        return Counted(client, job.id, 0, job)
    class Counted(type(client.watch(""))):
        def __next__(self):
            batch = super().__next__()
            moved.append(batch.ByteSize())
            return batch
    client.call, client.submit = call, submit
count_bytes()
"""
ROWS = "data = np.random.default_rng().random((125_000, 500))"
FRAME = "import pandas as pd\ndata = pd.DataFrame(np.random.default_rng().random((125_000, 500)))"
MODEL = """
import torch
data = torch.nn.Sequential(*(torch.nn.Linear(2500, width) for width in [2500] * 20 + [100]))
data[:-1].requires_grad_(False)
"""
TRAIN = """
data(torch.randn(4, 2500)).square().sum().backward()
with torch.no_grad():
    for weights in data[-1].parameters():
        weights -= 0.01 * weights.grad
data.zero_grad()
"""
# Each changes 1 MB of 500.
CHANGES = {
    "250 rows of an array": (ROWS, "data[60_000:60_250] += 1"),
    "250 rows, far apart": (ROWS, "data[::500] += 1"),
    "A new column of a frame": (FRAME, "data[data.shape[1]] = np.random.random(125_000)"),
    "One trained layer of a model": (MODEL, TRAIN),
}

INSTANCES = """
import gc, pickle, time
class Point:
    def __init__(self, n):
        self.n, self.x, self.name = n, n / 2, f"p{n}"
points = [Point(n) for n in range(500_000)]
def round_trip():
    began = time.process_time()
    pickle.loads(pickle.dumps(points, 5))
    return time.process_time() - began
"""


def row(title: str, ours: float, peer: float, digits: int = 0) -> None:
    print(f"| {title} | {ours:,.{digits}f} | {peer:,.{digits}f} | {ours / peer:.3g} |", flush=True)


def private_memory(ours: Notebook, rays: Notebook) -> None:
    for notebook in (ours, rays):
        notebook.run(ARRAY.format(megabytes=500) + READ)
    ours.run(f"%%remote found --map n=range({WORKERS})\nread(data, folder)")
    rays.run(
        "placed = ray.put(data)\n"
        f"found = ray.get([ray.remote(read).remote(placed, folder) for _ in range({WORKERS})])\n"
        "del placed"
    )
    title = f"Private MB of each of {WORKERS} workers that read 500 MB, at most"
    row(
        title,
        ours.value("max(found)"),
        rays.value("max(found)"),
    )


def bytes_moved(ours: Notebook) -> None:
    """Ray's `put`, or a task's result, is the whole value each time."""
    ours.run("import numpy as np" + COUNT_BYTES)

    def megabytes(*cells: str) -> float:
        ours.run("moved.clear()")
        for cell in cells:
            ours.run(cell, timeout=300)
        return ours.value("sum(moved)") / 1e6

    read = "%%remote\ntype(data).__name__"
    for title, (make, change) in CHANGES.items():
        ours.run(f"data = None\n{make}")
        whole = megabytes(read)
        row(
            f"MB moved: {title.lower()}, changed in the notebook", megabytes(change, read), whole, 1
        )
        row("The same, changed remotely", megabytes(f"%%remote\n{change}"), whole, 1)
        row("The next cell that reads it", megabytes(read), whole, 1)


def rewriting(ours: Notebook, rays: Notebook) -> None:
    for notebook in (ours, rays):
        notebook.run(ARRAY.format(megabytes=100))
    rays.run("plus_one = ray.remote(lambda data: data + 1)")
    cells = {ours: "%%remote\ndata += 1", rays: "data = ray.get(plus_one.remote(data))"}
    titles = {0: "Milliseconds to rewrite 100 MB", 2: "The same, after two cells that only read it"}
    for reads, title in titles.items():
        times: dict[Notebook, list[float]] = {ours: [], rays: []}
        for _ in range(12):
            for _ in range(reads):
                ours.run("%%remote\ndata.sum()")
            for notebook, cell in cells.items():
                times[notebook].append(1000 * notebook.run(cell).seconds)
        row(title, *(statistics.median(found[3:]) for found in times.values()))


def small_objects(ours: Notebook, rays: Notebook) -> None:
    def cpu_seconds(notebook: Notebook, cell: str) -> float:
        """Of the kernel and all of its cluster."""
        roots = [notebook.pid, *([ours.cluster().supervisor.pid] if notebook is ours else [])]
        family = {
            it for pid in roots for it in (psutil.Process(pid), *psutil.Process(pid).children(True))
        }
        before = sum(sum(it.cpu_times()[:2]) for it in family)
        notebook.run(cell, timeout=300)
        notebook.run("time.sleep(0.5)")  # a worker frees its inputs after it has answered
        return sum(sum(it.cpu_times()[:2]) for it in family) - before

    for notebook in (ours, rays):
        notebook.run(INSTANCES)
    rays.run("count = ray.remote(lambda points: len(points))")
    rounds = [
        (
            cpu_seconds(ours, "%%remote\nlen(points)"),
            cpu_seconds(rays, "ray.get(count.remote(points))"),
            ours.value("round_trip()"),
        )
        for _ in range(4)
    ]
    found, ray, round_trip = map(statistics.median, zip(*rounds[1:], strict=True))
    row("CPU seconds to read 500,000 small instances", found, ray, 2)
    row("The same, against a pickle round trip", found, round_trip, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default="memory,bytes,rewrite,objects")
    parts = parser.parse_args().parts.split(",")
    print("| Work | ipyray | Ray | Ratio |\n|---|---|---|---|")
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback(stop_clusters, home)
        ours, rays = (stack.enter_context(kernel_for(PEERS[it], home)) for it in ("ipyray", "ray"))
        ours.run(OURS)
        if parts != ["bytes"]:
            rays.run(RAYS)
        if "memory" in parts:
            private_memory(ours, rays)
        if "rewrite" in parts:
            rewriting(ours, rays)
        if "objects" in parts:
            small_objects(ours, rays)
        if "bytes" in parts:
            bytes_moved(ours)


if __name__ == "__main__":
    main()
