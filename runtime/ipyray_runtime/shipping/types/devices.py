"""Tensors on a GPU or another device, and those that are held on the CPU for want of it.

The rest of shipping sees only main memory. A device's storage is read and patched through its
*host copy*, which lasts for as long as a payload or a tracker refers to it. A *held* storage is on
the CPU and remembers its device, so that every view of it does too.
"""

import importlib.util
import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ipyray_runtime.shipping.context import Receiver

# Attributes of a storage, which torch keeps with it and neither saves nor copies.
_HOME, _HOST_COPY, _ORIGINAL = "_ipyray_device", "_ipyray_host_copy", "_ipyray_original"


@dataclass
class DeviceAccess:
    """Which devices this process may load tensors onto."""

    # The indexes that its run has reserved. None in a notebook, which may use any.
    reserved: Sequence[int] | None = None
    # The devices whose tensors were wanted there, and had to be held on the CPU.
    missing: set[str] = field(default_factory=set)


access = DeviceAccess()


def gpu_backend() -> Any:
    """`torch.cuda` or its like, if torch is imported and built for one. It starts nothing."""
    torch = sys.modules.get("torch")
    if torch is None or not hasattr(torch, "backends"):
        return None
    own = vars(torch).get(torch._C._get_privateuse1_backend_name())
    return own or (torch.cuda if torch.backends.cuda.is_built() else None)


def started_backend() -> Any:
    backend = gpu_backend()
    return backend if backend and backend.is_initialized() else None


def is_on_device(tensor: Any) -> bool:
    return tensor.device.type not in ("cpu", "meta")


def _storage_of(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if torch._C._has_storage(tensor):
        return tensor.untyped_storage()
    if tensor.layout is torch.sparse_coo:
        return tensor._values().untyped_storage()
    return tensor.values().untyped_storage() if "sparse" in str(tensor.layout) else None


def home_of(tensor: Any) -> str:
    """The device that a tensor is on or remembers; empty for plain CPU data."""
    remembered = getattr(_storage_of(tensor), _HOME, "")
    return remembered or (str(tensor.device) if is_on_device(tensor) else "")


def _remember(tensor: Any, device: str) -> None:
    if (storage := _storage_of(tensor)) is not None:
        setattr(storage, _HOME, device)


def follow(parameter: Any, other: Any) -> None:
    """A gradient or an optimizer's state must go where its parameter goes, wherever it was made."""
    if other.device == parameter.device and (home := getattr(_storage_of(parameter), _HOME, "")):
        _remember(other, home)


def follow_parameters(optimizer: Any) -> None:
    torch = sys.modules["torch"]
    for group in vars(optimizer).get("param_groups", ()):
        for parameter in group["params"]:
            if not (parameter in optimizer.state and home_of(parameter)):
                continue
            counts_too = group.get("fused") or group.get("capturable")
            for name, state in optimizer.state[parameter].items():
                # Step counts and the like stay on the CPU, as torch has them.
                scalars_too = counts_too or (not parameter.dim() and name != "step")
                for tensor in torch.utils._pytree.tree_leaves(state):
                    if isinstance(tensor, torch.Tensor) and (tensor.dim() or scalars_too):
                        follow(parameter, tensor)


def _bytes_of(storage: Any) -> Any:
    torch = sys.modules["torch"]
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _pair(host: Any, storage: Any) -> None:
    setattr(host, _ORIGINAL, storage)
    setattr(storage, _HOST_COPY, weakref.ref(host))


def host_copy(storage: Any) -> Any:
    """A storage's host copy, with any contents. One in main memory is its own."""
    if storage.device.type == "cpu":
        return storage
    host = getattr(storage, _HOST_COPY, lambda: None)()
    if host is None or host.nbytes() != storage.nbytes():
        host = sys.modules["torch"].UntypedStorage(storage.nbytes(), device="cpu")
        _pair(host, storage)
    return host


def _both_sides(host: Any, low: int, high: int) -> tuple[Any, Any] | None:
    storage = getattr(host, _ORIGINAL, None)
    if storage is None or storage.nbytes() != host.nbytes():
        return None
    part = slice(low - host.data_ptr(), high - host.data_ptr())
    return _bytes_of(host)[part], _bytes_of(storage)[part]


def read_device(host: Any, low: int, high: int) -> None:
    """If `host` is a host copy, bring its bytes between two addresses up to date."""
    if sides := _both_sides(host, low, high):
        sides[0].copy_(sides[1])


def write_device(host: Any, low: int, high: int) -> None:
    """If `host` is a host copy, give its bytes between two addresses to the device."""
    if sides := _both_sides(host, low, high):
        sides[1].copy_(sides[0])


def device_for(home: str, *, held: bool) -> str:
    """Where a tensor goes in this process; empty for the CPU."""
    kind, _, number = home.partition(":")
    reserved, backend = access.reserved, getattr(sys.modules["torch"], kind, None)
    if (held and reserved is not None and not reserved) or not hasattr(backend, "is_available"):
        return ""
    assert backend
    if not backend.is_available():
        return ""
    indexes = reserved or range(backend.device_count())
    return home if int(number or 0) in indexes else f"{kind}:{indexes[0]}"


def place(receiver: Receiver, data: Any, home: str, *, held: bool, dense: bool) -> Any:
    """Put a tensor that has arrived in main memory on its device, or else hold it."""
    torch = sys.modules["torch"]
    host = data.untyped_storage() if dense else None
    storage = getattr(host, _ORIGINAL, None)
    if storage is None:
        device = "" if hasattr(host, _HOME) else device_for(home, held=held)
        if not device:
            _remember(data, home)
            if not held or access.reserved:
                _note_missing(receiver, home)
            return data
        moved = (_bytes_of(host) if dense else data).to(device)
        if device != home:
            _remember(moved, home)
        if not dense:
            return moved
        _pair(host, storage := moved.untyped_storage())
    empty = torch.empty(0, dtype=data.dtype, device=storage.device)
    return empty.set_(storage, data.storage_offset(), data.shape, data.stride())


def _note_missing(receiver: Receiver, home: str) -> None:
    if home not in access.missing and access.reserved is None:
        receiver.notes.append(
            f"Tensors on {home} arrived on the CPU: {home} is not usable here. They return to it "
            "in a run with --gpus."
        )
    access.missing.add(home)


def load_cupy_array(receiver: Receiver, items: Any) -> Any:
    """CuPy's own pickle needs a GPU to load, which would cost a cell all its results."""
    has_cupy = "cupy" in sys.modules or importlib.util.find_spec("cupy")
    if has_cupy and (cupy := importlib.import_module("cupy")).cuda.is_available():
        return cupy.array(items)
    if access.reserved is not None:  # a change to a NumPy array could not reach the original
        raise RuntimeError("it is a CuPy array, and this run has no GPU for CuPy: add --gpus 1")
    receiver.notes.append(
        "CuPy arrays arrived as NumPy arrays: CuPy has no GPU here. In a run with --gpus, "
        "cupy.asarray(...) puts one back."
    )
    return items
