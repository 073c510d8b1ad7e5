"""Starts a Tuner's controller beside a worker, and carries its messages to and from the gateway."""

import json
import os
import pickle
import select
import socket
import subprocess
import sys
import threading
from dataclasses import dataclass
from typing import Any

from ipyray_runtime import shipping
from ipyray_runtime.engine import tuner_job
from ipyray_runtime.errors import WorkerDied
from ipyray_runtime.explain import phrases
from ipyray_runtime.log import suppress
from ipyray_runtime.process_state.pieces import Flat, flatten
from ipyray_runtime.protocol import framing
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.sweeps.trial_spec import FUNCTION
from ipyray_runtime.worker.context import RunContext

_EXIT_SECONDS = 10.0


@dataclass
class ControllerInputs:
    """The first message to the controller, pickled."""

    connection: dict[str, Any]
    process_state: Flat
    inputs: Flat
    source: str
    filename: str
    seed: int
    experiment: dict[str, Any]


def run(context: RunContext) -> None:
    ours, theirs = socket.socketpair()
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
            ours.sendall(framing.frame(pickle.dumps(_inputs(context))))
            threading.Thread(target=_pass_on, args=[context, ours, over], daemon=True).start()
            readable = select.poll()
            readable.register(ours, select.POLLIN)
            while not over.is_set() and (child.poll() is None or readable.poll(0)):
                if readable.poll(250):
                    message = pb.Message.FromString(framing.receive(ours))
                    context.send(message.topic, message.body)
                    if message.topic == "ended":
                        over.set()
        with suppress(subprocess.TimeoutExpired):
            child.wait(_EXIT_SECONDS)
        if not over.is_set():
            how = "stopped answering" if child.poll() is None else phrases.ending(child.returncode)
            raise WorkerDied(f"Ray Tune's controller (process {child.pid}) {how}")
    finally:
        over.set()
        child.kill()  # Ray then ends the job's actors, silent ones too.
        child.wait()
        ours.close()


def _inputs(context: RunContext) -> ControllerInputs:
    assert context.process_state
    given = {
        name: value
        for name, value in context.namespace.items()
        if name == FUNCTION or not (name[:2] == name[-2:] == "__" or name == "get_ipython")
    }
    # The functions' globals are among them, and must be the cell's own.
    inputs = shipping.dumps(given, context.namespace, label="the inputs", with_globals=False)
    return ControllerInputs(
        connection=tuner_job.connection(),
        process_state=context.process_state.for_another_process(random=True),
        inputs=flatten(inputs),
        source=context.source,
        filename=context.filename,
        seed=context.part.seed,
        experiment=json.loads(context.part.trial_spec),
    )


def _pass_on(context: RunContext, channel: socket.socket, over: threading.Event) -> None:
    with suppress(OSError):
        while not over.is_set():
            if message := context.receive(timeout=0.25):
                channel.sendall(framing.frame(message.body))
