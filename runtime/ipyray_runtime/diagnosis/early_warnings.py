"""Warns of trouble before it kills anything: once, and in the cell that it threatens."""

import time
import weakref
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ipyray_runtime.diagnosis import events as ev
from ipyray_runtime.diagnosis.actor_watch import ActorWatch
from ipyray_runtime.diagnosis.cluster_watch import ClusterWatch
from ipyray_runtime.diagnosis.node_watch import NodeWatch
from ipyray_runtime.diagnosis.phrases import duration
from ipyray_runtime.diagnosis.recorder import Recorder
from ipyray_runtime.diagnosis.roster import Roster
from ipyray_runtime.diagnosis.symptoms import warning

if TYPE_CHECKING:
    from ipyray_runtime.gateway.job import Job
    from ipyray_runtime.gateway.run import Run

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
    told: "weakref.WeakSet[Job]" = field(default_factory=weakref.WeakSet)
    delivered: bool = False


class EarlyWarnings:
    def __init__(
        self, cluster: ClusterWatch, recorder: Recorder, roster: Roster, actors: ActorWatch
    ) -> None:
        self._cluster, self._recorder, self._roster, self._actors = (
            cluster,
            recorder,
            roster,
            actors,
        )
        self._episodes: dict[str, dict[str | int, _Episode]] = {}  # by node, then trouble or pid
        self._spilled: dict[str, int] = {}

    def check(self, runs: Iterable["Run"]) -> None:
        by_node: dict[str, list[Run]] = defaultdict(list)
        for run in runs:
            if run.started:
                by_node[run.started.node].append(run)
        living = {node.id: node for node in self._cluster.nodes.values() if node.state != "dead"}
        self._episodes = {node: self._episodes.get(node, {}) for node in living}
        self._spilled = {node: size for node, size in self._spilled.items() if node in living}
        for node in living.values():
            episodes = self._episodes[node.id]
            self._check_silence(node, episodes)
            self._check_memory(node, episodes)
            self._check_files(node, episodes)
            self._check_store(node, episodes)
            self._deliver(node, by_node[node.id] or [], list(by_node.values()))

    def greet(self, run: "Run") -> None:
        """A warning that found no cell to go to, such as an idle actor's, goes to the next."""
        assert run.started
        if self._episodes.get(run.started.node):
            self._deliver(self._cluster.nodes[run.started.node], [run], [[run]])

    def _deliver(self, node: NodeWatch, here: list["Run"], everywhere: list[list["Run"]]) -> None:
        for trouble, episode in self._episodes[node.id].items():
            runs = here
            if episode.workers:
                anywhere = (run for runs in everywhere for run in runs)
                runs = [
                    run for run in anywhere if run.started and run.started.worker in episode.workers
                ]
            if episode.delivered:
                # Memory can stay high for hours; then only a cell that is heavy itself hears of it.
                runs = [
                    run
                    for run in runs
                    if trouble == "memory" and _is_heavy(run, node) and not run.replica
                ]
            for job in {run.job for run in runs} - set(episode.told):
                job.notify(episode.text)
                episode.told.add(job)
                episode.delivered = True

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
                ev.Process(pid, self._roster.process_name(node.id, pid) or f"pid {pid}", use.memory)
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
                name = self._roster.process_name(node.id, pid)
                if node.usage and pid == node.usage.raylet_pid:
                    name = "the raylet"
                episodes[pid] = _Episode(warning(pressure, name), self._concerned(node, pid))

    def _check_store(self, node: NodeWatch, episodes: dict[str | int, _Episode]) -> None:
        if (stats := node.stats) is None:
            return
        on_disk = stats.spilled + stats.overflow
        earlier, self._spilled[node.id] = self._spilled.get(node.id, on_disk), on_disk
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
        worker = self._roster.worker_of(node.id, pid)
        makers = (
            known.facts.owner_worker
            for known in self._actors.by_id.values()
            if known.facts.worker == worker and not known.ours
        )
        return (worker, *makers) if worker else ()


def _is_heavy(run: "Run", node: NodeWatch) -> bool:
    use = node.usage.processes.get(run.started.pid) if node.usage and run.started else None
    return bool(use and node.usage and use.memory > _HEAVY_SHARE * node.usage.memory_used)
