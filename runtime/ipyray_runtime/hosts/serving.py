"""How a program on a host answers the notebook's machine. It needs only the standard library.

The request is one line of JSON on stdin, and stdin's end means that nobody waits any more. Each
line of the answer is JSON with a `status`, or at last a `result` or an `error`.
"""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

_HEARTBEAT_SECONDS = 5.0
_writing = threading.Lock()


def say(**message: Any) -> None:
    line = b"\n" + json.dumps({"ipyray": 1, **message}).encode() + b"\n"
    with _writing:
        while line:
            line = line[os.write(1, line) :]


def read_request() -> dict[str, Any]:
    request: dict[str, Any] = json.loads(sys.stdin.buffer.readline())
    return request


def serve(work: Callable[[], object], expected: type[Exception], *, stay: bool = False) -> None:
    """`work` gets a KeyboardInterrupt if it is given up on. With `stay`, its threads go on."""

    def beat() -> None:
        while True:
            time.sleep(_HEARTBEAT_SECONDS)
            say()

    def await_the_end() -> None:
        while os.read(0, 1):
            pass
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for task in (beat, await_the_end):
            threading.Thread(target=task, daemon=True).start()
        try:
            say(result=work())
        except (expected, OSError) as error:
            say(error=str(error), code=getattr(error, "_code", ""))
        while stay:
            signal.pause()
    except (KeyboardInterrupt, BrokenPipeError):
        sys.exit(1)
