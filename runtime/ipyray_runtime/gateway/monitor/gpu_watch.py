"""Who is on each GPU: for the views, for a GPU's errors, and for idle workers to give way."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ipyray_runtime.engine.private_machine import GpuUse
from ipyray_runtime.explain.phrases import full_name
from ipyray_runtime.gateway.monitor.node_watch import NodeWatch
from ipyray_runtime.gateway.monitor.worker_index import WorkerIndex, actor_subject, run_subject
from ipyray_runtime.gateway.work.actors import Actors
from ipyray_runtime.gateway.work.gpu_workers import GpuWorkers
from ipyray_runtime.gateway.work.run import Run
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.rows import GpuRow
from ipyray_runtime.record import events as ev

_OTHERS_NAMED = 6


class _Holder(NamedTuple):
    name: str
    worker: str
    pid: int
    gpus: list[str]


@dataclass
class GpuWatch:
    runs: dict[str, Run]
    actors: Actors
    workers: WorkerIndex
    idle: GpuWorkers | None = None
    # By node: its raylet's last report, and the GPU tasks in the last two. One of our own has no
    # name either, until its run has begun.
    _unnamed: dict[str, tuple[object, set[str], set[str]]] = field(default_factory=dict)

    def rows(self, node: NodeWatch) -> list[GpuRow]:
        if node.state == "dead" or not (ids := _ids(node)):
            return []
        holders = self._holders(node)

        def row(gpu: str) -> GpuRow:
            use = _measured(node).get(gpu)
            return {
                "id": gpu,
                "model": use.model if use else "",
                "percent": use and use.percent,
                "memory_used": use and use.memory_used,
                "memory_total": use and use.memory_total,
                "held_by": [one.name.replace("`", "") for one in holders if gpu in one.gpus],
            }

        return list(map(row, ids))

    def clear_for_plain_ray(self, node: NodeWatch) -> None:
        stats, before, now = self._unnamed.get(node.id, (None, set(), set()))
        if node.stats is not stats:
            workers = node.stats.workers if node.stats else ()
            before, now = now, {one.id for one in workers if one.gpus and one.busy}
            if any("GPU" in run.demands[0] and not run.started for run in self.runs.values()):
                now = set()
            self._unnamed[node.id] = node.stats, before, now
        for holder in self._plain(node):
            if self.idle:
                self.idle.clear(holder.worker, node.id, holder.gpus)

    def failure(self, run: Run, node: NodeWatch, memory: pb.GpuMemory) -> ev.GpuFailed:
        assert run.started
        pid, measured = run.started.pid, _measured(node)
        unreserved = [gpu for gpu, use in measured.items() if pid in use.processes]
        gpus = list(run.started.gpus) or unreserved
        uses = [measured[gpu] for gpu in gpus if gpu in measured]
        holders = (one for one in self._holders(node) if set(one.gpus) & set(gpus))
        others = {one.pid: ev.Process(one.pid, one.name, 0) for one in holders}
        for use in uses:
            for other, held in use.processes.items():
                name = self.workers.process_name(node.id, other) or f"pid {other}"
                known = others.get(other, ev.Process(other, name, 0))
                others[other] = known._replace(memory=known.memory + held)
        others.pop(pid, None)
        return ev.GpuFailed(
            **node.where,
            pid=pid,
            gpu=f"GPU {', '.join(gpus)} of {node.name}" if gpus else f"a GPU of {node.name}",
            total=sum(use.memory_total for use in uses),
            allocated=memory.allocated,
            variables=dict(memory.variables),
            others=tuple(sorted(others.values(), key=lambda one: -one.memory)[:_OTHERS_NAMED]),
        )

    def _holders(self, node: NodeWatch) -> list[_Holder]:
        return [*self._ours(node), *self._plain(node)]

    def _ours(self, node: NodeWatch) -> Iterator[_Holder]:
        tasks = [(it.started, run_subject(it)) for it in self.runs.values() if not it.replica]
        living = (replica for replica in self.actors.replicas() if replica.state != "dead")
        for started, subject in (*tasks, *((it.started, actor_subject(it)) for it in living)):
            if started and started.node == node.id and started.gpus:
                yield _Holder(full_name(subject), started.worker, started.pid, list(started.gpus))

    def _plain(self, node: NodeWatch) -> Iterator[_Holder]:
        """Plain Ray's tasks and actors. The raylet knows a GPU only by its place on the node."""
        _, before, now = self._unnamed.get(node.id, (None, set(), set()))
        for worker in node.stats.workers if node.stats else ():
            subject = self.workers.subjects.get(worker.id)
            is_plain = not subject.notebook if subject else worker.id in before & now
            if worker.gpus and is_plain:
                name = full_name(subject) if subject else f"a Ray task (pid {worker.pid})"
                gpus = [gpu for slot, gpu in enumerate(_ids(node)) if slot in worker.gpus]
                yield _Holder(name, worker.id, worker.pid, gpus)


def _measured(node: NodeWatch) -> dict[str, GpuUse]:
    return node.usage.devices if node.usage else {}


def _ids(node: NodeWatch) -> list[str]:
    """A logical GPU has a row too, with no figures."""
    count = int(node.facts.resources.get("GPU", 0))
    measured = list(_measured(node)) if count else []
    return measured if len(measured) >= count else list(map(str, range(count)))
