"""Follows the GCS: whether it answers, which nodes there are, and what it announces."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from ipyray_runtime.engine.private_probes import Control, News
from ipyray_runtime.gateway.monitor.node_watch import NodeWatch
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.facts import NoAnswer, NodeFacts, RayletDied, UsageReport
from ipyray_runtime.record.logs import quoted_raylet_log

DEAD_NODES_HELD = 200
_NODES_A_SECOND = 16  # beyond this, each node is asked less often


class ClusterWatch:
    def __init__(
        self,
        control: Control,
        recorder: Recorder,
        *,
        own_address: str,
        name_of: Callable[[str], Awaitable[str]],
        control_state: Callable[[], str],
    ) -> None:
        self.control = control
        self.nodes: dict[str, NodeWatch] = {}
        self._recorder = recorder
        self._own_address = own_address
        self._name_of = name_of
        self._control_state = control_state
        self._following_agents = False
        self.on_measured: Callable[[NodeWatch], None] = lambda _node: None

    def name(self, node: str) -> str:
        return self.nodes[node].name if node in self.nodes else node[:8]

    async def follow(
        self, hear: Callable[[News], None], catch_up: Callable[[], Awaitable[None]]
    ) -> None:
        """Passes on news of actors and workers. `catch_up` is for what was missed before."""

        async def take(batch: list[News]) -> None:
            if not batch:
                for node in await self.control.nodes():
                    await self._take_node(node)
                await catch_up()
            for news in batch:
                if isinstance(news, NodeFacts):
                    await self._take_node(news)
                else:
                    hear(news)

        await self._subscribe("actors and nodes", self.control.changes, take)

    async def check_control(self) -> None:
        last_heard, misses = time.time(), 0
        while True:
            try:
                await self.control.ping()
                if misses > 1:
                    self._recorder.add(ev.ControlBack())
                last_heard, misses = time.time(), 0
                await asyncio.sleep(2)
            except NoAnswer as error:
                misses += 1
                if misses == 2:
                    state = self._control_state()
                    self._recorder.add(
                        ev.ControlSilent(since=last_heard, refused=error.refused, state=state)
                    )
                await asyncio.sleep(0.2 if misses == 1 else 1)

    async def close(self) -> None:
        for node in self.nodes.values():
            await node.close()
        await self.control.close()

    async def _subscribe(
        self,
        probe: str,
        source: Callable[[], AsyncIterator[list[News]]],
        take: Callable[[list[News]], Awaitable[None]],
    ) -> None:
        while True:
            try:
                async for batch in source():
                    await take(batch)
            except Exception as error:
                self._recorder.probe_failed(probe, error)
            await asyncio.sleep(1)

    async def _take_node(self, facts: NodeFacts) -> None:
        watch = self.nodes.get(facts.id)
        if watch is None:
            watch = self.nodes[facts.id] = await self._meet(facts)
        elif not facts.alive:
            self._recorder.spawn("node", watch.died(facts))
        dead = [node for node in self.nodes.values() if node.state == "dead"]
        for node in dead[:-DEAD_NODES_HELD]:
            del self.nodes[node.id]
        for node in self.nodes.values():
            node.period = max(1, (len(self.nodes) - len(dead)) / _NODES_A_SECOND)

    async def _meet(self, facts: NodeFacts) -> NodeWatch:
        watch = NodeWatch(facts, await self._name_of(facts.id), self._recorder)
        history = self._recorder.history()
        if not facts.alive:
            await watch.close()
            if not history.all(ev.NodeDied, node=facts.id):
                self._recorder.add(watch.death(facts.ended or time.time()))
            return watch
        if not history.all(ev.NodeJoined, node=facts.id):
            joined = ev.NodeJoined(node=facts.id, node_name=watch.name, address=facts.address)
            self._recorder.add(joined)
        watch.agent.neighbours = lambda: [
            other.agent
            for other in self.nodes.values()
            if other.state == "alive" and other.facts.address == facts.address
        ]
        watch.on_measured = self.on_measured
        here = facts.address == self._own_address
        watch.start(on_this_machine=here)
        if facts.agent_port > 0 and not self._following_agents:
            self._following_agents = True
            agents = self._subscribe("agents", self.control.reports, self._take_reports)
            self._recorder.spawn("agents", agents)
        return watch

    async def _take_reports(self, batch: list[News]) -> None:
        for news in batch:
            if isinstance(news, UsageReport) and (node := self.nodes.get(news.node)):
                node.agent.take_report(news.json)
            elif isinstance(news, RayletDied):
                self._take_last_words(news.text)

    def _take_last_words(self, text: str) -> None:
        """The report does not name its node, but the lines that it quotes hold the raylet's pid."""
        pids, lines = quoted_raylet_log(text)
        for node in self.nodes.values():
            if node.usage and node.usage.raylet_pid in pids:
                self._recorder.spawn("raylet log", self._keep_if_gone(node, lines))

    async def _keep_if_gone(self, node: NodeWatch, lines: tuple[str, ...]) -> None:
        # Raylets in containers often have the same pid.
        if await node.ping():
            return
        if node.last_words:
            await asyncio.wait([node.last_words])
        if self._recorder.history().has(ev.NodeLog, node=node.id):
            return
        self._recorder.add(
            ev.NodeLog(node=node.id, node_name=node.name, log_name="raylet.out", log=lines)
        )
