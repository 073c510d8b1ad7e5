"""The errors that ipyray raises. All derive from `IpyrayError`."""

from ipyray_runtime.errors import (
    ActorDied,
    ClusterLost,
    IpyrayError,
    NotSerializable,
    ObjectLost,
    RemoteTimeout,
    SweepFailed,
    Unschedulable,
    WorkerDied,
)

__all__ = [
    "ActorDied",
    "ClusterLost",
    "IpyrayError",
    "NotSerializable",
    "ObjectLost",
    "RemoteTimeout",
    "SweepFailed",
    "Unschedulable",
    "WorkerDied",
]
