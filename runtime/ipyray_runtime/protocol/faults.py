"""ipyray's errors as messages, and back."""

from ipyray_runtime.errors import BY_NAME, IpyrayError
from ipyray_runtime.protocol import gateway_pb2 as pb


def to_fault(error: IpyrayError) -> pb.Fault:
    public = next(kind for kind in type(error).__mro__ if kind in BY_NAME.values())
    return pb.Fault(error=public.__name__, message=str(error), code=error._code)


def to_error(fault: pb.Fault) -> IpyrayError:
    return BY_NAME.get(fault.error, IpyrayError)(fault.message)._with_code(fault.code)


def never_began() -> pb.Ending:
    return pb.Ending(kind=pb.Ending.CANCELLED, detail="It had not begun, and will not run.")
