"""Sweeps, as the notebook sees them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ipyray.sweeps.function import sweep
    from ipyray.sweeps.handle import Sweep
    from ipyray.sweeps.stored import load_sweep
    from ipyray.sweeps.trial import Trial
    from ipyray_runtime.sweeps import tune

__all__ = ["Sweep", "Trial", "load_sweep", "sweep", "tune"]

_HOMES = {"Sweep": "handle", "Trial": "trial", "load_sweep": "stored", "sweep": "function"}


def __getattr__(name: str) -> Any:
    # `%load_ext ipyray` imports this package for its options, and must stay quick.
    if name == "tune":
        return importlib.import_module("ipyray_runtime.sweeps.tune")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
