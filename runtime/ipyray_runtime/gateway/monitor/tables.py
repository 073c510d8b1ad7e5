"""The views' tables that come from the record and its probes. See protocol/rows.py."""

import os
import time
from collections import deque
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from ipyray_runtime.engine.interface import RayNode
from ipyray_runtime.explain.causes.node import node_cause
from ipyray_runtime.explain.history import History
from ipyray_runtime.explain.incidents import Incident, explain_incident, incidents
from ipyray_runtime.explain.phrases import full_name, sentence, short_name
from ipyray_runtime.gateway.monitor.cluster_watch import ClusterWatch
from ipyray_runtime.gateway.monitor.gpu_watch import GpuWatch
from ipyray_runtime.gateway.monitor.node_watch import SAMPLES_HELD, NodeWatch
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.gateway.monitor.worker_index import WorkerIndex, owner_of
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.table_store import TableStore
from ipyray_runtime.protocol.rows import (
    Casualty,
    GpuRow,
    IncidentRow,
    NodeRow,
    ObjectRow,
    SampleRow,
)
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.facts import NoAnswer
from ipyray_runtime.record.probe_log import may_fail

INCIDENTS_SHOWN = 200  # of each sort: failures, and normal exits
CASUALTIES_SHOWN = 500
OBJECTS_SHOWN = 50
_SMALLEST_OBJECT = 100 * 1024  # smaller ones are not in the store
_Row = TypeVar("_Row", NodeRow, SampleRow)


@dataclass
class MonitorTables:
    tables: TableStore
    nodes: Nodes
    cluster_watch: ClusterWatch
    recorder: Recorder
    workers: WorkerIndex
    gpu_watch: GpuWatch

    def __post_init__(self) -> None:
        self._samples: dict[str, deque[tuple[float, str]]] = {}
        self._incidents: dict[str, IncidentRow] = {}
        self._incidents_version = -1
        self._incidents_due = 0.0
        self._objects: dict[str, ObjectRow] = {}
        self._objects_wanted = self._objects_listed = float("-inf")
        self.tables.derive("nodes", self._node_rows)
        self.tables.derive("incidents", self._incident_rows)
        self.tables.derive("ray_objects", self._object_rows)

    def publish_samples(self) -> None:
        for gone in self._samples.keys() - self.cluster_watch.nodes.keys():
            for _, key in self._samples.pop(gone):
                self.tables.drop("samples", key)
        for node in self.cluster_watch.nodes.values():
            shown = self._samples.setdefault(node.id, deque())
            if node.samples and not (shown and shown[-1][0] == node.samples[-1].time):
                sample = node.samples[-1]
                shown.append((sample.time, f"{node.id}/{sample.time:.0f}"))
                self.tables.put("samples", shown[-1][1], _row(SampleRow, vars(sample)))
                if len(shown) > SAMPLES_HELD:
                    self.tables.drop("samples", shown.popleft()[1])

    async def list_objects(self, *, now: bool = False) -> None:
        """Makes every worker list its references, so it is done often only for a reader."""
        moment = time.monotonic()
        pause = 2 if moment - self._objects_wanted < 10 else 20
        if not now and moment - self._objects_listed < pause:
            return
        self._objects_listed = moment
        nodes = [node for node in self.cluster_watch.nodes.values() if node.state == "alive"]
        stores = [node.stats for node in nodes if node.stats]
        if not now and not any(one.store_used or one.spilled_ever for one in stores):
            self._objects = {}
            return
        ours: set[str] = set()
        rows: dict[str, ObjectRow] = {}
        for node in nodes:
            with may_fail("listing objects", NoAnswer):
                for worker in (await node.raylet.stats(objects=True)).workers:
                    if worker.pid == os.getpid() and node.id == self.nodes.own:
                        ours.update(one.id for one in worker.objects)
                        continue
                    subject = self.workers.subjects.get(worker.id)
                    holder = full_name(subject) if subject else f"pid {worker.pid} on {node.name}"
                    for key, size in worker.objects:
                        if size >= _SMALLEST_OBJECT and key not in rows:
                            rows[key] = _object_row(key, size, holder, subject)
        largest = sorted(
            (key for key in rows if key not in ours), key=lambda key: -rows[key]["size"]
        )
        self._objects = {key: rows[key] for key in largest[:OBJECTS_SHOWN]}

    def _object_rows(self) -> dict[str, ObjectRow]:
        self._objects_wanted = time.monotonic()
        return self._objects

    def _node_rows(self) -> dict[str, NodeRow]:
        history, watched = self.recorder.history(), self.cluster_watch.nodes
        # The gateway knows a node, and gives it work, a moment before its watch begins.
        new = {node.id: _new_node_row(node) for node in self.nodes.alive if node.id not in watched}
        gpus = self.gpu_watch.rows
        return {node.id: _node_row(node, history, gpus(node)) for node in watched.values()} | new

    def _incident_rows(self) -> dict[str, IncidentRow]:
        history, began = self.recorder.history(), time.monotonic()
        if self.recorder.version != self._incidents_version and began >= self._incidents_due:
            found = incidents(history).values()
            shown = [one for one in found if not one.normal][-INCIDENTS_SHOWN:]
            shown += [one for one in found if one.normal][-INCIDENTS_SHOWN:]
            self._incidents = {one.cause.key: _incident_row(one, history) for one in shown}
            self._incidents_version = self.recorder.version
            # However fast actors die, this takes a twentieth of the gateway's time at most.
            self._incidents_due = began + 20 * (time.monotonic() - began)
        return self._incidents


def _row(shape: type[_Row], values: dict[str, Any]) -> _Row:
    return cast(_Row, {name: values[name] for name in shape.__annotations__})


def _node_row(node: NodeWatch, history: History, gpus: list[GpuRow]) -> NodeRow:
    cause = node_cause(history, node.id) if node.state != "alive" else None
    own = {
        "id": node.id,
        "gpus": gpus,
        "name": node.name,
        "address": node.facts.address,
        "state": node.state,
        "cause": cause.fate if cause else "",
        "last_heard": node.last_heard,
        "resources": _offered(node.facts.resources),
    }
    return _row(NodeRow, vars(node.sample()) | own)


def _new_node_row(node: RayNode) -> NodeRow:
    own = {"state": "alive", "cause": "", "last_heard": time.time(), "gpus": []}
    unmeasured = vars(ev.Sample(node=node.id, node_name=node.name))
    return _row(NodeRow, unmeasured | vars(node) | own | {"resources": _offered(node.resources)})


def _offered(resources: dict[str, float]) -> dict[str, float]:
    return {key: amount for key, amount in resources.items() if not key.startswith("node:")}


def _object_row(key: str, size: int, holder: str, subject: ev.Subject | None) -> ObjectRow:
    return {
        "id": key,
        "name": f"held by {holder}".replace("`", ""),
        "kind": "ray",
        "type_name": "",
        "size": size,
        "owner": owner_of(subject),
        "releasable": False,
    }


def _incident_row(incident: Incident, history: History) -> IncidentRow:
    cause = incident.cause
    losses = [loss for loss in incident.losses if loss.subject.kind != "call"]
    casualties = [_casualty(loss) for loss in losses[:CASUALTIES_SHOWN]]
    title = cause.title
    if cause.kind == "node":
        name = history.all(ev.NodeEvent, node=cause.node)[-1].node_name
        node = Casualty(kind="node", name=name, time=cause.time, restarted=False, owner=None)
        casualties.insert(0, node)
    elif losses and cause.kind != "cluster":
        first = min(losses, key=lambda loss: loss.reason == "owner")
        clause = cause.clause if cause.kind != "memory" else cause.title
        title = f"{sentence(short_name(first.subject))}: {clause}"
    return {
        "id": cause.key,
        "time": cause.time,
        "title": title.replace("`", ""),
        "normal": incident.normal,
        "explanation": str(explain_incident(incident, history)),
        "casualties": casualties,
    }


def _casualty(loss: ev.Loss) -> Casualty:
    subject = loss.subject
    plain = subject.kind in ("actor", "value", "job") and subject.name and not subject.label
    return {
        "kind": "job" if subject.kind == "cell" or subject.kind == "call" else subject.kind,
        "name": subject.name if plain else short_name(subject).replace("`", ""),
        "time": loss.time,
        "restarted": loss.again,
        "owner": owner_of(loss.maker or subject),
    }
