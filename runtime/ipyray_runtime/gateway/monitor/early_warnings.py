"""Warns of trouble before it kills anything: once, and in the cell that it threatens."""

import time
import weakref
from collections.abc import Collection
from dataclasses import dataclass, field

from ipyray_runtime.explain.phrases import duration
from ipyray_runtime.explain.symptoms import warning
from ipyray_runtime.gateway.monitor.actor_watch import ActorWatch
from ipyray_runtime.gateway.monitor.cluster_watch import ClusterWatch
from ipyray_runtime.gateway.monitor.node_watch import NodeWatch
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
class _Episode:
    """One spell of one trouble on one node."""

    text: str
    workers: tuple[str, ...] = ()  # those that it concerns; empty for the whole node
    seen: float = field(default_factory=time.monotonic)
    told: "weakref.WeakSet[GatewayJob]" = field(default_factory=weakref.WeakSet)
    delivered: bool = False

    def concerns(self, run: Run, node: NodeWatch) -> bool:
        if run.started is None:
            return False
        return run.started.worker in self.workers if self.workers else run.started.node == node.id


class EarlyWarnings:
    def __init__(
        self, cluster: ClusterWatch, recorder: Recorder, workers: WorkerIndex, actors: ActorWatch
    ) -> None:
        self._cluster, self._recorder, self._workers, self._actors = (
            cluster,
            recorder,
            workers,
            actors,
        )
        # For each node, by the name of the trouble, or the pid whose files run out.
        self._episodes = weakref.WeakKeyDictionary[NodeWatch, dict[str | int, _Episode]]()
        self._spilled = weakref.WeakKeyDictionary[NodeWatch, int]()

    def check(self, node: NodeWatch, runs: Collection[Run]) -> None:
        """`runs` are those of the whole cluster."""
        episodes = self._episodes.setdefault(node, {})
        self._check_silence(node, episodes)
        self._check_memory(node, episodes)
        self._check_files(node, episodes)
        self._check_store(node, episodes)
        self._deliver(node, runs)

    def greet(self, run: Run) -> None:
        """A warning that found no cell to go to, such as an idle actor's, goes to the next."""
        node = self._cluster.nodes.get(run.started.node) if run.started else None
        if node and self._episodes.get(node):
            self._deliver(node, [run])

    def _deliver(self, node: NodeWatch, runs: Collection[Run]) -> None:
        for trouble, episode in self._episodes[node].items():
            for run in runs:
                # Memory can stay high for hours; then only a cell that is heavy itself hears of it.
                due = not episode.delivered or (trouble == "memory" and _is_heavy(run, node))
                if due and episode.concerns(run, node) and run.job not in episode.told:
                    run.job.notify(episode.text)
                    episode.told.add(run.job)
            episode.delivered |= bool(episode.told)

    def _check_silence(self, node: NodeWatch, episodes: dict[str | int, _Episode]) -> None:
        if node.state == "alive":
            episodes.pop("silence", None)
        elif not node.ended and "silence" not in episodes:
            episodes["silence"] = _Episode(
                f"Node {node.name}, where this runs, has not answered for "
                f"{duration(time.time() - node.last_heard)}. If it stays so, Ray gives it up."
            )

    def _check_memory(self, node: NodeWatch, episodes: dict[str | int, _Episode]) -> None:
        if (usage := node.usage) is None:
            return
        limit = int(node.memory_threshold * usage.memory_total)
        if usage.memory_used < MEMORY_SHARES[1] * limit:
            episodes.pop("memory", None)
        elif usage.memory_used >= MEMORY_SHARES[0] * limit:
            by_size = sorted(usage.processes.items(), key=lambda item: -item[1].memory)
            largest = tuple(
                ev.Process(
                    pid, self._workers.process_name(node.id, pid) or f"pid {pid}", use.memory
                )
                for pid, use in by_size[:5]
            )
            pressure = ev.Pressure(
                node=node.id,
                node_name=node.name,
                resource="memory",
                used=usage.memory_used,
                limit=limit,
                largest=largest,
            )
            if "memory" not in episodes:
                self._recorder.add(pressure)
            episodes.setdefault("memory", _Episode("")).text = warning(pressure)

    def _check_files(self, node: NodeWatch, episodes: dict[str | int, _Episode]) -> None:
        pids = node.live_pids()
        for gone in [key for key in episodes if isinstance(key, int) and key not in pids]:
            del episodes[gone]
        for pid in pids:
            count, limit = node.open_files(pid) or (0, None)
            if not limit or count < FILES_SHARES[1] * limit:
                episodes.pop(pid, None)
            elif count >= FILES_SHARES[0] * limit and pid not in episodes:
                pressure = ev.Pressure(
                    node=node.id,
                    node_name=node.name,
                    resource="files",
                    used=count,
                    limit=limit,
                    pid=pid,
                )
                self._recorder.add(pressure)
                name = self._workers.process_name(node.id, pid)
                if node.usage and pid == node.usage.raylet_pid:
                    name = "the raylet"
                episodes[pid] = _Episode(warning(pressure, name), self._concerned(node, pid))

    def _check_store(self, node: NodeWatch, episodes: dict[str | int, _Episode]) -> None:
        if (stats := node.stats) is None:
            return
        on_disk = stats.spilled + stats.overflow
        earlier, self._spilled[node] = self._spilled.get(node, on_disk), on_disk
        episode = episodes.get("store")
        if on_disk <= earlier:
            if episode and time.monotonic() - episode.seen > SPILL_PAUSE_SECONDS:
                del episodes["store"]
        elif episode:
            episode.seen = time.monotonic()
        else:
            pressure = ev.Pressure(
                node=node.id,
                node_name=node.name,
                resource="store",
                used=on_disk,
                limit=stats.store_total,
            )
            self._recorder.add(pressure)
            episodes["store"] = _Episode(warning(pressure))

    def _concerned(self, node: NodeWatch, pid: int) -> tuple[str, ...]:
        """A process's worker, and for a plain actor the worker that made it."""
        worker = self._workers.worker_of(node.id, pid)
        makers = (
            known.facts.owner_worker
            for known in self._actors.by_id.values()
            if known.facts.worker == worker and not known.ours
        )
        return (worker, *makers) if worker else ()


def _is_heavy(run: Run, node: NodeWatch) -> bool:
    use = node.usage.processes.get(run.started.pid) if node.usage and run.started else None
    if run.replica:  # or each of its calls would
        return False
    return bool(use and node.usage and use.memory > _HEAVY_SHARE * node.usage.memory_used)
