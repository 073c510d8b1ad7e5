"""Gathers the evidence on a worker that has gone, once, however many ask about it."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace

from ipyray_runtime.gateway.monitor.cluster_watch import ClusterWatch
from ipyray_runtime.gateway.monitor.node_watch import NodeWatch
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.gateway.monitor.worker_index import WorkerIndex
from ipyray_runtime.log import suppress
from ipyray_runtime.record import events as ev
from ipyray_runtime.record import logs
from ipyray_runtime.record.facts import NoAnswer, WorkerExit

EVIDENCE_SECONDS = 6.0
_STATUS_SECONDS = 2.0
_SUPERVISOR_SECONDS = 2.0
_REMEMBERED = 4096
_AT_ONCE = 16


class WorkerExits:
    def __init__(
        self, cluster: ClusterWatch, recorder: Recorder, workers: WorkerIndex, has_supervisor: bool
    ) -> None:
        self._cluster, self._recorder, self._workers = cluster, recorder, workers
        self._has_supervisor = has_supervisor
        self._begun: OrderedDict[str, asyncio.Task[None]] = OrderedDict()
        self._readers = asyncio.Semaphore(_AT_ONCE)

    def begin(self, worker: str, node: str) -> "asyncio.Task[None]":
        if worker not in self._begun:
            self._begun[worker] = self._recorder.spawn("worker", self._examine(worker, node))
            if len(self._begun) > _REMEMBERED:
                self._begun.popitem(last=False)
        return self._begun[worker]

    async def finish(self, worker: str, node: str) -> None:
        """Returns, in bounded time, when the record holds what can be known."""
        if worker:
            await asyncio.wait([self.begin(worker, node)], timeout=2 * EVIDENCE_SECONDS)
        if watch := self._cluster.nodes.get(node):
            await self.finish_node(watch)

    async def finish_node(self, node: NodeWatch) -> None:
        # The second try tells a connection that has just broken from one that is refused.
        if node.state == "alive" and (await node.ping() or await node.ping()):
            return
        if node.last_words:
            await asyncio.wait([node.last_words], timeout=EVIDENCE_SECONDS)
        if self._has_supervisor and node.machine.raylet_state() == "gone":
            await _until(
                lambda: bool(self._recorder.history().all(ev.ProcessEnded, node=node.id)),
                _SUPERVISOR_SECONDS,
            )

    async def _examine(self, worker: str, node_id: str) -> None:
        noticed = time.time()
        node = self._cluster.nodes.get(node_id)
        told = await self._ask_ray(worker, node)
        if told is None:
            self._begun.pop(worker, None)  # it may be alive, and die later
            return
        node = node or self._cluster.nodes.get(told.node)
        ended = ev.WorkerEnded(
            time=noticed,
            node=told.node,
            node_name=self._cluster.name(told.node),
            worker=worker,
            pid=told.pid,
            exit_type=told.exit_type,
            detail=told.detail[:400],
            subject=self._workers.last_subject(worker),
        )
        asked = self._recorder.history().all(ev.KillAsked, target=worker)
        if told.exit_type.startswith("INTENDED") or told.exit_type == "USER_ERROR" or asked:
            self._recorder.add(ended, routine=True)
            return
        if node and not node.ended:
            node.pin_samples()
        if told.exit_type == "NODE_OUT_OF_MEMORY":
            self._recorder.add(self.memory_kill(ended, told.detail, told.memory))
            ended = replace(ended, detail="")  # it quotes other processes' command lines
        elif node:
            ended = await self._read_remains(ended, node)
        self._recorder.add(ended)

    async def _ask_ray(self, worker: str, node: NodeWatch | None) -> WorkerExit | None:
        deadline = time.monotonic() + EVIDENCE_SECONDS
        while time.monotonic() < deadline:
            with suppress(NoAnswer):
                if told := await self._cluster.control.worker_exit(worker):
                    return told
            if node and not await node.ping() and node.state != "alive":
                return None
            await asyncio.sleep(0.05)
        return None

    async def _read_remains(self, ended: ev.WorkerEnded, node: NodeWatch) -> ev.WorkerEnded:
        if node.state == "dead":
            return replace(ended, gaps="its node was lost before its log could be read")
        try:
            # The raylet sees the worker's socket close a moment before its parent sees it end.
            deadline = time.monotonic() + _STATUS_SECONDS
            await node.read_notes()
            while ended.pid not in node.notes.ended and time.monotonic() < deadline:
                await asyncio.sleep(0.05)
                await node.read_notes()
            if status := node.notes.ended.pop(ended.pid, None):
                ended = replace(ended, **status._asdict())
            async with self._readers:
                text = await node.machine.tail(f"worker-{ended.worker}-*.err")
        except NoAnswer as error:
            return replace(ended, gaps=f"its node's logs could not be read: {error}")
        return replace(
            ended,
            fatal=logs.fatal_signal(text),
            stack=self._workers.with_source(logs.fatal_stack(text)),
            log=logs.last_lines(logs.before_crash(text), 6),
        )

    def memory_kill(self, ended: ev.WorkerEnded, said: str, memory: int | None) -> ev.MemoryKill:
        report = logs.memory_report(said)
        own = next((one.memory for one in report.processes if one.pid == ended.pid), None)
        return ev.MemoryKill(
            time=ended.time,
            node=ended.node,
            node_name=ended.node_name,
            worker=ended.worker,
            pid=ended.pid,
            process_memory=memory or own,
            used=report.used,
            total=report.total,
            threshold=report.threshold,
            others=tuple(
                one._replace(name=self._workers.process_name(ended.node, one.pid) or one.name)
                for one in report.processes
                if one.pid != ended.pid
            )[:5],
        )


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
