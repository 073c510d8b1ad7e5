"""The views' tables that the gateway's own state gives."""

import re
from dataclasses import dataclass
from typing import Literal

from ipyray_runtime.engine.interface import Engine
from ipyray_runtime.gateway.allocation import Allocation
from ipyray_runtime.gateway.blobs import Blob, Blobs
from ipyray_runtime.gateway.event_loop import now
from ipyray_runtime.gateway.kernels import Kernels
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.table_store import TableStore
from ipyray_runtime.gateway.values import Values
from ipyray_runtime.gateway.work.actors import Actors
from ipyray_runtime.gateway.work.jobs import Jobs
from ipyray_runtime.protocol import INLINE_BYTES
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.payloads import size_of
from ipyray_runtime.protocol.rows import ClusterRow, JobRow, KernelRow, ObjectRow, Owner
from ipyray_runtime.registry import ClusterRecord

# Ray's health is doubted early, though the cluster is given up on only much later.
DOUBT_SECONDS = 3.0
SHOWN_AFTER_SECONDS = 1.0
_RAYS_OWN_RESOURCE = re.compile("^(node:|bundle_|accelerator_type:)|_group_")
_Kind = Literal["kept", "result", "input", "cached"]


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
    allocation: Allocation

    def install(self, tables: TableStore) -> None:
        tables.derive("cluster", lambda: {"cluster": self._cluster()})
        tables.derive("kernels", self._kernels)
        tables.derive("jobs", self._jobs)
        tables.derive("objects", self._objects)

    def _cluster(self) -> ClusterRow:
        cluster = self.cluster
        total = {k: v for k, v in self.nodes.total().items() if not _RAYS_OWN_RESOURCE.search(k)}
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
            "allocation": self.allocation.row(),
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
                    "parts_ended": job.parts_ended - job.parts_cancelled,
                    "owner": _owner_of(job.spec.origin),
                }
        return rows

    def _objects(self) -> dict[str, ObjectRow]:
        rows: dict[str, ObjectRow] = {}
        counted: set[bytes] = set()

        def add(
            key: str, name: str, kind: _Kind, origin: pb.Origin, blobs: list[Blob], small: int = 0
        ) -> None:
            row: ObjectRow = rows.get(key) or {
                "id": key,
                "name": name,
                "kind": kind,
                "type_name": "",
                "size": small,
                "owner": _owner_of(origin),
                "releasable": kind != "input",
            }
            for blob in blobs:
                if blob.digest not in counted:
                    counted.add(blob.digest)
                    row["size"] += blob.size
            if row["size"] or kind == "kept":
                rows[key] = row

        for key, value in self.values.by_key.items():
            if not value.lost:
                add(key, value.kept.name, "kept", value.origin, value.blobs)
                rows[key]["type_name"] = value.kept.type_name
                rows[key]["size"] = size_of(value.kept.payload)
        for job in self.jobs.held.values():
            results = [blob for _, blobs, _ in job.blobs.results.stored for blob in blobs]
            small = job.blobs.results.small_bytes
            small *= small >= INLINE_BYTES  # or every finished job would have a row
            add(job.id, job.spec.name or job.title, "result", job.spec.origin, results, small)
        pinned = [(job.spec, job.blobs.inputs) for job in self.jobs.active.values()]
        pinned += [(actor.spec, actor.inputs) for actor in self.actors.by_name.values()]
        for spec, inputs in pinned:
            for blob in inputs.blobs:
                add(f"input/{spec.id}/{blob.label}", blob.label, "input", spec.origin, [blob])
        for blob in self.blobs.cache.values():
            add(blob.cached_id, blob.label, "cached", blob.origin, [blob])
        return rows


def _owner_of(origin: pb.Origin) -> Owner:
    return {
        "notebook": origin.notebook,
        "cell_id": origin.cell_id,
        "cell_number": origin.cell_number,
    }
