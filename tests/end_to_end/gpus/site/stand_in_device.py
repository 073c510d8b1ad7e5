"""A torch device, `standin`, whose memory is the host's. Running this file registers it.

As with CUDA, its tensors do not mix with the CPU's, it runs out of memory, a bad index breaks it
for the whole process, and CUDA_VISIBLE_DEVICES counts only until its first use. It has no streams,
and only the first visible device computes.
"""

import os
import warnings
import weakref

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "standin"
_ON_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
aten = torch.ops.aten


class Backend:
    """What `torch.cuda` is to CUDA."""

    def __init__(self):
        self.visible = None  # fixed by the first use
        self.broken = False
        self.allocated = self.peak = 0
        self.generator = torch.Generator()

    def device_count(self):
        now = [one for one in os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",") if one]
        return len(now if self.visible is None else self.visible)

    def is_available(self):
        return self.device_count() > 0

    def is_initialized(self):
        return self.visible is not None

    def init(self):
        if not self.is_available():
            raise RuntimeError("No stand-in GPUs are available")
        self.visible = self.visible or os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")

    def synchronize(self, device=None):
        self.init()
        if self.broken:
            raise torch.AcceleratorError("CUDA error: device-side assert triggered")

    def current_device(self):
        return 0

    def set_device(self, device):
        assert device < self.device_count(), "invalid device ordinal"

    @property
    def capacity(self):
        """From the environment, since a worker undoes a run's changes to attributes."""
        return int(os.environ.get("STAND_IN_BYTES", 2**30))

    def memory_allocated(self, device=None):
        return 0 if device else self.allocated

    def max_memory_allocated(self, device=None):
        return 0 if device else self.peak

    def reset_peak_memory_stats(self, device=None):
        self.peak = self.allocated

    def empty_cache(self):
        pass

    def manual_seed_all(self, seed):
        self.generator.manual_seed(seed)

    def get_rng_state(self, device=0):
        self.init()
        return self.generator.get_state()

    def set_rng_state(self, state, device=0):
        self.generator.set_state(state)

    def _is_in_bad_fork(self):
        return False

    def count(self, size):
        if self.allocated + size > self.capacity:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
        self.allocated += size
        self.peak = max(self.peak, self.allocated)


backend = Backend()
_setup_privateuseone_for_python_backend(NAME, backend)
DEVICE = torch.device(NAME, 0)


def _is_here(value):
    return isinstance(value, torch.Tensor) and value.device.type == NAME


def _set(tensor, storage, offset, shape, strides=()):
    aten.set_.source_Storage_storage_offset.redispatch(
        _ON_CPU, tensor, storage, offset, shape, strides
    )
    return tensor


def _adopt(host, into=None):
    """A device tensor on a host tensor's memory."""
    backend.synchronize()
    memory = host.untyped_storage()
    backend.count(memory.nbytes())
    storage = torch._C._construct_storage_from_data_pointer(
        memory.data_ptr(), DEVICE, memory.nbytes()
    )
    storage.memory = memory
    weakref.finalize(storage, backend.count, -memory.nbytes())
    tensor = torch._C._acc.create_empty_tensor((0,), host.dtype) if into is None else into
    return _set(tensor, storage, host.storage_offset(), host.shape, host.stride())


def _on_host(value):
    if isinstance(value, torch.device) and value.type == NAME:
        return torch.device("cpu")
    if not _is_here(value):
        return value
    host = torch.empty(0, dtype=value.dtype, device="cpu")
    memory = value.untyped_storage().memory
    return host.set_(memory, value.storage_offset(), value.shape, value.stride())


def _compute(operator, *args, **kwargs):
    backend.synchronize()
    tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
    if any(one.dim() and one.is_floating_point() and not _is_here(one) for one in tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operator}")
    originals = {}

    def lower(value):
        host = _on_host(value)
        originals[id(host)] = value, host
        return host

    def lift(host):
        if not isinstance(host, torch.Tensor):
            return host
        if id(host) not in originals:
            return _adopt(host)
        tensor = originals[id(host)][0]
        return tensor if tensor.shape == host.shape else _adopt(host, tensor)

    args, kwargs = tree_map(lower, (args, kwargs))
    if any(argument.name == "generator" for argument in operator._schema.arguments):
        kwargs["generator"] = backend.generator
    try:
        return tree_map(lift, operator(*args, **kwargs))
    except IndexError:
        backend.broken = True
    return backend.synchronize()


def _copy(source, target, non_blocking=False):
    backend.synchronize()
    _on_host(target).copy_(_on_host(source))
    return target


def _resize(tensor, shape, memory_format=None):
    return _adopt(_on_host(tensor).resize_(shape), tensor)


def _as_on_cpu(operator):
    """For an operator that reads no item."""
    return lambda *args, **kwargs: operator.redispatch(_ON_CPU, *args, **kwargs)


_fallback = torch.library.Library("_", "IMPL")
_fallback.fallback(_compute, "PrivateUse1")
_library = torch.library.Library("aten", "IMPL")
_library.impl("_copy_from", _copy, "PrivateUse1")
# So that `module.to(device)` keeps its parameters, as it does for CUDA.
with warnings.catch_warnings(action="ignore"):
    _library.impl("_has_compatible_shallow_copy_type", lambda *_: True, "CompositeImplicitAutograd")
_library.impl("resize_", _resize, "PrivateUse1")
for _operator in (
    aten.as_strided.default,
    aten.view.default,
    aten._reshape_alias.default,
    aten.unfold.default,
    aten.set_.source_Storage,
    aten.set_.source_Storage_storage_offset,
):
    _library.impl(_operator, _as_on_cpu(_operator), "PrivateUse1")
