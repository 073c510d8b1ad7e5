"""`input`, `getpass` and `breakpoint`, which prompt in the notebook while that waits."""

import json
import sys
import threading
import time

from ipyray_runtime.protocol import PROMPT
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.worker.capture import routing
from ipyray_runtime.worker.link import RunChannel

_ONLY = "unless a notebook that takes input waits for it"
_one_at_a_time = threading.Lock()


def ask(channel: RunChannel, prompt: str, is_password: bool) -> str:
    with _one_at_a_time:
        capture = routing.current_capture()
        assert capture
        capture.flush()
        body = json.dumps([prompt, is_password]).encode()
        channel.send(pb.Event(message=pb.Message(topic=PROMPT, body=body)))
        # In slices, since an interrupt cannot end another thread's wait.
        while capture.active:
            if channel.inbox.empty():
                time.sleep(0.02)
                continue
            answer, error = json.loads(channel.inbox.get().body)
            if error:
                raise EOFError(error)
            return str(answer)
    raise EOFError("the cell has ended")


def read_line(prompt: object = "") -> str:
    return _read(str(prompt), is_password=False)


def read_password(prompt: str = "Password: ", stream: object = None, **_: object) -> str:
    return _read(prompt, is_password=True)


def _read(prompt: str, *, is_password: bool) -> str:
    if ask := routing.audience().ask:
        return ask(prompt, is_password)
    raise RuntimeError(
        f"A remote cell cannot ask for input, {_ONLY}. Read it in a local cell and use the "
        "variable here."
    )


def stop_at_breakpoint(*_: object, **__: object) -> None:
    if routing.audience().ask is None:
        raise RuntimeError(
            f"A remote cell cannot stop at a breakpoint, {_ONLY}. Run %debug to open this frame."
        )
    from ipyray_runtime.worker.debugger import CellDebugger

    CellDebugger(nosigint=True, readrc=False).set_trace(sys._getframe(1))


def leave_debugger() -> None:
    """At a cell's end, since a step must not lead into the runner."""
    debugger = getattr(sys.gettrace(), "__self__", None)
    if isinstance(debugger, getattr(sys.modules.get("bdb"), "Bdb", ())):
        sys.settrace(None)
