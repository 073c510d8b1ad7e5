"""The global random generators of `random`, NumPy and torch."""

import ctypes
import pickle
import secrets
import sys
from collections.abc import Callable
from typing import Any

from ipyray_runtime.process_state.setting import KeyedSetting, Values

_modules: dict[str, Any] = sys.modules


class Generator(KeyedSetting):
    """A table with one key, the state."""

    def __init__(
        self,
        module: str,
        get: Callable[[], object],
        put: Callable[[Any], object],
        seed: Callable[[int], object],
    ) -> None:
        super().__init__(f"generator {module}", module, lambda: {0: get()}, lambda _, it: put(it))
        self.seed = seed
        self._unused: Values = {}

    def become(self, own: Values, notebook: Values | None) -> Values:
        if notebook:
            return super().become(notebook, None)
        # The notebook has not imported the library, so a local cell would start from entropy.
        if self.read() != self._unused:
            self.seed(secrets.randbits(32))
            self._unused = self.read()
        return self._unused


def _get_numpy() -> object:
    random = _modules["numpy.random"]
    state = random.get_state(legacy=False)
    if state["bit_generator"] != "MT19937":
        return pickle.dumps(state)
    key, position = state["state"]["key"].tobytes(), state["state"]["pos"]
    return key, position, state["has_gauss"], state["gauss"]


def _put_numpy(state: Any) -> None:
    random = _modules["numpy.random"]
    if isinstance(state, bytes):
        state = pickle.loads(state)
        name = state["bit_generator"]
    else:
        name = "MT19937"
        state = (name, _modules["numpy"].frombuffer(state[0], "uint32"), *state[1:])
    if type(random.get_bit_generator()).__name__ != name:
        random.set_bit_generator(getattr(random, name)())
    random.set_state(state)


def _seed_numpy(seed: int) -> None:
    _modules["numpy.random"].seed(seed if seed < 2**32 else divmod(seed, 2**32))


def _get_torch() -> bytes:
    state = _modules["torch"].get_rng_state()
    return ctypes.string_at(state.data_ptr(), state.numel())  # torch can be there without NumPy


def _put_torch(state: bytes) -> None:
    torch = _modules["torch"]
    torch.set_rng_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


def _seed_torch(seed: int) -> None:
    torch = _modules["torch"]
    # `manual_seed` also queues a call for each kind of accelerator, which takes a millisecond.
    seeder = torch if torch.backends.cuda.is_built() else torch.default_generator
    # The CPU generator uses only the low half of a seed.
    seeder.manual_seed(seed if seed < 2**32 else seed ^ (seed >> 32))


GENERATORS = (
    Generator(
        "random",
        lambda: _modules["random"].getstate(),
        lambda state: _modules["random"].setstate(state),
        lambda seed: _modules["random"].seed(seed),
    ),
    Generator("numpy.random", _get_numpy, _put_numpy, _seed_numpy),
    Generator("torch", _get_torch, _put_torch, _seed_torch),
)
