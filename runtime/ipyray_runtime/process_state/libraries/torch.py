"""torch's options, and its generator on the CPU."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ipyray_runtime.process_state.libraries import torch_devices
from ipyray_runtime.process_state.library import Library, LibrarySetting


def _attributes(owner: Any, names: str, prefix: str = "") -> dict[str, tuple[Any, Any]]:
    return {
        prefix + name: (partial(getattr, owner, name), partial(setattr, owner, name))
        for name in names.split()
    }


# Each option's getter and setter.
_OPTIONS: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
    **_attributes(torch._tensor_str.PRINT_OPTS, "precision threshold edgeitems linewidth sci_mode"),
    "dtype": (
        lambda: str(torch.get_default_dtype()).removeprefix("torch."),
        lambda name: torch.set_default_dtype(getattr(torch, name)),
    ),
    "gradients": (torch.is_grad_enabled, torch.set_grad_enabled),
    "deterministic": (
        torch.are_deterministic_algorithms_enabled,
        torch.use_deterministic_algorithms,
    ),
    "only warn": (
        torch.is_deterministic_algorithms_warn_only_enabled,
        lambda warn: torch.use_deterministic_algorithms(
            torch.are_deterministic_algorithms_enabled(), warn_only=warn
        ),
    ),
    "anomalies": (
        lambda: (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
        lambda both: torch.set_anomaly_enabled(*both),
    ),
    **torch_devices.OPTIONS,
    **_attributes(torch.backends.cudnn, "enabled deterministic benchmark", "cudnn."),
    **_attributes(torch.backends.mkldnn, "enabled", "mkldnn."),
}


def _read() -> dict[str, Any]:
    return {key: get() for key, (get, _) in _OPTIONS.items()}


def _read_generator() -> dict[int, bytes]:
    state = torch.get_rng_state()
    # torch can be there without NumPy.
    return {0: ctypes.string_at(state.data_ptr(), state.numel())}


def _write_generator(_: int, state: bytes) -> None:
    torch.set_rng_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


def _seed(seed: int) -> None:
    # `manual_seed` also queues a call for each kind of accelerator, which takes a millisecond.
    seeder = torch if torch.backends.cuda.is_built() else torch.default_generator
    # The CPU generator uses only the low half of a seed.
    seeder.manual_seed(seed if seed < 2**32 else seed ^ (seed >> 32))


LIBRARY = Library(
    [
        LibrarySetting("torch", _read, lambda key, value: _OPTIONS[key][1](value)),
        LibrarySetting("torch", _read_generator, _write_generator, seed=_seed),
        torch_devices.GENERATORS,
    ]
)
