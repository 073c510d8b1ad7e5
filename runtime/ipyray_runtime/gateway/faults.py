"""Turning the gateway's own exceptions into what a client is told."""

from ipyray_runtime.engine.interface import EngineError, RayFailure
from ipyray_runtime.errors import IpyrayError, Unschedulable
from ipyray_runtime.log import logger
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.faults import to_fault


def fault_for(error: BaseException) -> pb.Fault:
    if isinstance(error, IpyrayError):
        return to_fault(error)
    if isinstance(error, EngineError):
        said = pb.Fault(error=IpyrayError.__name__, message=f"Ray failed: {error}")
        return fault_of(error.failure) or said
    logger.error("unexpected failure", exc_info=error)
    message = f"the gateway failed with {type(error).__name__}: {error}; see `%cluster logs`"
    return pb.Fault(error=IpyrayError.__name__, message=message)


def ending_for(error: BaseException) -> pb.Ending:
    return pb.Ending(kind=pb.Ending.FAULT, fault=fault_for(error))


def fault_of(failure: RayFailure | None) -> pb.Fault | None:
    """For failures in which nothing died, and Ray's own words name the cause."""
    if failure and failure.kind == "environment":
        said = "\n".join(failure.text.strip().splitlines()[-12:])
        message = f"its environment (--pip or --env) could not be set up:\n{said}"
        return pb.Fault(error=IpyrayError.__name__, message=message)
    if failure and failure.kind == "unschedulable":
        return pb.Fault(error=Unschedulable.__name__, message=failure.text)
    return None
