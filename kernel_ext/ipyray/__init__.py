"""Use a Ray cluster from a notebook: `%load_ext ipyray`, or the functions here from a script."""

import importlib
from typing import TYPE_CHECKING, Any

from ipyray import errors
from ipyray_runtime.sweeps import tune

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from ipyray.api.actors import actor_logs, kill_actor, restart_actor
    from ipyray.api.autoremote import autoremote, local
    from ipyray.api.clusters import attach, cluster, clusters, detach, restart, start, stop
    from ipyray.api.functions import RemoteFunction, actor, remote, sweep
    from ipyray.api.libraries import Library, LibrarySetting
    from ipyray.api.names import get
    from ipyray.api.setups import setup
    from ipyray.api.tuners import tuner
    from ipyray.cells.explanation import Explanation, why
    from ipyray.handles.actor import Actor, ActorGroup, ActorMethod
    from ipyray.handles.cluster import Cluster
    from ipyray.handles.job import Job
    from ipyray.handles.ref import Ref
    from ipyray.sweeps.comparison import Comparison, compare
    from ipyray.sweeps.handle import Sweep
    from ipyray.sweeps.stored import delete_sweep, load_sweep
    from ipyray.sweeps.trial import Trial

__version__ = "0.2.0"

__all__ = [
    "Actor",
    "ActorGroup",
    "ActorMethod",
    "Cluster",
    "Comparison",
    "Explanation",
    "Job",
    "Library",
    "LibrarySetting",
    "Ref",
    "RemoteFunction",
    "Sweep",
    "Trial",
    "actor",
    "actor_logs",
    "attach",
    "autoremote",
    "cluster",
    "clusters",
    "compare",
    "delete_sweep",
    "detach",
    "errors",
    "get",
    "kill_actor",
    "load_sweep",
    "local",
    "remote",
    "restart",
    "restart_actor",
    "setup",
    "start",
    "stop",
    "sweep",
    "tune",
    "tuner",
    "why",
]

# Each name is imported on first use, which keeps `%load_ext ipyray` quick.
_HOMES = {
    "api.actors": ("actor_logs", "kill_actor", "restart_actor"),
    "api.autoremote": ("autoremote", "local"),
    "api.clusters": ("attach", "cluster", "clusters", "detach", "restart", "start", "stop"),
    "api.functions": ("RemoteFunction", "actor", "remote", "sweep"),
    "api.libraries": ("Library", "LibrarySetting"),
    "api.names": ("get",),
    "api.setups": ("setup",),
    "api.tuners": ("tuner",),
    "cells.explanation": ("Explanation", "why"),
    "handles.actor": ("Actor", "ActorGroup", "ActorMethod"),
    "handles.cluster": ("Cluster",),
    "handles.job": ("Job",),
    "handles.ref": ("Ref",),
    "sweeps.comparison": ("Comparison", "compare"),
    "sweeps.handle": ("Sweep",),
    "sweeps.stored": ("delete_sweep", "load_sweep"),
    "sweeps.trial": ("Trial",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"ipyray.{module}"), name)
    raise AttributeError(f"module 'ipyray' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: "InteractiveShell") -> None:
    from ipyray import extension

    extension.load(shell)


def unload_ipython_extension(shell: "InteractiveShell") -> None:
    from ipyray import extension

    extension.unload(shell)
