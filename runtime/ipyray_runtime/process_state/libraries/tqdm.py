"""A notebook's progress bar, which travels without the wrapper around its stream."""

import sys
from typing import Any

from tqdm.std import tqdm
from tqdm.utils import DisableOnWriteError

from ipyray_runtime.process_state.library import Library


def _reduce(bar: Any) -> tuple[Any, ...] | None:
    state = {name: it for name, it in vars(bar).items() if name not in ("fp", "sp", "_capture")}
    if "container" not in state:
        if "_display_id" not in state:
            return None  # a terminal's bar
        state["disable"] = True  # its line belongs to the run that drew it
    return _make, (type(bar),), state, None, None, _set_state


def _make(cls: Any) -> Any:
    cls.get_lock()  # which its own `__new__` would have made
    bar: Any = object.__new__(cls)
    bar.disable = True  # for `__del__`, should the rest not load
    return bar


def _set_state(bar: Any, state: dict[str, Any]) -> None:
    if "container" in state:
        import tqdm.notebook  # noqa: F401  On a worker, this gives bars their widget's methods.
    vars(bar).update(state, fp=DisableOnWriteError(sys.stderr, tqdm_instance=bar))


LIBRARY = Library(reducers={tqdm: _reduce})
