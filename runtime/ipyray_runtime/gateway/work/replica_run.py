"""What a replica needs to know of a run. `run.py` knows the replica, and so cannot be imported."""

from typing import Protocol

from ipyray_runtime.engine.interface import RayFailure
from ipyray_runtime.protocol import gateway_pb2 as pb


class _Job(Protocol):
    @property
    def spec(self) -> pb.JobSpec: ...

    @property
    def title(self) -> str: ...


class ReplicaRun(Protocol):
    """A `Run` that is a call, or a cell, of an actor."""

    @property
    def id(self) -> str: ...

    @property
    def job(self) -> _Job: ...

    def fail(self, failure: RayFailure | None) -> None: ...

    def retire(self) -> None: ...

    def settle(self, outcome: pb.Ending, /) -> None: ...
