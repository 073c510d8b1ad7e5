"""NumPy's global random generator."""

import pickle
import sys
from typing import Any

from ipyray_runtime.process_state.library import Library, LibrarySetting

_random: Any = sys.modules["numpy.random"]


def _read() -> dict[int, object]:
    state = _random.get_state(legacy=False)
    if state["bit_generator"] != "MT19937":
        return {0: pickle.dumps(state)}
    key, position = state["state"]["key"].tobytes(), state["state"]["pos"]
    return {0: (key, position, state["has_gauss"], state["gauss"])}


def _write(_: int, state: Any) -> None:
    if isinstance(state, bytes):
        state = pickle.loads(state)
        name = state["bit_generator"]
    else:
        name = "MT19937"
        state = (name, sys.modules["numpy"].frombuffer(state[0], "uint32"), *state[1:])
    if type(_random.get_bit_generator()).__name__ != name:
        _random.set_bit_generator(getattr(_random, name)())
    _random.set_state(state)


def _seed(seed: int) -> None:
    _random.seed(seed if seed < 2**32 else divmod(seed, 2**32))


LIBRARY = Library([LibrarySetting("numpy.random", _read, _write, seed=_seed)])
