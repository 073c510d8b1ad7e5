"""The views' tables that come from the record and its probes. See protocol/rows.py."""

import os
import time
from collections import deque
from typing import Literal

from ipyray_runtime.explain.causes.node import node_cause
from ipyray_runtime.explain.history import History
from ipyray_runtime.explain.incidents import Incident, explain_incident, incidents
from ipyray_runtime.explain.phrases import full_name, sentence, short_name
from ipyray_runtime.gateway.monitor.cluster_watch import ClusterWatch
from ipyray_runtime.gateway.monitor.node_watch import SAMPLES_HELD, NodeWatch
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.gateway.monitor.worker_index import WorkerIndex, owner_of
from ipyray_runtime.gateway.table_store import TableStore
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol.rows import Casualty, IncidentRow, NodeRow, ObjectRow, SampleRow
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.facts import NoAnswer

INCIDENTS_SHOWN = 200  # of each sort: failures, and normal exits
CASUALTIES_SHOWN = 500
OBJECTS_SHOWN = 50
_SMALLEST_OBJECT = 100 * 1024  # smaller ones are not in the store
_CASUALTY_KINDS: dict[str, Literal["actor", "job", "trial", "value"]] = {
    "actor": "actor",
    "trial": "trial",
    "value": "value",
}


class MonitorTables:
    def __init__(
        self,
        tables: TableStore,
        own_node: str,
        cluster: ClusterWatch,
        recorder: Recorder,
        workers: WorkerIndex,
    ) -> None:
        self._tables, self._own_node = tables, own_node
        self._cluster, self._recorder, self._workers = cluster, recorder, workers
        self._samples: dict[str, deque[tuple[float, str]]] = {}
        self._incidents: dict[str, IncidentRow] = {}
        self._incidents_version = -1
        self._incidents_due = 0.0
        self._objects: dict[str, ObjectRow] = {}
        self._objects_wanted = self._objects_listed = float("-inf")
        tables.derive("nodes", self._node_rows)
        tables.derive("incidents", self._incident_rows)
        tables.derive("ray_objects", self._object_rows)

    def publish_samples(self) -> None:
        tables = self._tables
        for gone in self._samples.keys() - self._cluster.nodes.keys():
            for _, key in self._samples.pop(gone):
                tables.drop("samples", key)
        for node in self._cluster.nodes.values():
            shown = self._samples.setdefault(node.id, deque())
            if node.samples and not (shown and shown[-1][0] == node.samples[-1].time):
                sample = node.samples[-1]
                shown.append((sample.time, f"{node.id}/{sample.time:.0f}"))
                tables.put("samples", shown[-1][1], _sample_row(sample))
                if len(shown) > SAMPLES_HELD:
                    tables.drop("samples", shown.popleft()[1])

    async def list_objects(self, *, now: bool = False) -> None:
        """Makes every worker list its references, so it is done often only for a reader."""
        moment = time.monotonic()
        if not now and moment - self._objects_listed < (
            2 if moment - self._objects_wanted < 10 else 20
        ):
            return
        self._objects_listed = moment
        nodes = [node for node in self._cluster.nodes.values() if node.state == "alive"]
        if not now and not any(
            node.stats and (node.stats.store_used or node.stats.spilled) for node in nodes
        ):
            self._objects = {}
            return
        ours: set[str] = set()
        rows: dict[str, ObjectRow] = {}
        for node in nodes:
            with suppress(NoAnswer):
                for worker in (await node.raylet.stats(objects=True)).workers:
                    if worker.pid == os.getpid() and node.id == self._own_node:
                        ours.update(one.id for one in worker.objects)
                        continue
                    subject = self._workers.last_subject(worker.id)
                    holder = full_name(subject) if subject else f"pid {worker.pid} on {node.name}"
                    for one in worker.objects:
                        if one.size >= _SMALLEST_OBJECT and one.id not in rows:
                            rows[one.id] = _object_row(one.id, one.size, holder, subject)
        largest = sorted(
            (row for row in rows.values() if row["id"] not in ours), key=lambda row: -row["size"]
        )
        self._objects = {row["id"]: row for row in largest[:OBJECTS_SHOWN]}

    def _object_rows(self) -> dict[str, ObjectRow]:
        self._objects_wanted = time.monotonic()
        return self._objects

    def _node_rows(self) -> dict[str, NodeRow]:
        history = self._recorder.history()
        return {node.id: _node_row(node, history) for node in self._cluster.nodes.values()}

    def _incident_rows(self) -> dict[str, IncidentRow]:
        history, began = self._recorder.history(), time.monotonic()
        if self._recorder.version != self._incidents_version and began >= self._incidents_due:
            found = incidents(history).values()
            shown = [one for one in found if not one.normal][-INCIDENTS_SHOWN:]
            shown += [one for one in found if one.normal][-INCIDENTS_SHOWN:]
            self._incidents = {one.cause.key: _incident_row(one, history) for one in shown}
            self._incidents_version = self._recorder.version
            # However fast actors die, this takes a twentieth of the gateway's time at most.
            self._incidents_due = began + 20 * (time.monotonic() - began)
        return self._incidents


def _node_row(node: NodeWatch, history: History) -> NodeRow:
    cause = node_cause(history, node.id) if node.state != "alive" else None
    sample = node.sample()
    return {
        "id": node.id,
        "name": node.name,
        "address": node.facts.address,
        "state": node.state,
        "cause": cause.title.partition(": ")[2] if cause else "",
        "last_heard": node.last_heard,
        "resources": {
            name: amount
            for name, amount in node.facts.resources.items()
            if not name.startswith("node:")
        },
        "cpu_percent": sample.cpu_percent,
        "gpu_percent": sample.gpu_percent,
        "memory_used": sample.memory_used,
        "memory_total": sample.memory_total,
        "open_files": sample.open_files,
        "open_files_limit": sample.open_files_limit,
        "store_used": sample.store_used,
        "store_total": sample.store_total,
        "spilled": sample.spilled,
    }


def _sample_row(sample: ev.Sample) -> SampleRow:
    return {
        "node": sample.node,
        "time": sample.time,
        "cpu_percent": sample.cpu_percent,
        "gpu_percent": sample.gpu_percent,
        "memory_used": sample.memory_used,
        "open_files": sample.open_files,
        "store_used": sample.store_used,
        "spilled": sample.spilled,
    }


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
    casualties: list[Casualty] = [
        {
            "kind": _CASUALTY_KINDS.get(loss.subject.kind, "job"),
            "name": _casualty_name(loss.subject),
            "time": loss.time,
            "restarted": loss.again,
            "owner": owner_of(loss.maker or loss.subject),
        }
        for loss in losses[:CASUALTIES_SHOWN]
    ]
    title = cause.title
    if cause.kind == "node":
        name = history.all(ev.NodeEvent, node=cause.node)[-1].node_name
        node: Casualty = {
            "kind": "node",
            "name": name,
            "time": cause.time,
            "restarted": False,
            "owner": None,
        }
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


def _casualty_name(subject: ev.Subject) -> str:
    plain = subject.kind in ("actor", "value", "job") and subject.name and not subject.label
    return subject.name if plain else short_name(subject).replace("`", "")
