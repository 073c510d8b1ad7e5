"""The errors that users see. They are public as `ipyray.errors`, and workers raise them too."""

import enum
from typing import Self


class ErrorCode(enum.StrEnum):
    """What a program must tell apart within one class of error. It never reads the message."""

    OTHERS_HAVE_WORK = "others_have_work"
    LOGIN_REFUSED = "login_refused"  # by ssh or its host; trying again would change nothing
    LINK_DOWN = "link_down"  # an ssh connection was lost, or could not be made
    NOT_LOADED = "not_loaded"  # a value arrived, and could not be unpickled
    SEND_WHOLE = "send_whole"  # a submission refers to settings that the gateway no longer has
    INPUT_GONE = "input_gone"  # the message is only its key, since the kernel knows its name


class IpyrayError(Exception):
    """The base of every error that ipyray raises."""

    _code = ""

    def _with_code(self, code: str) -> Self:
        self._code = code
        return self

    def _render_traceback_(self) -> list[str]:
        # IPython shows these lines in place of a traceback, whose frames would all be ours.
        return [f"\x1b[31m{type(self).__name__}\x1b[0m: {self}"]


class ClusterLost(IpyrayError):
    """The cluster has stopped, died or stopped answering."""


class WorkerDied(IpyrayError):
    """The process that ran a cell ended before the cell did."""


class ActorDied(IpyrayError):
    """An actor's process has ended."""


class ObjectLost(IpyrayError):
    """A value that was on the cluster is no longer there."""


class Unschedulable(IpyrayError):
    """No node of the cluster can ever meet a request."""


class NotSerializable(IpyrayError):
    """A value cannot travel between the notebook and the cluster."""


class RemoteTimeout(IpyrayError, TimeoutError):
    """Remote work, or the wait for it, ran out of time."""


class SweepFailed(IpyrayError):
    """A sweep stopped because its trials cannot succeed."""


_ALL: list[type[IpyrayError]] = [IpyrayError, *IpyrayError.__subclasses__()]
BY_NAME = {error.__name__: error for error in _ALL}
for _error in _ALL:
    _error.__module__ = "ipyray.errors"
