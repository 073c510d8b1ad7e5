"""Cells, actors and sweeps under seeded random faults: `python -m benchmarks.soak`.

It fails on a hang, a lost result, a death without the right cause, or a gateway that grows.
"""

import argparse
import collections
import os
import random
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.faults.catalog import BY_NAME
from benchmarks.faults.ours import shown
from ipyray_runtime.explain.history import History
from ipyray_runtime.explain.incidents import incidents
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.files import read_record
from tests.harness import Notebook, stop_clusters

ACTORS_A_MINUTE = 27
CRASHES = [BY_NAME[name] for name in ("SIGKILL", "SIGSEGV", "abort", "os._exit")]
ADD_NODE = "%cluster add-node --cpus 1 --resources target=1"
# How far the last quarter's median may lie above the second quarter's.
GROWTH_ALLOWED = {"memory, MB": 15, "threads": 4, "open files": 10}

CHURN = """\
%%remote
def churn():
    import ray
    @ray.remote(num_cpus=0)
    class Runner:
        def double(self, n):
            return 2 * n
        def crash(self):
            {crash}
    runners = [Runner.remote() for _ in range(4)]
    total = sum(ray.get([runner.double.remote({n}) for runner in runners]))
    ray.kill(runners[0])
    if {crashes}:
        ray.wait([runners[1].crash.remote()])
    return total
answer = churn()"""

ON_DOOMED_NODE = """\
%%remote --retries 1 --resources target=1
import os, pathlib, time
if not os.path.exists("{mark}"):
    pathlib.Path("{mark}").write_text(os.environ["RAY_RAYLET_PID"])
    time.sleep({seconds})
answer = {n} + 1"""

SWEEP = """\
%%tune sweep --metric y --mode max --retries 1
import os
k = tune.grid_search([0, 1, 2, 3, 4, 5])
if k == {victim} and not os.path.exists("{mark}"):
    open("{mark}", "w").close()
    {crash}
tune.report(y=k + {n})"""


class Soak:
    def __init__(self, notebook: Notebook, seed: int) -> None:
        self.notebook, self.random = notebook, random.Random(seed)
        self.counts = collections.Counter()
        self.n = 0
        self._promised = None
        notebook.run(f"%cluster start --cpus 2 --object-store 200MB\n{ADD_NODE}\n{ADD_NODE}")

    def step(self, minutes: float) -> None:
        weights = {
            self.cell: 6,
            self.crashing_cell: 3,
            self.actor: 3,
            self.promise: 3,
            self.sweep: 1,
            self.troubled_node: 1,
        }
        [step] = self.random.choices(list(weights), list(weights.values()))
        for _ in range(4):
            if self.counts["actors"] < ACTORS_A_MINUTE * minutes:
                self.n += 1
                self.churn()
        self.n += 1
        step()

    def expect(self, expression: str, value: object) -> None:
        assert (found := self.notebook.value(expression)) == value, f"{expression} is {found}"
        self.counts["results checked"] += 1

    def expect_cause(self, cell, crash) -> None:
        assert crash.words[0] in shown(cell), f"{crash.name} was told as: {shown(cell)}"
        self.counts["workers crashed"] += 1

    def cell(self) -> None:
        self.notebook.run(f"import numpy as np\nblock = np.full(200_000, {self.n})")
        self.notebook.run("%%remote\nblock += 1\nanswer = int(block[-1])")
        self.expect("[answer, int(block[0])]", [self.n + 1] * 2)

    def crashing_cell(self) -> None:
        crash = self.random.choice(CRASHES)
        self.expect_cause(self.notebook.fails(f"%%remote\n{crash.code}", "WorkerDied"), crash)

    def churn(self) -> None:
        crash, crashes = self.random.choice(CRASHES), self.random.random() < 0.5
        self.notebook.run(CHURN.format(crash=crash.code, crashes=crashes, n=self.n))
        self.expect("answer", 8 * self.n)
        self.counts.update({"actors": 4, "workers crashed": crashes})

    def actor(self) -> None:
        crash = self.random.choice(CRASHES)
        self.notebook.run(
            f"%%actor tally --restarts 1\ntotal = {self.n}\ndef crash():\n    {crash.code}"
        )
        self.notebook.run("tally.total += 1")
        self.expect("tally.total", self.n + 1)
        self.expect_cause(self.notebook.fails("tally.crash()", "ActorDied"), crash)
        self.expect("tally.total", self.n)
        self.notebook.run("%actor kill tally")
        self.counts["actors"] += 2

    def promise(self) -> None:
        """A job's result and a kept value, on the head, to be read after other faults."""
        self.redeem()
        ones = f"import numpy as np\nkept = np.full(100_000, {self.n})"
        self.notebook.run(f"%%remote --node head --keep kept\n{ones}")
        self.notebook.run(f"%%remote job --bg --node head\n3 * {self.n}")
        self._promised = self.n

    def redeem(self) -> None:
        if self._promised:
            self.expect(
                "[job.result(60), int(kept.get()[5])]", [3 * self._promised, self._promised]
            )

    def sweep(self) -> None:
        crash, victim = self.random.choice(CRASHES), self.random.randrange(6)
        self.notebook.run(
            SWEEP.format(victim=victim, mark=f"mark-{self.n}", crash=crash.code, n=self.n)
        )
        done = "sorted(map(int, sweep.trials.query('state == \"done\"').y))"
        self.expect(done, [self.n + k for k in range(6)])
        self.counts.update({"sweeps": 1, "workers crashed": 1})

    def troubled_node(self) -> None:
        trouble = self.random.choice(["killed", "crashed", "frozen", "paused"])
        mark = self.notebook.folder / f"mark-{self.n}"
        seconds = 5 if trouble == "paused" else 900
        cell = self.notebook.submit(ON_DOOMED_NODE.format(mark=mark, seconds=seconds, n=self.n))
        self.notebook.wait_until(lambda: mark.exists() and mark.read_text())
        nodes = self.notebook.cluster().nodes
        raylet = next(one.raylet for one in nodes if one.raylet.pid == int(mark.read_text()))
        signals = {"killed": signal.SIGKILL, "crashed": signal.SIGSEGV}
        raylet.signal(signals.get(trouble, signal.SIGSTOP))
        if trouble == "paused":
            time.sleep(3)
            raylet.signal(signal.SIGCONT)
        self.notebook.finish(cell)
        self.expect("answer", self.n + 1)
        if trouble == "paused":
            assert raylet.is_alive() and "lost" not in shown(cell), shown(cell)
        else:
            word = signals[trouble].name if trouble in signals else trouble
            assert word in shown(cell), f"a raylet that was {trouble} was told as: {shown(cell)}"
            raylet.signal(signal.SIGKILL)
            self.notebook.run(ADD_NODE)
        self.counts[f"raylets {trouble}"] += 1


def measure(gateway: psutil.Process) -> dict[str, float]:
    return {
        "memory, MB": gateway.memory_info().rss / 1e6,
        "threads": gateway.num_threads(),
        "open files": gateway.num_fds(),
        "load average": os.getloadavg()[0],
    }


def run(notebook: Notebook, seed: int, minutes: float) -> list[str]:
    soak, problems, readings = Soak(notebook, seed), [], []
    cluster, began = notebook.cluster(), time.monotonic()
    gateway = psutil.Process(cluster.gateway.pid)
    while (elapsed := (time.monotonic() - began) / 60) < minutes:
        print(f"{elapsed:.1f} min: {soak.counts['actors']} actors", file=sys.stderr, flush=True)
        try:
            soak.step(elapsed)
        except AssertionError as error:  # a hang too: every wait of the harness has a deadline
            problems.append(f"step {soak.n}: {error}")
            print(problems[-1], flush=True)
            notebook.interrupt()
        soak.counts["steps"] += 1
        readings.append((min(3, int(4 * elapsed / minutes)), measure(gateway)))
        time.sleep(1)
    soak.redeem()
    notebook.run("%why")

    history = History(read_record(cluster.record_dir))
    troubles = [one for one in incidents(history).values() if not one.normal]
    problems += [f"unexplained: {one}" for one in troubles if one.cause.kind == "unknown"]
    lost = sum(count for what, count in soak.counts.items() if what.startswith("raylets "))
    if len(history.all(ev.NodeDied)) != lost - soak.counts["raylets paused"]:
        problems.append(f"{len(history.all(ev.NodeDied))} nodes died")
    print(f"Seed {seed}, {minutes:g} minutes, {os.cpu_count()} cores.")
    print(", ".join(f"{count} {what}" for what, count in sorted(soak.counts.items())))
    print("Incidents by cause:", dict(collections.Counter(one.cause.kind for one in troubles)))
    print("The gateway's medians, by quarter:")
    for name in readings[0][1]:
        quarters = [[one[name] for at, one in readings if at == quarter] for quarter in range(4)]
        medians = [statistics.median(values or [0]) for values in quarters]
        print(f"  {name}: {', '.join(f'{median:.0f}' for median in medians)}")
        if medians[3] - medians[1] > GROWTH_ALLOWED.get(name, float("inf")):
            problems.append(f"the gateway's {name} grew")
    return problems


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        notebook = Notebook(folder, Path(folder, "notebook"))
        try:
            problems = run(notebook, arguments.seed, arguments.minutes)
        finally:
            notebook.close()
            stop_clusters(folder)
    print("\n".join(problems) or "No hang, no lost result and no unexplained death.")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
