"""Living beside a `ray.init()` of the user's own. ipyray itself never imports Ray here."""

import os
import sys
from collections.abc import Callable
from typing import Any

from ipyray_runtime.cluster.registry import ClusterRecord

_displaced: dict[str, str | None] = {}
_warned = False


def point_at(cluster: ClusterRecord | None) -> None:
    """Make a bare `ray.init()` join this cluster, or do what it did before."""
    from ipyray_runtime.cluster.control import ray_access

    while _displaced:
        name, value = _displaced.popitem()
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    if cluster and cluster.kind != "remote":
        for name, value in {"RAY_ADDRESS": cluster.ray_address, **ray_access(cluster)}.items():
            _displaced[name] = os.environ.get(name)
            os.environ[name] = value
        # Ray reads its token once, and an earlier cluster had another.
        loader = getattr(sys.modules.get("ray._raylet"), "AuthenticationTokenLoader", None)
        if loader and not is_driver():
            loader.instance().reset_cache()


def is_driver() -> bool:
    is_initialized = getattr(sys.modules.get("ray"), "is_initialized", None)
    return bool(is_initialized and is_initialized())


def warn_once() -> None:
    global _warned
    if not _warned and _displaced and is_driver():
        _warned = True
        print(
            "`ray.init()` has made this kernel a Ray driver, and Ray ends a driver that loses its "
            "cluster. Ray code inside a %%remote cell carries no such risk; `ray.shutdown()` "
            "ends it here."
        )


def disconnect(cluster: ClusterRecord) -> None:
    """Before the cluster stops, or Ray would end this kernel a minute later."""
    ray = sys.modules.get("ray")
    if ray and is_driver() and ray.get_runtime_context().gcs_address == cluster.ray_address:
        ray.shutdown()
        print("Disconnected this kernel's own `ray.init()`.")


def reducers() -> dict[type, Callable[[Any], tuple[Any, ...]]]:
    """Only Ray's own pickler tells a worker who owns an ObjectRef of this driver's."""
    if not is_driver():
        return {}
    ray = sys.modules["ray"]
    return {ray.ObjectRef: lambda ref: (ray.cloudpickle.loads, (ray.cloudpickle.dumps(ref),))}
