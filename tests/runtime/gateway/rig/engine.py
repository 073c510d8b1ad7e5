"""engine/interface.py without Ray. tests/end_to_end/engine holds the two to one contract."""

import asyncio
import collections
import weakref
from dataclasses import dataclass, replace

from ipyray_runtime.engine.interface import EngineError, RayFailure, RayNode
from ipyray_runtime.errors import ClusterLost
from ipyray_runtime.protocol import SILENCE_SECONDS
from tests.runtime.gateway.rig.handles import FakeActor, FakePlacementGroup, FakeTask
from tests.runtime.gateway.rig.scheduler import Scheduler
from tests.runtime.gateway.rig.worker import FakeWorker

STORE_BYTES = 1_000_000


@dataclass(eq=False)
class StoredObject:
    data: bytes
    node: str


class FakeEngine:
    """A node's id is its name with `id-` in front."""

    address, own_node, own_ip, ray_version = "fake:6379", "id-head", "127.0.0.1", "0.0"

    def __init__(self, loop, **head):
        self.loop = loop
        self.scheduler = Scheduler(self)
        self.nodes = {}
        self.addable = []  # the shapes of an autoscaler's nodes
        self.store = weakref.WeakSet()  # as in Ray, an object lives as long as its reference
        self.store_full = self.frozen = False
        self.workers, self.actors = [], []
        self.runs = []  # the Script of every run that has begun, in order
        self._named = {}
        self._warm = []
        self.add_node("head", **head)

    # What a test does to Ray, and asks of it.

    def add_node(self, name, **resources):
        resources = {"CPU": 2, "object_store_memory": STORE_BYTES} | resources
        address = f"127.0.0.{len(self.nodes) + 1}"
        self.nodes[f"id-{name}"] = RayNode(f"id-{name}", name, name, address, True, resources, "")
        self.scheduler.grant()

    def kill_node(self, name, *, frozen=False):
        """Ray gives up a `frozen` node too, but its tasks never end and its links stay open."""
        node = f"id-{name}"
        self.nodes[node] = replace(self.nodes[node], alive=False, death_message="it was killed")
        for worker in self.workers:
            if worker.node == node and not frozen:
                worker.kill("node died")
        self.scheduler.grant()

    def freeze(self):
        """Ray answers no call and starts nothing. Workers go on."""
        self.frozen = True

    def thaw(self):
        self.frozen = False
        self.scheduler.grant()

    def lose_driver(self):
        """Only the actors outlive a gateway."""
        detached = [actor.worker for actor in self.actors]
        for worker in self.workers:
            if worker not in detached:
                worker.kill()

    def runs_of(self, job, index=None):
        return [run for run in self.runs if run.job == job and index in (None, run.index)]

    def living_actors(self):
        return [actor for actor in self.actors if not actor.death]

    def store_object(self, data, node):
        stored = StoredObject(bytes(data), node)
        self.store.add(stored)
        return stored

    async def answer(self, timeout=SILENCE_SECONDS):
        """Every call begins so: it lets other tasks run, as a call on a thread does."""
        deadline = self.loop.time() + timeout
        await asyncio.sleep(0)
        while self.frozen:
            if self.loop.time() >= deadline:
                raise ClusterLost(f"Ray has not answered for {timeout:.0f} s")
            await asyncio.sleep(0.25)

    # The interface.

    async def survey(self):
        await self.answer(float("inf"))
        return list(self.nodes.values()), dict(
            sum(self.scheduler.free().values(), collections.Counter())
        )

    async def growth(self):
        return self.addable, False

    async def put(self, data, timeout):
        await self.answer(timeout)
        if self.store_full:
            raise EngineError(RayFailure("store full", "store full"))
        return self.store_object(data, self.own_node)

    async def put_argument(self, value):
        return await self.put(value, SILENCE_SECONDS)

    async def read(self, stored, use, timeout):
        await self.answer(timeout)
        if not self.nodes[stored.node].alive:
            raise EngineError(RayFailure("object lost", "object lost"))
        return use(memoryview(stored.data))

    async def nodes_holding(self, objects):
        return [[stored.node] if self.nodes[stored.node].alive else [] for stored in objects]

    async def submit(self, placement, group, arguments, on_failure):
        task = FakeTask(self, arguments, on_failure)

        def start(node):
            worker = self._worker_for(node, placement.runtime_env)
            worker.gpus = claim.gpus
            task.run_on(worker)

        def end():
            claim.release()
            if task.completed and (placement.single_use or group):
                self.loop.call_soon(task.worker.kill)
            elif task.completed:
                self._warm.append(task.worker)

        demand, node = ({}, group.node) if group else (dict(placement.demand), placement.node)
        claim = self.scheduler.claim([demand], node, start, task.fail)
        task.on_end = end
        return task

    async def reserve(self, bundles):
        await self.answer()
        return FakePlacementGroup(self, bundles)

    async def warm_up(self, runtime_env):
        await self.answer()

    async def describe_node(self, placement, marker, timeout):
        await self.answer(timeout)
        return placement.node == self.own_node, {"numpy": "2.0"}

    async def process_has_ended(self, node, pid):
        await self.answer()
        if not self.nodes[node].alive:
            raise EngineError(RayFailure("unschedulable", "unschedulable"))
        return not self.workers[pid - 1].alive

    async def create_actor(self, name, placement, concurrency):
        if await self.find_actor(name):
            raise ValueError(f"the name {name} is taken")
        self._named[name] = FakeActor(self, placement)
        self.actors.append(self._named[name])
        return self._named[name]

    async def find_actor(self, name):
        await self.answer()
        actor = self._named.get(name)
        return actor if actor and not actor.death else None

    def _worker_for(self, node, runtime_env):
        for worker in self._warm:
            if worker.alive and (worker.node, worker.runtime_env) == (node, runtime_env):
                self._warm.remove(worker)
                return worker
        return FakeWorker(self, node, runtime_env)
