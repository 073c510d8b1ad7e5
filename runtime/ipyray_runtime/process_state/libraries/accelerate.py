"""The state of Accelerate, under Hugging Face's `Trainer`: all instances of a class share a dict.

It names the devices of its process, so it goes only with an object that holds it.
"""

import sys
from typing import Any

from accelerate.state import AcceleratorState, GradientState, PartialState

from ipyray_runtime.process_state.library import Library

_CLASSES = (PartialState, AcceleratorState, GradientState)


def _reduce(state: Any) -> tuple[Any, ...]:
    return _sharing, (type(state),), dict(vars(state))


def _sharing(cls: Any) -> Any:
    state = object.__new__(cls)
    state.__dict__ = state._shared_state
    return state


def _reset(_: bool) -> None:
    for cls in _CLASSES:
        cls._reset_state()


LIBRARY = Library(
    reducers=dict.fromkeys(_CLASSES, _reduce), after_run=_reset, covers=[sys.modules["accelerate"]]
)
