"""What the runner asks of Ray, from inside a worker."""

import functools
import os
from typing import Any

import ray
from ray.actor import ActorHandle

from ipyray_runtime.engine.failures import failure_of
from ipyray_runtime.engine.interface import EngineError
from ipyray_runtime.protocol import gateway_pb2 as pb

REFERENCE_TYPES = (ray.ObjectRef, ActorHandle)


@functools.cache
def identity() -> pb.Started:
    context = ray.get_runtime_context()
    return pb.Started(node=context.get_node_id(), worker=context.get_worker_id(), pid=os.getpid())


def gpus() -> list[str]:
    """Those that Ray has reserved for this task or actor."""
    return sorted(map(str, ray.get_gpu_ids()), key=lambda gpu: (len(gpu), gpu))


def is_actor() -> bool:
    return ray.get_runtime_context().get_actor_id() is not None


def process_has_ended(pid: int) -> bool:
    import psutil  # a node may have only Ray's copy, which importing Ray puts on the path

    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True


def fetch(stored: Any) -> Any:
    """The value behind an ObjectRef. A call between workers passes the value itself."""
    if not isinstance(stored, ray.ObjectRef):
        return stored
    try:
        return ray.get(stored)
    except ray.exceptions.RayError as error:
        raise EngineError(failure_of(error)) from None


def first_ready(stored: list[Any], timeout: float | None) -> int | None:
    ready, _ = ray.wait(stored, timeout=timeout)
    return stored.index(ready[0]) if ready else None


def name_reference(reference: Any) -> tuple[str, str]:
    """A key that is the same wherever the reference goes, and words for people."""
    if isinstance(reference, ActorHandle):
        key = reference._actor_id.hex()
        kind = reference._ray_actor_creation_function_descriptor.class_name
        return key, f"Ray actor {kind} {key[:8]}"
    return reference.hex(), f"Ray ObjectRef {reference.hex()[:8]}"


def actor_names(namespace: str) -> list[str]:
    named = ray.util.list_named_actors(all_namespaces=True)
    return [actor["name"] for actor in named if actor["namespace"] == namespace]


def find_actor(name: str, namespace: str) -> Any | None:
    try:
        return ray.get_actor(name, namespace)
    except ValueError:  # how Ray says that there is none
        return None
