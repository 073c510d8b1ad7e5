"""Where MLflow logs to, its active runs, and what it logs by itself."""

import functools
import importlib
import pickle
from typing import Any

import mlflow
from mlflow.tracking import fluent
from mlflow.tracking._model_registry import utils as registry
from mlflow.tracking._tracking_service import utils as tracking
from mlflow.utils import autologging_utils

from ipyray_runtime.process_state.library import Library, LibrarySetting

_inherited: set[str] = set()  # the runs that came from the other side


@functools.lru_cache(maxsize=64)
def _pickled(run: Any) -> tuple[str, bytes]:
    return run.info.run_id, pickle.dumps(run)


def _read() -> dict[str, Any]:
    return {
        "tracking": tracking._tracking_uri,
        "registry": registry._registry_uri,
        "experiment": fluent._active_experiment_id,
        "runs": tuple(map(_pickled, fluent._active_run_stack.get())),
        "last run": fluent._last_active_run_id.get(),
    }


def _write(key: str, value: Any) -> None:
    if key == "tracking":
        mlflow.set_tracking_uri(value)
    elif key == "registry":
        mlflow.set_registry_uri(value)
    elif key == "experiment":
        fluent._active_experiment_id = value
    elif key == "last run":
        fluent._last_active_run_id.set(value)
    else:
        stack = fluent._active_run_stack.get()
        own = {run.info.run_id: run for run in stack}
        stack[:] = [own.get(run_id) or pickle.loads(data) for run_id, data in value]
        _inherited.update(run_id for run_id, _ in value)


def _read_autologging() -> dict[str, Any]:
    """But for the flavors that follow from `mlflow.autolog()`."""
    follows = autologging_utils.AUTOLOGGING_CONF_KEY_IS_GLOBALLY_CONFIGURED
    return {
        flavor: dict(options)
        for flavor, options in list(autologging_utils.AUTOLOGGING_INTEGRATIONS.items())
        if options and not options.get("disable") and not options.get(follows)
    }


def _autolog(flavor: str, options: dict[str, Any] | None = None) -> None:
    module = mlflow if flavor == "mlflow" else importlib.import_module(f"mlflow.{flavor}")
    module.autolog(**(options or {"disable": True}))


def _leave_runs(returned: bool) -> None:
    """A run that no notebook takes over ends, as it would with its process. The others must not."""
    stack = fluent._active_run_stack.get()
    while stack and not returned and stack[-1].info.run_id not in _inherited:
        mlflow.end_run()
    stack.clear()
    _inherited.clear()


LIBRARY = Library(
    [
        LibrarySetting("mlflow", _read, _write),
        LibrarySetting("mlflow.autolog", _read_autologging, _autolog, _autolog),
    ],
    after_run=_leave_runs,
    covers=[mlflow],
)
