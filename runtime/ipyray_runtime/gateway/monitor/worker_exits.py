"""Gathers the evidence on a worker that has gone, once, however many ask about it."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from cachetools import FIFOCache

from ipyray_runtime.gateway.monitor.cluster_watch import ClusterWatch
from ipyray_runtime.gateway.monitor.node_watch import NodeWatch
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.gateway.monitor.worker_index import WorkerIndex
from ipyray_runtime.record import events as ev
from ipyray_runtime.record import logs
from ipyray_runtime.record.facts import NoAnswer, WorkerExit
from ipyray_runtime.record.probe_log import may_fail

EVIDENCE_SECONDS = 6.0
_STATUS_SECONDS = 2.0
_SUPERVISOR_SECONDS = 2.0
_REMEMBERED = 4096
_AT_ONCE = 16


@dataclass
class WorkerExits:
    cluster_watch: ClusterWatch
    recorder: Recorder
    workers: WorkerIndex
    has_supervisor: bool

    def __post_init__(self) -> None:
        self._begun = FIFOCache[str, asyncio.Task[None]](_REMEMBERED)
        self._readers = asyncio.Semaphore(_AT_ONCE)

    def begin(self, worker: str, node: str) -> "asyncio.Task[None]":
        if worker not in self._begun:
            self._begun[worker] = self.recorder.spawn("worker", self._examine(worker, node))
        return self._begun[worker]

    async def finish(self, worker: str, node: str) -> None:
        """Returns, in bounded time, when the record holds what can be known."""
        if worker:
            await asyncio.wait([self.begin(worker, node)], timeout=2 * EVIDENCE_SECONDS)
        if watch := self.cluster_watch.nodes.get(node):
            await self.finish_node(watch)

    async def finish_node(self, node: NodeWatch) -> None:
        # The second try tells a connection that has just broken from one that is refused.
        if node.state == "alive" and (await node.ping() or await node.ping()):
            return
        if node.log_reader:
            await asyncio.wait([node.log_reader], timeout=EVIDENCE_SECONDS)
        if self.has_supervisor and node.machine.raylet_state() == "gone":
            async for _ in polls(_SUPERVISOR_SECONDS):
                if self.recorder.history().has(ev.ProcessEnded, node=node.id):
                    break

    async def _examine(self, worker: str, node_id: str) -> None:
        noticed = time.time()
        node = self.cluster_watch.nodes.get(node_id)
        found = await self._ask_ray(worker, node)
        if found is None:
            self._begun.pop(worker, None)  # it may be alive, and die later
            return
        node = node or self.cluster_watch.nodes.get(found.node)
        ended = ev.WorkerEnded(
            time=noticed,
            **self.cluster_watch.where(found.node),
            worker=worker,
            pid=found.pid,
            exit_type=found.exit_type,
            detail=found.detail[:400],
            subject=self.workers.subjects.get(worker),
        )
        asked = self.recorder.history().all(ev.KillAsked, target=worker)
        if found.exit_type.startswith("INTENDED") or found.exit_type == "USER_ERROR" or asked:
            self.recorder.add(ended, routine=True)
            return
        if node and not node.ended:
            node.pin_samples()
        if found.exit_type == "NODE_OUT_OF_MEMORY":
            self.recorder.add(self.memory_kill(ended, found.detail, found.memory))
            ended = replace(ended, detail="")  # it quotes other processes' command lines
        elif node:
            ended = await self._with_status_and_log(ended, node)
        self.recorder.add(ended)

    async def _ask_ray(self, worker: str, node: NodeWatch | None) -> WorkerExit | None:
        async for _ in polls(EVIDENCE_SECONDS):
            with may_fail("asking how a worker ended", NoAnswer):
                if found := await self.cluster_watch.gcs.worker_exit(worker):
                    return found
            if node and not await node.ping() and node.state != "alive":
                break
        return None

    async def _with_status_and_log(self, ended: ev.WorkerEnded, node: NodeWatch) -> ev.WorkerEnded:
        if node.state == "dead":
            return replace(ended, gaps="its node was lost before its log could be read")
        try:
            # The raylet sees the worker's socket close a moment before its parent sees it end.
            async for _ in polls(_STATUS_SECONDS):
                await node.read_notes()
                if status := node.notes.ended.pop(ended.pid, None):
                    ended = replace(ended, **status._asdict())
                    break
            async with self._readers:
                text = await node.machine.tail(f"worker-{ended.worker}-*.err")
        except NoAnswer as error:
            return replace(ended, gaps=f"its node's logs could not be read: {error}")
        return replace(
            ended,
            fatal=logs.fatal_signal(text),
            stack=self.workers.with_source(logs.fatal_stack(text)),
            log=logs.last_lines(logs.before_crash(text), 6),
        )

    def memory_kill(self, ended: ev.WorkerEnded, said: str, memory: int | None) -> ev.MemoryKill:
        report = logs.memory_report(said)
        own = next((one.memory for one in report.processes if one.pid == ended.pid), None)
        return ev.MemoryKill(
            time=ended.time,
            **self.cluster_watch.where(ended.node),
            worker=ended.worker,
            pid=ended.pid,
            process_memory=memory or own,
            used=report.used,
            total=report.total,
            threshold=report.threshold,
            others=tuple(
                one._replace(name=self.workers.process_name(ended.node, one.pid) or one.name)
                for one in report.processes
                if one.pid != ended.pid
            )[:5],
        )


async def polls(seconds: float) -> AsyncIterator[None]:
    """Yields at once, and then every 50 ms until the time is up."""
    deadline = time.monotonic() + seconds
    yield
    while time.monotonic() < deadline:
        await asyncio.sleep(0.05)
        yield
