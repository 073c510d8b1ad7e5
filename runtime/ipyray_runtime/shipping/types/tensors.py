"""Torch tensors: storage stays shared, and gradients travel."""

import functools
import sys
from collections.abc import Container, Iterable
from typing import Any

from ipyray_runtime.errors import NotSerializable
from ipyray_runtime.shipping.context import READER, Call, Receiver, Reduction, Sender
from ipyray_runtime.shipping.memory import Place, Span, Window, extent
from ipyray_runtime.shipping.types import devices
from ipyray_runtime.shipping.types.arrays import SMALL_BASE_BYTES


def is_dense(tensor: Any) -> bool:
    """Whether the tensor is no more than strided items, in main memory or on a device."""
    torch = sys.modules["torch"]
    return bool(
        tensor.layout is torch.strided
        and not tensor.is_meta
        and torch._C._has_storage(tensor)
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
    )


def is_ordinary(cls: Any) -> bool:
    """Whether a tensor class keeps its items in the tensor itself."""
    torch = sys.modules["torch"]
    lazy = issubclass(cls, torch.nn.parameter.UninitializedTensorMixin)
    return not lazy and cls.__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def host_address(tensor: Any) -> int:
    """Where a dense tensor starts in main memory, or in its storage's host copy."""
    start = devices.host_copy(tensor.untyped_storage()).data_ptr()
    return int(start + tensor.storage_offset() * tensor.element_size())


def span_of(tensor: Any, *, whole_if_small: bool = False, for_device: bool = False) -> Span:
    storage = devices.host_copy(tensor.untyped_storage())
    size = tensor.element_size()
    strides = tuple(stride * size for stride in tensor.stride())
    window = Window(host_address(tensor), tuple(tensor.shape), strides, size)
    span = Span(window, storage, writable=True, private=False, for_device=for_device)
    if whole_if_small and storage.nbytes() <= SMALL_BASE_BYTES:
        span.low, span.dense = storage.data_ptr(), True
        span.high = span.low + storage.nbytes()
    devices.read_device(storage, span.low, span.high)
    return span


def gradient(tensor: Any) -> Any:
    grad = tensor.grad if tensor.is_leaf or tensor.retains_grad else None
    if grad is not None:
        devices.follow(tensor, grad)
    return grad


def hooks(tensor: Any) -> list[Any]:
    return list((tensor._backward_hooks or {}).values())


def reduce_tensor(tensor: Any, sender: Sender) -> Reduction | None:
    if not is_ordinary(type(tensor)):
        return None
    history = None if tensor.grad_fn is None else type(tensor.grad_fn).__name__
    arguments = (data_of(tensor, sender), type(tensor), tensor.requires_grad, history)
    state = (gradient(tensor), hooks(tensor), dict(vars(tensor)))
    return _make_tensor, arguments, state, None, None, _set_state


def data_of(tensor: Any, sender: Sender | None = None) -> Call:
    """Loads as a plain tensor on the same items, with no gradient."""
    home, held = devices.home_of(tensor), not devices.is_on_device(tensor)
    if sender is not None and sender.as_released and home:
        # As stored sweeps have it: a held tensor counts as one on the CPU.
        if not held:
            return Call(_on_device, (READER, tensor.detach().cpu(), str(tensor.device)))
        home = ""
    if is_dense(tensor):
        whole = sender is not None and sender.with_bases
        has_items = tensor.numel()
        span = span_of(tensor, whole_if_small=whole, for_device=bool(home)) if has_items else None
        items = Call(_from_place, (span, tensor.dtype, tuple(tensor.shape)))
        return Call(_on_device, (READER, items, home, held)) if home else items
    if home:
        return Call(_on_device, (READER, data_of(tensor.detach().to("cpu", copy=True)), home, held))
    torch = sys.modules["torch"]
    data = tensor.detach().as_subclass(torch.Tensor) if tensor.layout is torch.strided else None
    if data is not None and (data.is_conj() or data.is_neg()):
        return data_of(data.resolve_conj().resolve_neg())
    return Call(*(tensor.detach() if data is None else data).__reduce_ex__(5))


def _from_place(place: Place | None, dtype: Any, shape: tuple[int, ...]) -> Any:
    import torch

    if place is None:
        return torch.empty(shape, dtype=dtype, device="cpu")
    block, offset, strides = place
    if block.storage is None:
        block.storage = block.own(lambda: torch.UntypedStorage(block.size, device="cpu"))
    if block.storage is None:
        block.storage = torch.frombuffer(block.memory(), dtype=torch.uint8).untyped_storage()
    storage = block.storage
    start = block.address + offset - extent(storage)[0]
    if start % dtype.itemsize:
        storage = torch.frombuffer(block.memory()[offset:], dtype=torch.uint8).untyped_storage()
        start = 0
    steps = () if strides is None else [stride // dtype.itemsize for stride in strides]
    empty = torch.empty(0, dtype=dtype, device="cpu")
    return empty.set_(storage, start // dtype.itemsize, shape, steps)


def _on_device(receiver: Receiver, data: Any, device: str, held: bool = False) -> Any:
    return devices.place(receiver, data, device, held=held, dense=is_dense(data))


def _make_tensor(data: Any, cls: Any, requires_grad: bool, history: str | None) -> Any:
    import torch

    if history is not None:
        with torch.enable_grad():
            anchor = torch.zeros((), device="cpu", requires_grad=True)
            made = _lost_history(history).apply(anchor, [data])
        return made if cls is torch.Tensor else made.as_subclass(cls)
    if cls is torch.Tensor:
        return data.requires_grad_(requires_grad)
    return torch.Tensor._make_subclass(cls, data, requires_grad)


@functools.lru_cache(maxsize=512)
def _lost_history(name: str) -> Any:
    """A `grad_fn` that refuses to run: without it, `backward()` would silently reach nothing."""
    import torch

    def forward(context: Any, anchor: Any, held: list[Any]) -> Any:
        return held[0].detach()

    def backward(context: Any, *gradients: Any) -> Any:
        raise NotSerializable(
            "This tensor was computed in another process, and its autograd graph cannot travel. "
            "Run the forward pass and backward() in the same cell, or detach() the tensor."
        )

    body = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type("LostHistory", (torch.autograd.Function,), body)
    function._backward_cls.__name__ = name
    return function


def _set_state(tensor: Any, state: tuple[Any, list[Any], dict[str, Any]]) -> None:
    grad, callbacks, attributes = state
    if grad is not None:
        if not tensor.is_leaf:
            tensor.retain_grad()
        tensor.grad = grad.to(tensor.device)  # it may have been sent before it could follow
    if callbacks:
        set_hooks(tensor, callbacks)
    vars(tensor).update(attributes)


def set_hooks(tensor: Any, callbacks: list[Any]) -> None:
    (tensor._backward_hooks or {}).clear()
    wanted = tensor.requires_grad
    tensor.requires_grad_()  # a frozen tensor keeps its hooks, but takes no new one
    for callback in callbacks:
        tensor.register_hook(callback)
    tensor.requires_grad_(wanted)


def reduce_storage(storage: Any, sender: Sender) -> Reduction | None:
    # Torch's own pickle of a storage holds its address, so equal ones would hash differently.
    torch = sys.modules["torch"]
    typed = isinstance(storage, torch.storage.TypedStorage)
    untyped = storage._untyped_storage if typed else storage
    if untyped.device.type != "cpu":
        return None
    data = torch.empty(0, dtype=torch.uint8, device="cpu").set_(untyped)
    return _make_storage, (data, storage.dtype if typed else None)


def _make_storage(data: Any, dtype: Any) -> Any:
    import torch

    if data.storage_offset():
        data = data.clone()
    storage = data.untyped_storage()
    if dtype is None:
        return storage
    return torch.storage.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def mark_written(objects: Iterable[Any], storages: Container[int]) -> None:
    """Tell autograd of raw writes, so that it refuses a graph that saved the old values."""
    torch = sys.modules.get("torch")
    if torch is None:
        return
    for obj in objects:
        dense = issubclass(type(obj), torch.Tensor) and is_ordinary(type(obj)) and is_dense(obj)
        written = dense and id(devices.host_copy(obj.untyped_storage())) in storages
        if written and not obj.is_inference():
            torch.autograd.graph.increment_version(obj)
