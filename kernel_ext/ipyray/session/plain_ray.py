"""Living beside a `ray.init()` of the user's own. ipyray itself never imports Ray here."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ipyray_runtime.registry import ClusterRecord

_users_variables: dict[str, str | None] = {}
_out_of_reach = ""  # the chosen cluster's name, if only its gateway can be reached
_warned: set[str] = set()


def point_at(cluster: ClusterRecord | None) -> None:
    """Make a bare `ray.init()` join this cluster, or do what it did before."""
    from ipyray_runtime.cluster.control import ray_access

    global _out_of_reach
    _out_of_reach = cluster.name if cluster and cluster.kind == "remote" else ""
    _set(_users_variables)
    _users_variables.clear()
    if cluster and cluster.kind != "remote":
        for name, value in {"RAY_ADDRESS": cluster.ray_address, **ray_access(cluster)}.items():
            _users_variables[name] = os.environ.get(name)
            os.environ[name] = value
        # Ray reads its token once, and an earlier cluster had another.
        loader = getattr(sys.modules.get("ray._raylet"), "AuthenticationTokenLoader", None)
        if loader and not is_driver():
            loader.instance().reset_cache()


@contextlib.contextmanager
def users_own_settings() -> Iterator[None]:
    """For looking for another cluster, to which the present one's address and token must not go."""
    ours = {name: os.environ.get(name) for name in _users_variables}
    _set(_users_variables)
    try:
        yield
    finally:
        _set(ours)


def _set(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})


def is_driver() -> bool:
    is_initialized = getattr(sys.modules.get("ray"), "is_initialized", None)
    return bool(is_initialized and is_initialized())


def warn_once() -> None:
    if _out_of_reach:
        warning = (
            f"`ray.init()` does not join cluster `{_out_of_reach}` from this machine, "
            "so this kernel's own Ray calls do not go there. Put Ray code inside a %%remote cell."
        )
    elif _users_variables:
        warning = (
            "`ray.init()` has made this kernel a Ray driver, and Ray ends a driver that loses its "
            "cluster. Ray code inside a %%remote cell carries no such risk; `ray.shutdown()` "
            "ends it here."
        )
    else:
        return
    if warning not in _warned and is_driver():
        _warned.add(warning)
        print(warning)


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
