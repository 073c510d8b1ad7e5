"""Starts a Tuner's controller beside a worker, and carries its messages to and from the gateway."""

import contextlib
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
from ipyray_runtime.world.pieces import Flat, flatten

if TYPE_CHECKING:
    from ipyray_runtime.worker.context import Context

_EXIT_SECONDS = 10.0


@dataclass
class Handover:
    address: str
    runtime_env: dict[str, Any]
    world: Flat
    inputs: Flat
    source: str
    filename: str
    seed: int
    brief: dict[str, Any]


def run(context: "Context") -> None:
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
        with contextlib.suppress(EOFError, OSError):
            ours.send(_handover(context))
            threading.Thread(target=_pass_on, args=[context, ours, over], daemon=True).start()
            while child.poll() is None or ours.poll():
                if ours.poll(0.25):
                    topic, body = ours.recv()
                    context.send(topic, body)
                    if topic == "ended":
                        over.set()
                        break
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_EXIT_SECONDS)
        if not over.is_set():
            raise WorkerDied(f"Ray Tune's controller (process {child.pid}) {_fate(child)}")
    finally:
        over.set()
        child.kill()  # Ray then ends the job's actors, silent ones too.
        child.wait()


def _handover(context: "Context") -> Handover:
    assert context.visit
    given = {k: v for k, v in context.namespace.items() if k[:2] != "__" and k != "get_ipython"}
    runtime = ray.get_runtime_context()
    return Handover(
        address=runtime.gcs_address,
        runtime_env=dict(runtime.runtime_env),
        world=flatten(context.visit.parcel),
        inputs=flatten(shipping.dumps(given, context.namespace, label="the inputs")),
        source=context.source,
        filename=context.filename,
        seed=context.part.seed,
        brief=json.loads(context.part.brief),
    )


def _pass_on(context: "Context", pipe: Connection, over: threading.Event) -> None:
    with contextlib.suppress(OSError):
        while not over.is_set():
            if message := context.receive(timeout=0.25):
                pipe.send_bytes(message.body)


def _fate(child: subprocess.Popen[bytes]) -> str:
    code = child.returncode
    if code is None:
        return "stopped answering"
    return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
