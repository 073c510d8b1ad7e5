"""A worker's GPUs: which it may use, what a run leaves on them, and when the process must end."""

import contextlib
import gc
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from typing import Any

from ipyray_runtime.engine import inside, private_locations, private_retire
from ipyray_runtime.log import logger
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.record.logs import gpu_error
from ipyray_runtime.shipping.analysis.inputs import is_output
from ipyray_runtime.shipping.paths import reachable
from ipyray_runtime.shipping.types import devices, tensors
from ipyray_runtime.worker import leftovers
from ipyray_runtime.worker.link import link_for

# What libraries may keep on a device between runs, besides the context.
LEFT_OVER_BYTES = 64 * 1024**2
_VARIABLES_NAMED = 5


class _Process:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.in_task = self.giving_way = False
        self.has_run = False
        self.left_over = 0  # bytes, after the last run
        self.told_unreserved = False


_process = _Process()


def _in_use() -> list[tuple[Any, int]]:
    """Each device on which torch has allocated, with its backend. Others are left untouched."""
    backend = devices.started_backend()
    count = backend.device_count() if backend else 0
    return [(backend, index) for index in range(count) if backend.max_memory_allocated(index)]


def _allocated() -> int:
    return sum(backend.memory_allocated(index) for backend, index in _in_use())


def reserve(assignment: pb.Assignment) -> None:
    """Before a task's or an actor's inputs are loaded."""
    devices.access.reserved = list(assignment.devices)
    devices.access.missing.clear()
    _process.told_unreserved = False


def declines(assignment: pb.Assignment) -> bool:
    """CUDA reads CUDA_VISIBLE_DEVICES once, so a worker that stays takes only its pool's GPUs."""
    if not assignment.gpu_slots:
        return False
    given = private_locations.gpu_slots()
    # A plain Ray task may have started CUDA here, on any GPUs.
    if unfit := _process.giving_way or (not _process.has_run and devices.started_backend()):
        leftovers.retire()
    if not unfit and given == list(assignment.gpu_slots):
        _process.has_run = True
        return False
    declined = pb.Declined(attempt=assignment.attempt, gpu_slots=given)
    link = link_for(assignment)
    message = pb.FromWorker(run=assignment.run, declined=declined, wants_receipt=True)
    link.wait_for_receipt(link.send(message))
    return True


def identify(started: pb.Started) -> None:
    started.gpus.extend(inside.gpus())
    started.gpu_slots.extend(private_locations.gpu_slots())


@contextlib.contextmanager
def for_task(assignment: pb.Assignment) -> Iterator[None]:
    with _process.lock:
        _process.in_task = True
    link_for(assignment).on_give_way = _give_way
    reserve(assignment)
    try:
        yield
    finally:
        reusable = _free_memory(reserved=bool(assignment.devices))
        with _process.lock:
            _process.in_task = False
            if _process.giving_way or not reusable:
                leftovers.retire()


def _give_way() -> None:
    """End this process as soon as it runs nothing."""

    def leave() -> None:
        while not inside.is_actor():  # plain Ray code may have taken the worker for one
            with _process.lock:
                _process.giving_way = True
                if _process.in_task:
                    return
                if private_retire.is_idle():
                    os._exit(0)
            time.sleep(0.02)

    threading.Thread(target=leave, name="ipyray-give-way", daemon=True).start()


def _free_memory(*, reserved: bool) -> bool:
    """Return a finished run's memory to the device; say whether the process is fit for another."""
    try:
        synchronize()
        if used := _in_use():
            _free_torch_memory(used)
        if not reserved:
            return True
        left_over = _process.left_over
        if cupy := sys.modules.get("cupy"):
            gc.collect()
            cupy.get_default_memory_pool().free_all_blocks()
            left_over += cupy.get_default_memory_pool().used_bytes()
        return left_over <= LEFT_OVER_BYTES and not _library_keeps_device()
    except Exception:
        logger.exception("the worker's GPU has failed")
        return False


def _free_torch_memory(used: list[tuple[Any, int]]) -> None:
    torch, backend = sys.modules["torch"], used[0][0]
    if backend is torch.cuda:
        torch._C._cuda_clearCublasWorkspaces()
    if _allocated() > _process.left_over:
        gc.collect()  # slow, so only when reference cycles hold memory
    backend.empty_cache()
    _process.left_over = _allocated()
    for _, index in used:
        backend.reset_peak_memory_stats(index)
    if backend.current_device():
        backend.set_device(0)


def _library_keeps_device() -> bool:
    """JAX and TensorFlow never return memory, and a process group cannot be made twice."""
    jax = sys.modules.get("jax._src.xla_bridge")
    tensorflow = sys.modules.get("tensorflow.python.eager.context")
    distributed = sys.modules.get("torch.distributed")
    return bool(
        (jax and jax.backends_are_initialized())
        or (tensorflow and getattr(tensorflow.context_safe(), "_initialized", False))
        or (distributed and distributed.is_available() and distributed.is_initialized())
    )


def synchronize() -> None:
    """A device works behind the Python code, so its errors belong to the cell only after this."""
    for backend, index in _in_use():
        backend.synchronize(index)


def notes() -> list[str]:
    """What a run that has just ended should be told of its devices."""
    found, reserved = [], devices.access.reserved
    while devices.access.missing:
        cure = "torch cannot use it on this worker" if reserved else "add --gpus 1 to run on one"
        found.append(
            f"Tensors on {devices.access.missing.pop()} were on the CPU in this run: {cure}."
        )
    if not (reserved or _process.told_unreserved):
        peak = sum(backend.max_memory_allocated(index) for backend, index in _in_use())
        if peak > _process.left_over:
            _process.told_unreserved = True
            found.append(
                "This used a GPU that it did not reserve, so other work may be given the same "
                "one. Add --gpus 1, or --gpus 0.5 to share one."
            )
    return found


def describe_memory(error: BaseException, namespace: dict[str, Any], ending: pb.Ending) -> None:
    """If the run is out of device memory, say which of its variables hold that."""
    if gpu_error(ending.raised.message) != "gpu memory" or not _in_use():
        return
    variables = {name: it for name, it in namespace.items() if is_output(name, it)}
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals is namespace and frame.f_locals is not namespace:
            prefix = frame.f_code.co_name
            variables |= {f"{name} in {prefix}": it for name, it in frame.f_locals.items()}
    held = {name: _storages_in(value) for name, value in variables.items()}
    counted: set[int] = set()
    sizes = {}
    # The smaller first, so that a model's parameters do not count as its optimizer's.
    for name in sorted(held, key=lambda name: sum(held[name].values())):
        sizes[name] = sum(size for address, size in held[name].items() if address not in counted)
        counted.update(held[name])
    largest = sorted(filter(sizes.get, sizes), key=lambda name: -sizes[name])[:_VARIABLES_NAMED]
    ending.gpu_memory.allocated = _allocated()
    ending.gpu_memory.variables.update({name: sizes[name] for name in largest})


def _storages_in(value: object) -> dict[int, int]:
    """Their sizes, by address."""
    kind = sys.modules["torch"].Tensor
    storages = (
        one.untyped_storage()
        for one in reachable([value]).values()
        if issubclass(type(one), kind) and tensors.is_ordinary(type(one))
        if devices.is_on_device(one) and tensors.is_dense(one)
    )
    return {storage.data_ptr(): storage.nbytes() for storage in storages}
