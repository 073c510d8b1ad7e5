"""The names that stored data has for code that has since moved or been renamed.

Pickles name classes and functions by module, and so do the digests that identify a sweep.
"""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _moved(old: str, new: str, modules: str) -> dict[str, str]:
    return {
        f"ipyray_runtime.{old}.{name}": f"ipyray_runtime.{new}.{name}" for name in modules.split()
    }


# Today's module, by its name in format 1.
MODULES = {
    **_moved("shipping", "shipping.types", "arrays classes expressions frames functions tensors"),
    **_moved("shipping", "shipping.types", "generators instances numpy_objects standard"),
    **_moved("shipping", "shipping.changes", "patches"),
    **_moved("sweeps", "sweeps.search_space", "domains space"),
    **_moved("sweeps", "sweeps.trials", "worker_harness"),
    **_moved("sweeps.rllib", "engine.rllib", "agent environments"),
    "ipyray_runtime.sweeps.rllib": "ipyray_runtime.engine.rllib",
    **_moved("world", "process_state", "files generators logs notebook process"),
    **_moved("world", "process_state", "registrations setting sources"),
    "ipyray_runtime.world": "ipyray_runtime.process_state",
    "ipyray_runtime.sweeps.tuner.observer": "ipyray_runtime.sweeps.tuner.callback",
}
# Today's class, by its name in format 1. Its module is among those above.
CLASSES = {"Snapshot": "ProcessState", "Observer": "TunerCallback", "Policy": "RllibPolicy"}
_STORED_CLASSES = {new: old for old, new in CLASSES.items()}
_STORED = {new: old for old, new in MODULES.items()}


class _Importer:
    """An import hook and not an unpickler, since Ray and RLlib load some of the pickles."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = importlib.import_module(MODULES[module.__name__])
        vars(module)["__getattr__"] = lambda name: getattr(home, CLASSES.get(name) or name)


def install() -> None:
    sys.meta_path.append(_Importer())


@contextlib.contextmanager
def as_stored(definition: Any) -> Iterator[None]:
    """Meanwhile a class or function of a module that has moved pickles under its stored name."""
    home, name = definition.__module__, definition.__qualname__
    definition.__module__, definition.__qualname__ = _STORED[home], _STORED_CLASSES.get(name, name)
    try:
        yield
    finally:
        definition.__module__, definition.__qualname__ = home, name


def has_moved(definition: Any) -> bool:
    return str(getattr(definition, "__module__", "")) in _STORED
