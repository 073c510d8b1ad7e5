"""Starts a Tuner's controller beside a worker, and carries its messages to and from the gateway."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

import ray

from ipyray_runtime import shipping
from ipyray_runtime.errors import WorkerDied
from ipyray_runtime.log import suppress
from ipyray_runtime.process_state.pieces import Flat, flatten

if TYPE_CHECKING:
    from ipyray_runtime.worker.context import RunContext

_EXIT_SECONDS = 10.0


@dataclass
class Handover:
    address: str
    runtime_env: dict[str, Any]
    process_state: Flat
    inputs: Flat
    source: str
    filename: str
    seed: int
    trial_spec: dict[str, Any]


def run(context: "RunContext") -> None:
    ours, theirs = multiprocessing.Pipe()
    environment = {name: value for name, value in os.environ.items() if name != "RAY_JOB_ID"}
    # Where this process found ipyray: the node itself may have none.
    home = os.path.dirname(sys.modules["ipyray_runtime"].__path__[0])  # noqa: PTH120
    start = (
        f"import sys; sys.path.append({home!r}); "
        f"from {__package__}.controller import main; main({theirs.fileno()})"
    )
    with theirs:
        child = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", start], env=environment, pass_fds=[theirs.fileno()]
        )
    over = threading.Event()
    try:
        with suppress(EOFError, OSError):
            ours.send(_handover(context))
            threading.Thread(target=_pass_on, args=[context, ours, over], daemon=True).start()
            while child.poll() is None or ours.poll():
                if ours.poll(0.25):
                    topic, body = ours.recv()
                    context.send(topic, body)
                    if topic == "ended":
                        over.set()
                        break
        with suppress(subprocess.TimeoutExpired):
            child.wait(_EXIT_SECONDS)
        if not over.is_set():
            raise WorkerDied(f"Ray Tune's controller (process {child.pid}) {_fate(child)}")
    finally:
        over.set()
        child.kill()  # Ray then ends the job's actors, silent ones too.
        child.wait()


def _handover(context: "RunContext") -> Handover:
    assert context.visit
    given = {k: v for k, v in context.namespace.items() if k[:2] != "__" and k != "get_ipython"}
    runtime = ray.get_runtime_context()
    return Handover(
        address=runtime.gcs_address,
        runtime_env=dict(runtime.runtime_env),
        process_state=flatten(context.visit.payload),
        inputs=flatten(shipping.dumps(given, context.namespace, label="the inputs")),
        source=context.source,
        filename=context.filename,
        seed=context.part.seed,
        trial_spec=json.loads(context.part.trial_spec),
    )


def _pass_on(context: "RunContext", pipe: Connection, over: threading.Event) -> None:
    with suppress(OSError):
        while not over.is_set():
            if message := context.receive(timeout=0.25):
                pipe.send_bytes(message.body)


def _fate(child: subprocess.Popen[bytes]) -> str:
    code = child.returncode
    if code is None:
        return "stopped answering"
    return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
