"""Follows the GCS: whether it answers, which nodes there are, and what it announces."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from ipyray_runtime.engine.private_probes import Gcs, GcsUpdate
from ipyray_runtime.gateway.monitor.node_watch import NodeWatch
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.facts import NoAnswer, NodeFacts, RayletDied, UsageReport
from ipyray_runtime.record.logs import quoted_raylet_log
from ipyray_runtime.record.probe_log import log_failure

DEAD_NODES_HELD = 200
_NODES_A_SECOND = 16  # beyond this, each node is asked less often


@dataclass
class ClusterWatch:
    gcs: Gcs
    recorder: Recorder
    own_address: str
    name_of: Callable[[str], Awaitable[str]]
    control_state: Callable[[], str]  # of the GCS's process, where that can be seen
    on_measured: Callable[[NodeWatch], None] = lambda _node: None
    nodes: dict[str, NodeWatch] = field(default_factory=dict)
    _following_agents: bool = False

    def where(self, node: str) -> ev.Where:
        known = self.nodes.get(node)
        return known.where if known else ev.Where(node=node, node_name=node[:8])

    async def follow(
        self, update: Callable[[GcsUpdate], None], catch_up: Callable[[], Awaitable[None]]
    ) -> None:
        """Passes on updates on actors and workers. `catch_up` is for what was missed before."""

        async def subscribe() -> None:
            async for batch in self.gcs.changes():
                for one in batch or await self.gcs.nodes():
                    if isinstance(one, NodeFacts):
                        await self._take_node(one)
                    else:
                        update(one)
                if not batch:
                    await catch_up()

        await self.recorder.repeat("actors and nodes", subscribe)

    async def check_gcs(self) -> None:
        last_heard, misses = time.time(), 0
        while True:
            try:
                await self.gcs.ping()
                if misses > 1:
                    self.recorder.add(ev.ControlBack())
                last_heard, misses = time.time(), 0
                await asyncio.sleep(2)
            except NoAnswer as error:
                log_failure("a ping of the GCS")
                misses += 1
                if misses == 2:
                    state = self.control_state()
                    self.recorder.add(
                        ev.ControlSilent(since=last_heard, refused=error.refused, state=state)
                    )
                await asyncio.sleep(0.2 if misses == 1 else 1)

    async def _take_node(self, facts: NodeFacts) -> None:
        watch = self.nodes.get(facts.id)
        if watch is None:
            watch = self.nodes[facts.id] = await self._start_watching(facts)
        elif not facts.alive:
            self.recorder.spawn("node", watch.died(facts))
        dead = [node for node in self.nodes.values() if node.state == "dead"]
        for node in dead[:-DEAD_NODES_HELD]:
            del self.nodes[node.id]
        for node in self.nodes.values():
            node.period = max(1, (len(self.nodes) - len(dead)) / _NODES_A_SECOND)

    async def _start_watching(self, facts: NodeFacts) -> NodeWatch:
        watch = NodeWatch(facts, await self.name_of(facts.id), self.recorder)
        history = self.recorder.history()
        if not facts.alive:
            await watch.close()
            if not history.all(ev.NodeDied, node=facts.id):
                self.recorder.add(watch.death(facts.ended or time.time()))
            return watch
        if not history.all(ev.NodeJoined, node=facts.id):
            self.recorder.add(ev.NodeJoined(**watch.where, address=facts.address))
        watch.agent.neighbours = lambda: [
            other.agent
            for other in self.nodes.values()
            if other.state == "alive" and other.facts.address == facts.address
        ]
        watch.on_measured = self.on_measured
        watch.start(on_this_machine=facts.address == self.own_address)
        if facts.agent_port > 0 and not self._following_agents:
            self._following_agents = True
            self.recorder.spawn("agents", self.recorder.repeat("agents", self._follow_agents))
        return watch

    async def _follow_agents(self) -> None:
        async for batch in self.gcs.reports():
            for report in batch:
                if isinstance(report, UsageReport) and (node := self.nodes.get(report.node)):
                    node.agent.take_report(report.json)
                elif isinstance(report, RayletDied):
                    self._take_raylet_log(report.text)

    def _take_raylet_log(self, text: str) -> None:
        """The report does not name its node, but the lines that it quotes hold the raylet's pid."""
        pids, lines = quoted_raylet_log(text)
        for node in self.nodes.values():
            if node.usage and node.usage.raylet_pid in pids:
                self.recorder.spawn("raylet log", self._keep_if_gone(node, lines))

    async def _keep_if_gone(self, node: NodeWatch, lines: tuple[str, ...]) -> None:
        # Raylets in containers often have the same pid.
        if await node.ping():
            return
        if node.log_reader:
            await asyncio.wait([node.log_reader])
        if not self.recorder.history().has(ev.NodeLog, node=node.id):
            self.recorder.add(ev.NodeLog(**node.where, log_name="raylet.out", log=lines))
