"""The process that runs a `--tuner` cell. It is a Ray driver, and so a Ray job of its own."""

import ast
import logging
import os
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import ray

from ipyray_runtime import process_state, shipping
from ipyray_runtime.engine import private_rllib
from ipyray_runtime.errors import IpyrayError, SweepFailed
from ipyray_runtime.process_state import registrations
from ipyray_runtime.process_state.pieces import restore
from ipyray_runtime.sweeps.tuner.harness import Handover
from ipyray_runtime.sweeps.tuner.wire import Wire
from ipyray_runtime.tracebacks import describe
from ipyray_runtime.worker import calls, shell

_DEFAULTS = {
    # A report without the metric would end the whole experiment.
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    # The newer output prints its tables even with verbose=0.
    "RAY_AIR_NEW_OUTPUT": "0",
}


class Interrupted(BaseException):
    """The sweep was paused or stopped during `fit()`, so the rest of the cell does not run."""


def main(descriptor: int) -> None:
    pipe = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    handover: Handover = pipe.recv()
    wire, namespace = Wire(pipe), shell.main_namespace()
    ending: dict[str, Any] = {"finished": False}
    try:
        _run(handover, wire, namespace)
        ending["finished"] = True
    except Interrupted:
        pass
    except IpyrayError as error:
        ending["fault"] = [type(error).__name__, str(error)]
    except BaseException as error:
        told = describe.describe(error, namespace, variables=False)
        problem = f"its cell raised {told.type_name}: {told.message}\n\n{told.traceback}"
        ending["fault"] = [SweepFailed.__name__, problem.rstrip()]
    sys.stdout.flush()
    wire.tell("ended", **ending)
    ray.shutdown()
    os._exit(0)  # A thread of the user's must not keep it.


def _run(handover: Handover, wire: Wire, namespace: dict[str, Any]) -> None:
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    ray.init(
        handover.address,
        runtime_env=handover.runtime_env,
        log_to_driver=False,
        logging_level=logging.ERROR,
    )
    private_rllib.forget_registrations()
    place = process_state.enter(
        restore(handover.process_state), namespace, cpus=1, seed=handover.seed
    )
    with calls.serving(), place as visit:
        from ray import tune

        from ipyray_runtime.engine import private_tuner
        from ipyray_runtime.sweeps.tuner.experiment import fit

        namespace |= shipping.loads(restore(handover.inputs), namespace)
        namespace["tune"] = tune
        if Path(handover.trial_spec["folder"]).is_dir():
            private_tuner.store_by_default_in(Path(handover.trial_spec["folder"], "tune"))
        fitted: list[Any] = []

        def fit_once(tuner: Any) -> Any:
            if fitted:
                raise SweepFailed("a --tuner cell runs one Tuner, and this one calls fit() twice")
            fitted.append(tuner)
            creators = private_rllib.env_creators(visit.notebook_value(registrations.TUNE))
            results = fit(tuner, handover.trial_spec, wire, namespace, creators)
            if results is None:
                raise Interrupted
            return results

        # Existing code ends in `results = tuner.fit()`, and may well call `ray.init()`.
        tune.Tuner.fit = fit_once
        ray.init = lambda *_, **__: None
        last = shell.run_cell(handover.source, handover.filename, namespace)
        if not fitted:
            fit_once(_tuner_of(last, handover.source, namespace))


def _tuner_of(value: object, source: str, namespace: dict[str, Any]) -> Any:
    match ast.parse(source).body:
        case [*_, ast.Assign(targets=[ast.Name(id=name), *_])]:
            value = namespace[name]
    if not isinstance(value, sys.modules["ray.tune"].Tuner):
        what = "no value" if value is None else f"a {type(value).__name__}"
        raise SweepFailed(f"a --tuner cell must end in a ray.tune.Tuner, and this ends in {what}")
    return value
