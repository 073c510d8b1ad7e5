"""Checking the keyword arguments that the Python API shares."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from ipyray.cells.request import RunOptions
from ipyray.text import quantities
from ipyray_runtime.registry import ClusterOptions

Read = TypeVar("Read")


def checked(name: str, read: Callable[[object], Read], value: object) -> Read:
    try:
        return read(value)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def run_options_of(
    cpus: float | None,
    gpus: float,
    memory: quantities.Size,
    resources: Mapping[str, float] | None,
    timeout: quantities.Duration | None,
    retries: int,
    node: str,
    isolate: bool,
    pip: Sequence[str],
    env: Mapping[str, str] | None,
    files: Sequence[str],
) -> RunOptions:
    return RunOptions(
        cpus=None if cpus is None else checked("cpus", quantities.share, cpus),
        gpus=checked("gpus", quantities.gpus, gpus),
        memory=checked("memory", quantities.size, memory),
        resources=checked("resources", quantities.resources, resources or {}),
        timeout=0 if timeout is None else checked("timeout", quantities.duration, timeout),
        retries=checked("retries", quantities.count, retries),
        node=node,
        isolate=isolate,
        pip=[pip] if isinstance(pip, str) else list(pip),
        env={str(name): str(value) for name, value in (env or {}).items()},
        files=[files] if isinstance(files, str) else [str(file) for file in files],
    )


def cluster_options(
    nodes: int | None = None,
    cpus: int | None = None,
    gpus: int | None = None,
    memory: quantities.Size | None = None,
    resources: Mapping[str, float] | None = None,
    object_store: quantities.Size | None = None,
    idle_timeout: quantities.Duration | None = None,
) -> ClusterOptions:
    def optional(name: str, read: Callable[[object], Read], value: object) -> Read | None:
        return None if value is None else checked(name, read, value)

    return ClusterOptions(
        nodes=optional("nodes", quantities.node_count, nodes),
        cpus=optional("cpus", quantities.count, cpus),
        gpus=optional("gpus", quantities.count, gpus),
        memory=optional("memory", quantities.size, memory),
        resources=optional("resources", quantities.resources, resources),
        object_store=optional("object_store", quantities.store_size, object_store),
        idle_timeout=optional("idle_timeout", quantities.duration, idle_timeout),
    )
