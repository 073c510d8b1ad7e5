"""Warns of trouble before it kills anything: once, and in the cell that it threatens."""

import time
import weakref
from collections.abc import Collection
from dataclasses import dataclass, field

from ipyray_runtime.explain.phrases import duration
from ipyray_runtime.explain.symptoms import warning
from ipyray_runtime.gateway.monitor.actor_watch import ActorWatch
from ipyray_runtime.gateway.monitor.cluster_watch import ClusterWatch
from ipyray_runtime.gateway.monitor.node_watch import NodeWatch, on_disk
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.gateway.monitor.worker_index import WorkerIndex
from ipyray_runtime.gateway.work.job import GatewayJob
from ipyray_runtime.gateway.work.run import Run
from ipyray_runtime.record import events as ev

# Shares of a limit: a warning begins at the first, and may come again after falling to the second.
MEMORY_SHARES = 0.9, 0.8
FILES_SHARES = 0.8, 0.6
SPILL_PAUSE_SECONDS = 60.0
_HEAVY_SHARE = 0.2  # of the memory in use


@dataclass
class _Warning:
    """A warning that holds for as long as its trouble lasts."""

    text: str
    workers: tuple[str, ...] = ()  # those that it concerns; empty for the whole node
    seen: float = field(default_factory=time.monotonic)
    told: "weakref.WeakSet[GatewayJob]" = field(default_factory=weakref.WeakSet)
    delivered: bool = False

    def concerns(self, run: Run, node: NodeWatch) -> bool:
        if run.started is None:
            return False
        return run.started.worker in self.workers if self.workers else run.started.node == node.id


# Those of one node, by the name of the trouble, or by the pid whose files run out.
_Warnings = dict[str | int, _Warning]


@dataclass
class EarlyWarnings:
    cluster_watch: ClusterWatch
    recorder: Recorder
    workers: WorkerIndex
    actor_watch: ActorWatch

    def __post_init__(self) -> None:
        self._warnings = weakref.WeakKeyDictionary[NodeWatch, _Warnings]()
        self._last_end = 0.0
        # When the last run before a job's first one ended.
        self._ended_before = weakref.WeakKeyDictionary[GatewayJob, float]()

    def check(self, node: NodeWatch, runs: Collection[Run]) -> None:
        """`runs` are those of the whole cluster."""
        warnings = self._warnings.setdefault(node, {})
        self._check_silence(node, warnings)
        self._check_memory(node, warnings)
        self._check_files(node, warnings)
        self._check_store(node, warnings)
        self._deliver(node, runs)

    def run_ended(self) -> None:
        self._last_end = time.time()

    def run_started(self, run: Run) -> None:
        """A warning that found no cell to go to, such as an idle actor's, goes to the next."""
        self._ended_before.setdefault(run.job, self._last_end)
        node = self.cluster_watch.nodes.get(run.started.node) if run.started else None
        if node and self._warnings.get(node):
            self._deliver(node, [run])

    def _deliver(self, node: NodeWatch, runs: Collection[Run]) -> None:
        for trouble, current in self._warnings[node].items():
            for run in runs:
                # Memory can stay high for hours; then only a cell that is heavy itself is warned.
                due = not current.delivered or (trouble == "memory" and _is_heavy(run, node))
                due = due and (trouble != "store" or self._may_have_spilled(run, node))
                if due and current.concerns(run, node) and run.job not in current.told:
                    run.job.notify(current.text)
                    current.told.add(run.job)
            current.delivered |= bool(current.told)

    def _may_have_spilled(self, run: Run, node: NodeWatch) -> bool:
        """A spill is noticed late, and may be the doing of a cell that has ended meanwhile."""
        since = node.spilling_since
        return since is not None and self._ended_before.get(run.job, 0) <= since

    def _check_silence(self, node: NodeWatch, warnings: _Warnings) -> None:
        if node.state == "alive":
            warnings.pop("silence", None)
        elif not node.ended and "silence" not in warnings:
            warnings["silence"] = _Warning(
                f"Node {node.name}, where this runs, has not answered for "
                f"{duration(time.time() - node.last_heard)}. If it stays so, Ray gives it up."
            )

    def _check_memory(self, node: NodeWatch, warnings: _Warnings) -> None:
        if (usage := node.usage) is None:
            return
        used, limit = usage.memory_used, int(node.memory_threshold * usage.memory_total)
        if used < MEMORY_SHARES[1] * limit:
            warnings.pop("memory", None)
        elif used >= MEMORY_SHARES[0] * limit:
            by_size = sorted(usage.processes.items(), key=lambda item: -item[1].memory)
            largest = tuple(
                ev.Process(pid, self.workers.process_name(node.id, pid) or f"pid {pid}", use.memory)
                for pid, use in by_size[:5]
            )
            pressure = ev.Pressure(
                **node.where, resource="memory", used=used, limit=limit, largest=largest
            )
            if "memory" not in warnings:
                self.recorder.add(pressure)
            warnings.setdefault("memory", _Warning("")).text = warning(pressure)

    def _check_files(self, node: NodeWatch, warnings: _Warnings) -> None:
        pids = node.live_pids()
        for gone in [key for key in warnings if isinstance(key, int) and key not in pids]:
            del warnings[gone]
        for pid in pids:
            count, limit = node.open_files(pid) or (0, None)
            if not limit or count < FILES_SHARES[1] * limit:
                warnings.pop(pid, None)
            elif count >= FILES_SHARES[0] * limit and pid not in warnings:
                pressure = ev.Pressure(
                    **node.where, resource="files", used=count, limit=limit, pid=pid
                )
                self.recorder.add(pressure)
                name = self.workers.process_name(node.id, pid)
                if node.usage and pid == node.usage.raylet_pid:
                    name = "the raylet"
                warnings[pid] = _Warning(warning(pressure, name), self._concerned(node, pid))

    def _check_store(self, node: NodeWatch, warnings: _Warnings) -> None:
        if (stats := node.stats) is None:
            return
        current = warnings.get("store")
        if node.spilling_since is None:
            if current and time.monotonic() - current.seen > SPILL_PAUSE_SECONDS:
                del warnings["store"]
        elif current and current.delivered:
            current.seen = time.monotonic()
        else:
            pressure = ev.Pressure(
                **node.where, resource="store", used=on_disk(stats), limit=stats.store_total
            )
            if current is None:
                self.recorder.add(pressure)
            warnings["store"] = _Warning(warning(pressure))

    def _concerned(self, node: NodeWatch, pid: int) -> tuple[str, ...]:
        """A process's worker, and for a plain actor the worker that made it."""
        worker = self.workers.by_process.get((node.id, pid), "")
        makers = (
            actor.facts.owner_worker
            for actor in self.actor_watch.by_id.values()
            if actor.facts.worker == worker and not actor.ours
        )
        return (worker, *makers) if worker else ()


def _is_heavy(run: Run, node: NodeWatch) -> bool:
    if run.replica or not (run.started and node.usage):  # each call of an actor would be told
        return False
    use = node.usage.processes.get(run.started.pid)
    return bool(use and use.memory > _HEAVY_SHARE * node.usage.memory_used)
