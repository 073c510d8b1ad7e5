"""One contract for each private API of Ray's that the probes use; run by test_ray_contracts.py.

The cluster is stock Ray with its agents, and the probes treat its nodes as other machines.
"""

import asyncio
import inspect
import os
import signal
import sysconfig
import time
from pathlib import Path

import psutil
import pytest
import ray

from benchmarks.faults.stock_cluster import start_cluster
from ipyray_runtime.engine import private_machine
from ipyray_runtime.engine.private_agent import AgentMachine
from ipyray_runtime.engine.private_locations import nodes_holding
from ipyray_runtime.engine.private_probes import Gcs, ray_token
from ipyray_runtime.explain.causes.node import node_cause
from ipyray_runtime.explain.causes.worker import worker_cause
from ipyray_runtime.gateway.monitor.cluster_watch import ClusterWatch
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.gateway.monitor.worker_exits import WorkerExits
from ipyray_runtime.gateway.monitor.worker_index import WorkerIndex
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.facts import ActorFacts, NoAnswer, RayletDied, WorkerGone
from ipyray_runtime.record.logs import fatal_signal, quoted_raylet_log
from ipyray_runtime.record.worker_notes import worker_runtime_env

MEGABYTE = 2**20


@ray.remote(num_cpus=1, runtime_env=worker_runtime_env())
class Subject:
    def run(self, code):
        exec(code, vars(self))

    def who(self):
        return ray.get_runtime_context().get_worker_id(), os.getpid()

    def make(self):
        return bytes(MEGABYTE)


class Rig:
    """The probes, wired as in a gateway."""

    def __init__(self, folder):
        os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
        cluster, self.worker_node = start_cluster(2, memory_usage_threshold=0.99)
        self.loop = asyncio.new_event_loop()
        self.recorder = Recorder(folder)
        self.news = []
        self.run(self._start(cluster.address))
        self.node = self.until(lambda: self.watch.nodes.get(self.worker_node.node_id))
        self.until(lambda: self.node.stats)

    async def _start(self, address):
        async def name_of(node):
            return node[:6]

        self.gcs = Gcs(address)
        self.watch = ClusterWatch(
            self.gcs, self.recorder, own_address="", name_of=name_of, control_state=str
        )
        self.exits = WorkerExits(self.watch, self.recorder, WorkerIndex(), has_supervisor=False)
        self.following = asyncio.create_task(
            self.watch.follow(self.news.append, lambda: asyncio.sleep(0))
        )

    def run(self, work):
        return self.loop.run_until_complete(work)

    def until(self, condition):
        async def wait():
            deadline = time.monotonic() + 60
            while time.monotonic() < deadline:
                found = condition()
                if found := await found if inspect.isawaitable(found) else found:
                    return found
                await asyncio.sleep(0.05)
            raise TimeoutError

        return self.run(wait())

    def heard(self, actor, state):
        wanted = (actor._actor_id.hex(), state)
        facts = (one for one in self.news if isinstance(one, ActorFacts))
        return next((one for one in facts if (one.id, one.state) == wanted), None)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    return Rig(tmp_path_factory.mktemp("record"))


@pytest.fixture(scope="module")
def actor(rig):
    return Subject.options(name="lasting").remote()


def test_the_token_loader_gives_the_token(rig):
    assert ray_token() == os.environ["RAY_AUTH_TOKEN"]


def test_the_gcs_lists_nodes_and_actors(rig, actor):
    worker, pid = ray.get(actor.who.remote())
    rig.run(rig.gcs.ping())
    assert {one.id for one in rig.run(rig.gcs.nodes())} == {n["NodeID"] for n in ray.nodes()}
    [listed] = rig.run(rig.gcs.actors())
    assert listed == rig.run(rig.gcs.actor(listed.id))
    assert (listed.name, listed.class_name, listed.state) == ("lasting", "Subject", "alive")
    assert (listed.worker, listed.pid, listed.node) == (worker, pid, rig.node.id)
    assert listed.owner_worker == ray.get_runtime_context().get_worker_id()
    assert rig.run(rig.gcs.worker_exit(worker)) is None


def test_the_gcs_shows_demand_that_waits(rig):
    waiting = ray.remote(num_cpus=7)(lambda: 0).remote()
    assert rig.until(rig.gcs.unmet_demand) == [{"CPU": 7}]
    ray.cancel(waiting)


def test_a_raylet_gives_settings_holders_and_objects(rig, actor):
    ray.get(actor.run.remote("import ray; held = ray.put(bytes(2**21))"))
    _, pid = ray.get(actor.who.remote())
    stats = rig.run(rig.node.raylet.stats(objects=True))
    [worker] = [one for one in stats.workers if one.pid == pid]
    assert (worker.actor, worker.resources) == (actor._actor_id.hex(), {"CPU": 1})
    assert [one.size // MEGABYTE for one in worker.objects] == [2]
    assert stats.store_total == 100 * MEGABYTE > stats.store_used >= 2 * MEGABYTE
    assert pid in rig.run(rig.node.raylet.worker_pids())
    assert rig.node.memory_threshold == 0.99


def test_an_owner_knows_where_its_objects_are(rig, actor):
    made = actor.make.remote()
    ray.wait([made], fetch_local=False)
    rig.until(lambda: nodes_holding([made]) == [[rig.node.id]])


def test_a_raylet_is_found_on_this_machine_with_its_logs(rig):
    machine = private_machine.LocalMachine.find(rig.node.facts)
    usage = rig.run(machine.usage([]))
    assert usage.raylet_pid == rig.worker_node.all_processes["raylet"][0].process.pid
    assert 0 < usage.memory_used < usage.memory_total <= psutil.virtual_memory().total
    assert rig.run(machine.raylet_log())[1] and machine.raylet_state() == "running"
    gpu = private_machine.measure_gpu("0")
    assert gpu is None or 0 <= gpu.memory_used <= gpu.memory_total


def test_an_agent_reports_usage_and_the_watcher_a_files_limit(rig, actor):
    _, pid = ray.get(actor.who.remote())
    ray.get(actor.run.remote("import resource as r; r.setrlimit(r.RLIMIT_NOFILE, (500, 500))"))
    assert isinstance(rig.node.machine, AgentMachine)
    rig.until(lambda: rig.node.usage and pid in rig.node.usage.processes)
    rig.until(lambda: rig.node.open_files(pid)[1] == 500)
    sample = rig.node.sample()
    assert sample.open_files_limit == 500 and 0 < sample.memory_used < sample.memory_total


def test_a_busy_worker_shows_as_busy_with_its_stack(rig, actor):
    _, pid = ray.get(actor.who.remote())
    actor.run.remote("import time\ndef dawdle(): time.sleep(900)\ndawdle()")

    async def dawdling():
        try:
            stacks = await rig.node.machine.stacks(pid)
        except NoAnswer:
            if os.geteuid():
                pytest.skip("py-spy may not read other processes here")
            return False
        return [stack for stack in stacks if stack and stack[0].function == "dawdle"]

    rig.until(lambda: any(one.busy for one in rig.node.stats.workers if one.pid == pid))
    assert rig.until(dawdling)[0][0].line == 2


def test_a_crash_is_announced_and_its_evidence_read_through_the_agent(rig):
    doomed = Subject.options(max_restarts=1).remote()
    worker, _ = ray.get(doomed.who.remote())
    doomed.run.remote("import ctypes\ndef fall(): ctypes.string_at(0)\nfall()")
    rig.until(lambda: rig.heard(doomed, "restarting"))
    rig.until(lambda: WorkerGone(worker, rig.node.id) in rig.news)
    rig.run(rig.exits.finish(worker, rig.node.id))
    ended = rig.recorder.history().last(ev.WorkerEnded, worker=worker)
    assert (ended.returncode, ended.fatal) == (-signal.SIGSEGV, "SIGSEGV")
    assert "fall" in [frame.function for frame in ended.stack]
    assert worker_cause(rig.recorder.history(), worker).kind == "crash"
    ray.kill(doomed)
    assert rig.until(lambda: rig.heard(doomed, "dead")).reason == "asked"


def test_a_failed_constructor_is_told_apart(rig):
    @ray.remote(num_cpus=1)
    class Broken:
        def __init__(self):
            raise KeyError("no such environment")

    broken = Broken.remote()
    dead = rig.until(lambda: rig.heard(broken, "dead"))
    assert dead.reason == "startup" and "no such environment" in dead.detail


def test_a_raylets_last_words_come_from_its_agent_as_it_goes_and_from_a_neighbours(rig):
    # An agent quotes raylet.out, which is the first raylet's where several share a machine.
    logs = Path(rig.worker_node.get_logs_dir_path())
    (logs / "raylet.out").unlink()
    (logs / "raylet.out").symlink_to("raylet.1.out")
    raylet = rig.worker_node.all_processes["raylet"][0].process

    async def report():
        async for batch in rig.gcs.reports():
            if not batch:
                raylet.send_signal(signal.SIGSEGV)
            for news in batch:
                if isinstance(news, RayletDied):
                    return news.text
        return ""

    rig.until(lambda: rig.node.usage)
    pids, lines = quoted_raylet_log(rig.run(asyncio.wait_for(report(), 60)))
    assert pids == {raylet.pid} and fatal_signal("".join(lines)) == "SIGSEGV"
    rig.until(lambda: rig.recorder.history().has(ev.NodeLog) and rig.node.ended)
    name, lines = rig.run(rig.node.agent.raylet_log())
    assert name == "raylet.err" and fatal_signal("".join(lines)) == "SIGSEGV"
    cause = node_cause(rig.recorder.history(), rig.node.id)
    assert cause.settled and "its raylet crashed with SIGSEGV" in cause.clause
