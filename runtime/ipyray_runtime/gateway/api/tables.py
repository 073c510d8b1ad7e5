"""The views' tables that the gateway's own state gives."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from ipyray_runtime.engine.interface import Engine
from ipyray_runtime.gateway.blobs import Blob, Blobs
from ipyray_runtime.gateway.event_loop import now
from ipyray_runtime.gateway.kernels import Kernels
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.table_store import TableStore
from ipyray_runtime.gateway.values import Values
from ipyray_runtime.gateway.work.actor import GatewayActor
from ipyray_runtime.gateway.work.actors import Actors
from ipyray_runtime.gateway.work.job import GatewayJob
from ipyray_runtime.gateway.work.jobs import Jobs
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.payloads import size_of
from ipyray_runtime.protocol.rows import ClusterRow, JobRow, KernelRow, ObjectRow, Owner
from ipyray_runtime.registry import ClusterRecord

# Ray's health is doubted early, though the cluster is given up on only much later.
DOUBT_SECONDS = 3.0
SHOWN_AFTER_SECONDS = 1.0


@dataclass
class GatewayTables:
    cluster: ClusterRecord
    engine: Engine
    nodes: Nodes
    kernels: Kernels
    blobs: Blobs
    values: Values
    jobs: Jobs
    actors: Actors

    def install(self, tables: TableStore) -> None:
        tables.derive("cluster", lambda: {"cluster": self._cluster()})
        tables.derive("kernels", self._kernels)
        tables.derive("jobs", self._jobs)
        tables.derive("objects", self._objects)

    def _cluster(self) -> ClusterRow:
        def shown(resources: dict[str, float]) -> dict[str, float]:
            internal = ("node:", "bundle_", "accelerator_type:")
            return {
                name: amount
                for name, amount in resources.items()
                if not name.startswith(internal) and "_group_" not in name
            }

        cluster, total = self.cluster, shown(self.nodes.total())
        return {
            "id": cluster.id,
            "name": cluster.name,
            "state": "running" if self.nodes.silent_for < DOUBT_SECONDS else "not answering",
            "local": cluster.kind == "local",
            "started": cluster.started,
            "ray_address": self.engine.address,
            "ray_version": self.engine.ray_version,
            "nodes": len(self.nodes.alive),
            "total": total,
            "free": {name: self.nodes.free.get(name, 0.0) for name in total},
        }

    def _kernels(self) -> dict[str, KernelRow]:
        return {
            kernel.hello.kernel: {
                "notebook": kernel.notebook,
                "jupyter_kernel": kernel.hello.jupyter_kernel,
            }
            for kernel in self.kernels.notebooks()
        }

    def _jobs(self) -> dict[str, JobRow]:
        rows: dict[str, JobRow] = {}
        for job in (self.jobs.held | self.jobs.active).values():
            background = job.spec.kind == pb.JobSpec.BACKGROUND
            if not job.is_open and (background or now() - job.submitted_at > SHOWN_AFTER_SECONDS):
                call = job.spec.work.call.attribute
                rows[job.id] = {
                    "id": job.id,
                    "name": job.spec.name or (f"{job.spec.on.name}.{call}" if call else job.title),
                    "background": background,
                    "state": job.state,
                    "detail": job.detail,
                    "submitted": job.submitted,
                    "ended": job.ended,
                    "parts": job.parts,
                    "parts_ended": job.parts_ended,
                    "owner": _owner_of(job.spec.origin),
                }
        return rows

    def _objects(self) -> dict[str, ObjectRow]:
        rows: dict[str, ObjectRow] = {}
        counted: set[bytes] = set()

        def add(
            key: str,
            name: str,
            kind: Literal["kept", "result", "input", "cached"],
            origin: pb.Origin,
            blobs: Iterable[Blob],
        ) -> ObjectRow:
            row: ObjectRow = rows.get(key) or {
                "id": key,
                "name": name,
                "kind": kind,
                "type_name": "",
                "size": 0,
                "owner": _owner_of(origin),
                "releasable": kind != "input",
            }
            for blob in blobs:
                if blob.digest not in counted:
                    counted.add(blob.digest)
                    row["size"] += blob.size
            if row["size"] or kind == "kept":
                rows[key] = row
            return row

        for key, value in self.values.by_key.items():
            if value.lost:
                continue
            row = add(key, value.kept.name, "kept", value.origin, value.blobs)
            row["type_name"], row["size"] = value.kept.type_name, size_of(value.kept.payload)
        for job in self.jobs.held.values():
            results = (blob for _, blobs, _ in job.blobs.results for blob in blobs)
            add(job.id, job.spec.name or job.title, "result", job.spec.origin, results)
        users: list[GatewayJob | GatewayActor] = [
            *self.jobs.active.values(),
            *self.actors.by_name.values(),
        ]
        for user in users:
            for blob in user.blobs.inputs:
                add(
                    f"input/{user.spec.id}/{blob.label}",
                    blob.label,
                    "input",
                    user.spec.origin,
                    [blob],
                )
        for blob in self.blobs.cache.values():
            add(blob.cached_id, blob.label, "cached", blob.origin, [blob])
        return rows


def _owner_of(origin: pb.Origin) -> Owner:
    return {
        "notebook": origin.notebook,
        "cell_id": origin.cell_id,
        "cell_number": origin.cell_number,
    }
