"""Ray's errors, as plain facts."""

from dataclasses import dataclass
from typing import Literal

from ray import exceptions

Kind = Literal[
    "cancelled",
    "out of memory",
    "node died",
    "worker died",
    "store full",
    "object lost",
    "environment",
    "unschedulable",
    "other",
]

_KINDS: tuple[tuple[Kind, tuple[type[BaseException], ...]], ...] = (
    ("cancelled", (exceptions.TaskCancelledError, KeyboardInterrupt)),
    ("out of memory", (exceptions.OutOfMemoryError,)),
    ("node died", (exceptions.NodeDiedError, exceptions.LocalRayletDiedError)),
    ("store full", (exceptions.ObjectStoreFullError, exceptions.OutOfDiskError)),
    ("object lost", (exceptions.ObjectLostError,)),
    ("environment", (exceptions.RuntimeEnvSetupError,)),
    ("unschedulable", (exceptions.TaskUnschedulableError, exceptions.ActorUnschedulableError)),
    ("worker died", (exceptions.WorkerCrashedError, exceptions.RayActorError)),
)


@dataclass(frozen=True)
class RayFailure:
    """What Ray said. Its text often lists guesses, so it is evidence and not a message."""

    kind: Kind
    text: str

    @classmethod
    def of(cls, error: BaseException) -> "RayFailure":
        cause = error.cause if isinstance(error, exceptions.RayTaskError) else error
        for kind, types in _KINDS:
            if isinstance(cause, types):
                return cls(kind, str(cause))
        return cls("other", f"{type(cause).__name__}: {cause}")


class EngineError(Exception):
    def __init__(self, failure: RayFailure) -> None:
        super().__init__(failure.text)
        self.failure = failure
