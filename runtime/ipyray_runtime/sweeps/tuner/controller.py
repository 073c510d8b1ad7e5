"""The process that runs a `--tuner` cell. It is a Ray driver, and so a Ray job of its own."""

import ast
import logging
import os
import pickle
import socket
import sys
from pathlib import Path
from typing import Any

from ipyray_runtime import log, process_state, shipping
from ipyray_runtime.engine import private_rllib, tuner_job
from ipyray_runtime.errors import IpyrayError, SweepFailed
from ipyray_runtime.process_state import registrations
from ipyray_runtime.process_state.pieces import restore
from ipyray_runtime.protocol import framing
from ipyray_runtime.protocol.faults import to_fault
from ipyray_runtime.scratch import scratch_directory
from ipyray_runtime.sweeps.tuner.channel import ControllerChannel
from ipyray_runtime.sweeps.tuner.harness import ControllerInputs
from ipyray_runtime.tracebacks import describe
from ipyray_runtime.worker import calls, shell


class Interrupted(BaseException):
    """The sweep was paused or stopped during `fit()`, so the rest of the cell does not run."""


def main(descriptor: int) -> None:
    connection = socket.socket(fileno=descriptor)
    connection.set_inheritable(False)
    given: ControllerInputs = pickle.loads(framing.receive(connection))
    # Not to stderr, which is the cell's. A node that lacks the run's folder uses its own disk.
    folder = Path(given.experiment["folder"])
    folder = folder if folder.is_dir() else Path(scratch_directory("trials"))
    log.send_to(logging.FileHandler(folder / "controller.log"))
    channel, namespace = ControllerChannel(connection), shell.main_namespace()
    ending: dict[str, Any] = {"finished": False}
    try:
        with log.suppress(Interrupted):
            _run(given, channel, namespace)
            ending["finished"] = True
    except IpyrayError as error:
        ending["fault"] = {"error": to_fault(error).error, "message": str(error)}
    except BaseException as error:
        told = describe.describe(error, namespace, variables=False)
        said = f"its cell raised {told.type_name}: {told.message}\n\n{told.traceback}"
        ending["fault"] = {"error": SweepFailed.__name__, "message": said.rstrip()}
        raised = {"kind": "raised", "error_class": told.type_name, "message": told.message}
        ending["outcome"] = raised
    sys.stdout.flush()
    channel.tell("ended", **ending)
    tuner_job.disconnect()
    os._exit(0)  # A thread of the user's must not keep it.


def _run(given: ControllerInputs, channel: ControllerChannel, namespace: dict[str, Any]) -> None:
    tuner_job.connect(given.connection)
    private_rllib.forget_registrations()
    place = process_state.enter(restore(given.process_state), namespace, cpus=1, seed=given.seed)
    with calls.serving(), place as visit:
        # Ray Tune reads the environment as it is imported.
        from ipyray_runtime.engine import private_tuner
        from ipyray_runtime.sweeps.tuner.experiment import fit

        namespace |= shipping.loads(restore(given.inputs), namespace)
        if Path(given.experiment["folder"]).is_dir():
            private_tuner.store_by_default_in(Path(given.experiment["folder"], "tune"))
        fitted: list[Any] = []

        def fit_once(tuner: Any) -> Any:
            if fitted:
                raise SweepFailed("a --tuner cell runs one Tuner, and this one calls fit() twice")
            fitted.append(tuner)
            creators = private_rllib.env_creators(visit.notebook_value(registrations.TUNE))
            results = fit(tuner, given.experiment, channel, namespace, creators)
            if results is None:
                raise Interrupted
            return results

        namespace["tune"] = tune = private_tuner.replace_fit(fit_once)
        last = shell.run_cell(given.source, given.filename, namespace)
        if not fitted:
            fit_once(_tuner_of(last, given.source, namespace, tune.Tuner))


def _tuner_of(value: object, source: str, namespace: dict[str, Any], kind: type) -> Any:
    match ast.parse(source).body:
        case [*_, ast.Assign(targets=[ast.Name(id=name), *_])]:
            value = namespace[name]
    if not isinstance(value, kind):
        what = "no value" if value is None else f"a {type(value).__name__}"
        raise SweepFailed(f"a --tuner cell must end in a ray.tune.Tuner, and this ends in {what}")
    return value
