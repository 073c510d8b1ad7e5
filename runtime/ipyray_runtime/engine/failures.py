"""Ray's errors, as plain facts."""

from ray import exceptions

from ipyray_runtime.engine.interface import FailureKind, RayFailure

_KINDS: tuple[tuple[FailureKind, tuple[type[BaseException], ...]], ...] = (
    ("cancelled", (exceptions.TaskCancelledError, KeyboardInterrupt)),
    ("out of memory", (exceptions.OutOfMemoryError,)),
    ("node died", (exceptions.NodeDiedError, exceptions.LocalRayletDiedError)),
    ("store full", (exceptions.ObjectStoreFullError, exceptions.OutOfDiskError)),
    ("object lost", (exceptions.ObjectLostError,)),
    ("environment", (exceptions.RuntimeEnvSetupError,)),
    ("unschedulable", (exceptions.TaskUnschedulableError, exceptions.ActorUnschedulableError)),
    ("worker died", (exceptions.WorkerCrashedError, exceptions.RayActorError)),
)


def failure_of(error: BaseException) -> RayFailure:
    cause = error.cause if isinstance(error, exceptions.RayTaskError) else error
    for kind, types in _KINDS:
        if isinstance(cause, types):
            return RayFailure(kind, str(cause))
    return RayFailure("other", f"{type(cause).__name__}: {cause}")
