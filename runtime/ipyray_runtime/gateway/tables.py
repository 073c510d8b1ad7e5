"""The views' tables that the gateway's own state gives."""

import time
from collections.abc import Iterable
from typing import Literal

from ipyray_runtime.gateway.actors import GatewayActor
from ipyray_runtime.gateway.blobs import Blob
from ipyray_runtime.gateway.core import Gateway
from ipyray_runtime.gateway.job import GatewayJob
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.payloads import size_of
from ipyray_runtime.protocol.rows import ClusterRow, JobRow, KernelRow, ObjectRow, Owner

# Ray's health is doubted early, though the cluster is given up on only much later.
DOUBT_SECONDS = 3.0
SHOWN_AFTER_SECONDS = 1.0


def install(gateway: Gateway) -> None:
    gateway.tables.derive("cluster", lambda: {"cluster": _cluster(gateway)})
    gateway.tables.derive("kernels", lambda: _kernels(gateway))
    gateway.tables.derive("jobs", lambda: _jobs(gateway))
    gateway.tables.derive("objects", lambda: _objects(gateway))


def owner_of(origin: pb.Origin) -> Owner:
    return {
        "notebook": origin.notebook,
        "cell_id": origin.cell_id,
        "cell_number": origin.cell_number,
    }


def cached_id(blob: Blob) -> str:
    return f"cached/{blob.origin.kernel}/{blob.label}"


def _cluster(gateway: Gateway) -> ClusterRow:
    def shown(resources: dict[str, float]) -> dict[str, float]:
        internal = ("node:", "bundle_", "accelerator_type:")
        return {
            name: amount
            for name, amount in resources.items()
            if not name.startswith(internal) and "_group_" not in name
        }

    cluster, total = gateway.cluster, shown(gateway.nodes.total())
    return {
        "id": cluster.id,
        "name": cluster.name,
        "state": "running" if gateway.nodes.silent_for < DOUBT_SECONDS else "not answering",
        "local": cluster.kind == "local",
        "started": cluster.started,
        "ray_address": gateway.engine.address,
        "ray_version": gateway.engine.ray_version,
        "nodes": len(gateway.nodes.alive),
        "total": total,
        "free": {name: gateway.nodes.free.get(name, 0.0) for name in total},
    }


def _kernels(gateway: Gateway) -> dict[str, KernelRow]:
    return {
        kernel.hello.kernel: {
            "notebook": kernel.notebook,
            "jupyter_kernel": kernel.hello.jupyter_kernel,
        }
        for kernel in gateway.kernels.notebooks()
    }


def _jobs(gateway: Gateway) -> dict[str, JobRow]:
    rows: dict[str, JobRow] = {}
    for job in (gateway.jobs.held | gateway.jobs.active).values():
        background = job.spec.kind == pb.JobSpec.BACKGROUND
        if not job.is_open and (background or time.time() - job.submitted > SHOWN_AFTER_SECONDS):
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
                "owner": owner_of(job.spec.origin),
            }
    return rows


def _objects(gateway: Gateway) -> dict[str, ObjectRow]:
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
            "owner": owner_of(origin),
            "releasable": kind != "input",
        }
        for blob in blobs:
            if blob.digest not in counted:
                counted.add(blob.digest)
                row["size"] += blob.size
        if row["size"] or kind == "kept":
            rows[key] = row
        return row

    for key, value in gateway.values.by_key.items():
        if value.lost:
            continue
        row = add(key, value.kept.name, "kept", value.origin, value.blobs)
        row["type_name"], row["size"] = value.kept.type_name, size_of(value.kept.payload)
    for job in gateway.jobs.held.values():
        results = (blob for _, blobs, _ in job.blobs.results for blob in blobs)
        add(job.id, job.spec.name or job.title, "result", job.spec.origin, results)
    users: list[GatewayJob | GatewayActor] = [
        *gateway.jobs.active.values(),
        *gateway.actors.by_name.values(),
    ]
    for user in users:
        for blob in user.blobs.inputs:
            add(f"input/{user.spec.id}/{blob.label}", blob.label, "input", user.spec.origin, [blob])
    for blob in gateway.blobs.cache.values():
        add(cached_id(blob), blob.label, "cached", blob.origin, [blob])
    return rows
