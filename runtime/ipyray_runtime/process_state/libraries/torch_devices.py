"""The settings of torch that concern a GPU. Part of `torch.py`.

A process that lacks the device remembers them, and passes them on to the next that has it.
"""

import ctypes
import inspect
from typing import Any

import torch

from ipyray_runtime.log import suppress
from ipyray_runtime.process_state.library import LibrarySetting
from ipyray_runtime.shipping.types import devices

# Parents come first: an operation whose own precision is "none" shows its parent's.
_FP32_PARTS = (
    [("generic", "all")]
    + [
        (backend, part)
        for backend in ("cuda", "mkldnn")
        for part in ("all", "matmul", "conv", "rnn")
    ]
    if hasattr(torch._C, "_get_fp32_precision_getter")
    else []
)

# A setting that could not be made here, beside what must not have changed since for it to count.
_remembered: dict[str, tuple[object, Any]] = {}


def _recall(name: str, witness: object) -> Any:
    then, value = _remembered.get(name, (None, None))
    return value if then is witness else None


def _read_precision() -> tuple[str, bool, list[str]]:
    """One value, since each of torch's two ways to set TF32 changes what the other reads."""
    matmul, cudnn = "highest", True
    # The older getters raise once the newer way has been used.
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        cudnn = torch.backends.cudnn.allow_tf32
    return matmul, cudnn, [torch._C._get_fp32_precision_getter(*part) for part in _FP32_PARTS]


def _write_precision(value: tuple[str, bool, list[str]]) -> None:
    for part in _FP32_PARTS:
        torch._C._set_fp32_precision_setter(*part, "none")
    torch.set_float32_matmul_precision(value[0])
    torch.backends.cudnn.allow_tf32 = value[1]
    for part, precision in zip(_FP32_PARTS, value[2], strict=False):
        if torch._C._get_fp32_precision_getter(*part) != precision:
            torch._C._set_fp32_precision_setter(*part, precision)


def _device_context() -> Any:
    # `torch.get_default_device` would start the device, to learn its index.
    return getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)


def _read_default_device() -> tuple[str, bool]:
    """Its name, and whether it is only remembered."""
    context = _device_context()
    if name := _recall("default device", context):
        return name, True
    return str(context.device) if context else "", False


def _write_default_device(value: tuple[str, bool]) -> None:
    name, held = value
    usable = name if name in ("", "cpu", "meta") else devices.device_for(name, held=held)
    torch.set_default_device(usable or None)
    _remembered["default device"] = _device_context(), "" if usable else name


OPTIONS: dict[str, tuple[Any, Any]] = {
    "fp32 precision": (_read_precision, _write_precision),
    "default device": (_read_default_device, _write_default_device),
}


def _queued_seeding() -> Any:
    """Until CUDA starts, and in a build without it, torch only queues the last `manual_seed`."""
    return (torch.cuda._lazy_seed_tracker.get_calls() or [None])[-1]


def _read_generators() -> dict[int, Any]:
    """A seed, or each device's state."""
    if backend := devices.started_backend():
        states = [backend.get_rng_state(index) for index in range(backend.device_count())]
        return {0: [ctypes.string_at(state.data_ptr(), state.numel()) for state in states]}
    seeding = _queued_seeding()
    value = _recall("generators", seeding)
    if value is None and seeding:
        value = inspect.getclosurevars(seeding[0]).nonlocals["seed"]
    return {} if value is None else {0: value}


def _write_generators(_: int, value: int | list[bytes]) -> None:
    backend = devices.gpu_backend()
    if isinstance(value, int):
        if backend:
            backend.manual_seed_all(value)
    elif backend and (backend.is_initialized() or _may_start(backend)):
        backend.init()  # or a queued seed would win over the state
        for index, state in enumerate(value[: backend.device_count()]):
            backend.set_rng_state(torch.frombuffer(bytearray(state), dtype=torch.uint8), index)
    _remembered["generators"] = _queued_seeding(), value


def _may_start(backend: Any) -> bool:
    return devices.access.reserved != [] and backend.is_available()


GENERATORS = LibrarySetting(
    "torch devices", _read_generators, _write_generators, seed=lambda it: _write_generators(0, it)
)
