"""Where a cell's time goes, by process, and what its bytes cost: `python -m benchmarks.costs`."""

import contextlib
import statistics
import tempfile
import timeit
from pathlib import Path

import numpy as np
import psutil

from benchmarks.cells import ARRAY, WORK
from benchmarks.peers import PEERS
from benchmarks.sweeps import DATA, OUR_MLPS
from ipyray_runtime.registry.processes import processes_of
from ipyray_runtime.shipping.payload import digest_of
from ipyray_runtime.shipping.wire import fresh_memory
from tests.harness import Notebook, stop_clusters

ROLES = ("Kernel", "Gateway", "Workers", "Sweep loop", "Ray's own")
CALLS = 100
# The two legs of a call's way, with none of ipyray's work on them.
PLAIN_RAY = f"""%%actor plain
import ray
nothing = ray.remote(lambda: None)
idler = ray.remote(type("Idler", (), dict(nothing=lambda self: None))).remote()
def tasks():
    for _ in range({CALLS}): ray.get(nothing.remote())
def calls():
    for _ in range({CALLS}): ray.get(idler.nothing.remote())"""
PINGS = f"""client = ipyray.session.current().connection().client
from ipyray_runtime.protocol import actions
for _ in range({CALLS}): client.act(actions.ping())"""


def role_of(process: psutil.Process) -> str:
    if process.name().startswith("ray::"):
        return "Workers"
    return (
        "Sweep loop" if "ipyray_runtime.sweeps.loop.process" in process.cmdline() else "Ray's own"
    )


def cpu_so_far(notebook: Notebook) -> dict[int, tuple[str, float]]:
    """Each process's role and seconds."""
    cluster, found = notebook.cluster(), {}
    known = {notebook.pid: "Kernel", cluster.gateway.pid: "Gateway"}
    for process in (psutil.Process(notebook.pid), *processes_of(cluster.id)):
        with contextlib.suppress(psutil.NoSuchProcess):  # Ray ends workers that are idle
            role = known.get(process.pid) or role_of(process)
            found[process.pid] = role, sum(process.cpu_times()[:2])
    return found


def cpu_by_role_since(notebook: Notebook, began: dict[int, tuple[str, float]]) -> list[float]:
    seconds = dict.fromkeys(ROLES, 0.0)
    for pid, (role, total) in cpu_so_far(notebook).items():
        seconds[role] += total - began.get(pid, (role, 0))[1]
    return list(seconds.values())


def row(notebook: Notebook, title: str, cell: str, rounds: int, before: str, each: int = 1) -> str:
    times, cpu = [], []
    for _ in range(4 + rounds):
        notebook.run(before or "pass")
        began = cpu_so_far(notebook)
        times.append(notebook.run(cell).seconds)
        cpu.append(cpu_by_role_since(notebook, began))
    figures = [statistics.mean(times[4:]), *np.mean(cpu[4:], axis=0)]
    return f"| {title} | {' | '.join(f'{1000 * one / each:.1f}' for one in figures)} |"


def passes() -> dict[str, float]:
    data = np.random.default_rng(0).random(12_500_000)
    source, used = data.data.cast("B"), fresh_memory(data.nbytes)

    def copy(into: memoryview) -> None:
        into[:] = source

    steps = {
        "sum": data.sum,
        "hash": lambda: digest_of(source),
        "copy": lambda: copy(used),
        "copy into new pages": lambda: copy(fresh_memory(data.nbytes)),
    }
    return {
        name: statistics.median(timeit.repeat(step, number=1, repeat=11))
        for name, step in steps.items()
    }


def main() -> None:
    ours = PEERS["ipyray"]
    print(f"| Milliseconds | Elapsed | {' | '.join(f'{role} CPU' for role in ROLES)} |")
    print("|---" * (len(ROLES) + 2) + "|")
    with tempfile.TemporaryDirectory() as folder:
        notebook = Notebook(folder, Path(folder, "notebook"))
        try:
            notebook.run(f"{ARRAY}\n{ours.start}")
            notebook.run(ours.actor)
            print(row(notebook, "A local `y = x + 1`", "y = x + 1", 200, ""))
            for kind in ("small", "unchanged", "reads_new", "returns_new"):
                title, rounds, before = WORK[kind]
                print(row(notebook, title, ours.cells[kind], max(rounds, 20), before))
            calls = f"for _ in range({CALLS}): {ours.actor_call}"
            print(row(notebook, "Actor call", calls, 10, "", CALLS))
            notebook.run(PLAIN_RAY)
            for title, cell in {
                "An empty call to the gateway": PINGS,
                "An empty Ray task, from a worker": "plain.tasks()",
                "An empty Ray actor call, from a worker": "plain.calls()",
            }.items():
                print(row(notebook, title, cell, 10, "", CALLS))
            notebook.run(f"%actor kill plain\n{DATA}")
            print(row(notebook, "A sweep of 24 small MLPs", OUR_MLPS, 6, ""))
        finally:
            notebook.close()
            stop_clusters(folder)
    costs = ", ".join(f"{name} {1000 * seconds:.0f} ms" for name, seconds in passes().items())
    print(f"\nOne pass over 100 MB: {costs}.")


if __name__ == "__main__":
    main()
