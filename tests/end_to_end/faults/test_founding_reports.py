"""The reports that ipyray was founded on. Ray 4870 and Tune's race are in ../sweeps too."""

import signal
import time

import pytest

from benchmarks.faults.ours import ON_TARGET, shown
from tests.harness import run_notebook_file, wait_for

pytestmark = pytest.mark.long

WRAPPER = """
class Wrapper:
    def __init__(self, inner):
        self.inner = inner
    def __getattr__(self, name):
        return getattr(self.inner, name)
"""

RUNNERS = """%%tune ppo --metric steps --mode max --retries 0 --fresh
import pathlib, ray, time
@ray.remote(num_cpus=0, resources={"target": 1})
class Runner:
    def sample(self):
        time.sleep(0.1)
        return 1
runners, steps = [Runner.remote() for _ in range(2)], tune.choice([0])
while True:
    steps += sum(ray.get([runner.sample.remote() for runner in runners]))
    tune.report(steps=steps)
    pathlib.Path("stepping").touch()
"""


def test_36375_a_forwarding_wrapper_is_refused_by_name_and_handles_are_safe(bench):
    notebook = bench.notebook
    notebook.run("%%actor counter\ndef add(n):\n    return n + 1")
    notebook.run(f"{WRAPPER}\nimport sys\nsys.setrecursionlimit(10**6)\nwrapped = Wrapper(counter)")
    refused = notebook.fails("%%remote\nwrapped.add(1)", "NotSerializable")
    assert all(word in refused.message for word in ("wrapped", "Wrapper", "__getattr__"))
    assert "Wrapper" in notebook.run("%why").stdout
    returned = shown(notebook.attempt("%%remote\nreturned = Wrapper([1])"))
    assert all(word in returned for word in ("returned", "Wrapper", "__getattr__"))
    notebook.run(
        "import copy, pickle\nsys.setrecursionlimit(3000)\n"
        "nested = pickle.loads(pickle.dumps(copy.deepcopy({'in': [counter]})))"
    )
    assert notebook.run("%%remote\nnested['in'][0].add(1)").result == "2"
    notebook.run("%actor kill counter")  # It may be on the node that the next test loses.


def test_11239_a_trial_leads_to_its_runner_its_node_and_the_raylets_last_words(bench):
    notebook, node = bench.notebook, bench.node
    notebook.run(f"%%remote {ON_TARGET} --keep replay\nreplay = bytes(5_000_000)")
    notebook.run(f"%%actor simulator {ON_TARGET}\nposition = 0")
    notebook.eventually("ipyray.cluster().nodes().memory_used.notna().all()")
    cell = notebook.submit(RUNNERS)
    notebook.wait_until((notebook.folder / "stepping").exists)
    bench.raylet().signal(signal.SIGSEGV)
    bench.node = ""
    notebook.finish(cell)

    assert notebook.value("list(ppo.trials.state)") == ["failed"]
    error = notebook.value("str(ppo[0].error)")
    assert f"its node {node} was lost: its raylet crashed with SIGSEGV" in error
    notebook.eventually("all(one in str(ipyray.why('ppo')) for one in ('replay', 'simulator'))")
    why = notebook.run("%why ppo").stdout
    chain = (
        "`Runner`",
        "trial 0 of `ppo`",
        '.err: "*** SIGSEGV received',
        "memory ",
        "open files ",
    )
    assert all(link in why for link in (*chain, "`simulator`")), why
    assert "SIGSEGV" in notebook.fails("simulator.position", "ActorDied").message
    assert "SIGSEGV" in notebook.fails("replay.get()", "ObjectLost").message
    assert "SIGSEGV" in notebook.fails("%%remote\nlen(replay)", "ObjectLost").message

    def casualties():
        faults = (row["casualties"] for row in bench.rows("incidents") if not row["normal"])
        names = [sorted(one["name"] for one in lost) for lost in faults]
        [lost] = [lost for lost in names if {node, "Runner", "simulator"} & set(lost)]
        return lost

    wait_for(lambda: len(casualties()) >= 5)  # The table follows the record.
    assert casualties() == ["Runner", "Runner", "replay", "simulator", node]
    [dead] = [row for row in bench.rows("nodes") if row["name"] == node]
    assert (dead["state"], dead["cause"]) == ("dead", "its raylet crashed with SIGSEGV")


def test_21419_pauses_are_bridged_while_handles_are_collected_and_kill_no_node(bench):
    notebook, cluster = bench.notebook, bench.notebook.cluster()
    alive = [row["id"] for row in bench.rows("nodes") if row["state"] != "dead"]
    notebook.run("%%remote --keep held\nheld = bytes(200_000)")
    # The handle's finalizer runs inside the send of the next cell.
    cell = notebook.submit(
        "import gc, time\n"
        "class Collects:\n"
        "    def __reduce__(self):\n"
        "        gc.collect()\n"
        "        return int, ()\n"
        "cycle = [held]; cycle.append(cycle); collects = Collects()\n"
        "del held, cycle\n"
        "print('sending', flush=True)\n"
        f"%remote {ON_TARGET} time.sleep(4) or collects + 7"
    )
    notebook.wait_until(lambda: "sending" in cell.stdout)
    paused = [cluster.gcs, cluster.gateway, bench.raylet()]
    for process in paused:
        process.signal(signal.SIGSTOP)
    time.sleep(3)
    for process in paused:
        process.signal(signal.SIGCONT)
    assert notebook.finish(cell).result == "7", shown(cell)
    assert notebook.value("len(get_ipython().run_cell_magic('remote', '--each-node', '0'))") == len(
        alive
    )
    assert [row["id"] for row in bench.rows("nodes") if row["state"] != "dead"] == alive


def test_the_notebook_causes_all_five_and_explains_each(shared_bench, home, tmp_path):
    shared_bench.rest()
    document = run_notebook_file("05-failures.ipynb", home, tmp_path)

    def output(start):
        cell = [cell for cell in document.cells if cell.source.lstrip().startswith(start)]
        parts = (
            one.get("text")
            or one.get("data", {}).get("text/plain")
            or f"{one.get('ename')}: {one.get('evalue')}"
            for one in cell[0].outputs
        )
        return "\n".join(parts)

    assert "NotSerializable" in output("%%remote\nwrapped")
    assert output("sums.wait()").endswith("({'done': 6}, {'done': 5, 'failed': 1})")
    assert "killed by SIGKILL" in output("%why means")
    assert output("ledger.entries") == "150"
    assert "`ledger`" in output("%%remote --resources ledger=1")
    for start in ("%why ppo", "simulator.position", "%why replay", "%why simulator"):
        assert "its raylet crashed with SIGSEGV" in output(start)
    assert "bridged" in output("import os, signal, threading")
    assert "ClusterLost" in output("import time") and "frozen" in output("import time")
