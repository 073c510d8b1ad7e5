"""A gateway from `assemble`, with the fakes around it."""

import asyncio
import itertools
import json
import logging

from ipyray_runtime.gateway.assembly import assemble
from ipyray_runtime.log import logger
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.registry import ClusterOptions, ClusterRecord
from tests.runtime.gateway.rig.client import FakeKernel
from tests.runtime.gateway.rig.clock import VirtualLoop
from tests.runtime.gateway.rig.engine import FakeEngine
from tests.runtime.gateway.rig.monitor import FakeMonitor, FakeSupervisor


class FakeCluster:
    """Its head has 2 CPUs. Closing it fails if the gateway or the loop has logged an error."""

    def __init__(self, folder, *, kind="local", addable=(), **options):
        self.record = ClusterRecord(
            name="test",
            id="cluster-id",
            kind=kind,
            address="",
            token="token",
            home=str(folder),
            started=0.0,
            scratch=str(folder),
            options=ClusterOptions(**options),
        )
        self.numbers = itertools.count(1)
        self._kernels = itertools.count(1)
        self.log = []  # the gateway's LogRecords
        self._handler = logging.Handler()
        self._handler.emit = self.log.append
        self._loop_errors = []
        logger.addHandler(self._handler)
        self.loop = VirtualLoop()
        self.engine = FakeEngine(self.loop)
        self.engine.addable = list(addable)
        self.supervisor = FakeSupervisor(self.engine)
        self._start_gateway()

    def close(self):
        logger.removeHandler(self._handler)
        errors = [self._handler.format(r) for r in self.log if r.levelno >= logging.ERROR]
        errors += self._loop_errors
        self.loop.shut_down()
        assert not errors, errors

    def replace_gateway(self):
        self.engine.lose_driver()
        self.loop.shut_down()
        self.loop = self.engine.loop = VirtualLoop()
        self._start_gateway()

    def run(self, awaitable, seconds=120):
        return self.loop.run_until_complete(asyncio.wait_for(awaitable, seconds))

    def advance(self, seconds):
        self.loop.advance(seconds)

    def jump(self, seconds):
        self.loop.jump(seconds)

    def settle(self):
        """Let all happen that needs no time."""
        self.advance(1e-6)

    def until(self, condition, seconds=120):
        deadline = self.loop.time() + seconds
        while not condition():
            assert self.loop.time() < deadline, "it did not happen"
            self.advance(0.05)

    def join(self, notebook="notebook", kernel="", **hello):
        kernel = kernel or f"kernel-{next(self._kernels)}"
        return FakeKernel(self, kernel, notebook=notebook, **hello)

    def add_node(self, name, **resources):
        self.engine.add_node(name, **resources)
        self.run(self.gateway.nodes.survey())

    def act(self, call):
        action = pb.Action(name=call.name, arguments=json.dumps(call.arguments))
        return json.loads(self.run(self.service.act(action)).text)

    def table(self, name):
        changes = json.loads(self.run(self.service.changes(pb.ChangesRequest(tables=[name]))).text)
        return changes["tables"].get(name, {"put": {}})["put"]

    def _start_gateway(self):
        self.loop.set_exception_handler(lambda _, context: self._loop_errors.append(context))
        self.gateway = self.run(assemble(self.record, self.engine, self.supervisor, FakeMonitor))
        self.service, self.monitor = self.gateway.service, self.gateway.monitor
        watches = (self.gateway.nodes.watch(), self.gateway.lifetime.watch())
        self._watching = [self.loop.create_task(watch) for watch in watches]
        for task in self._watching:
            task.add_done_callback(lambda done: done.cancelled() or done.result())
