"""The workers that stay after a GPU run. Ray counts them as holding nothing, yet each has a
context on its devices, so it must give way to other work."""

import asyncio
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from ipyray_runtime.engine.interface import Task
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.gateway.event_loop import later, now, spawn
from ipyray_runtime.gateway.kernels import Kernels
from ipyray_runtime.gateway.work.worker_link import WorkerLink
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import gateway_pb2 as pb

_FREEING_SECONDS = 1.0
# An amount of `--gpus`, and the slots that it is on.
Share = tuple[float, Sequence[int]]


class _Idle(NamedTuple):
    started: pb.Started
    link: WorkerLink
    pool: str
    kernel: str
    timer: asyncio.TimerHandle


class GpuWorkers:
    def __init__(self, kernels: Kernels) -> None:
        self._idle: dict[str, _Idle] = {}
        self._freeing: dict[asyncio.Task[None], str] = {}  # with their pools
        self.held_by_actors: Callable[[], Iterable[Share]] = list
        # Given the id of a worker that is told to end, and why.
        self.on_ending: list[Callable[[str, str], None]] = []
        kernels.on_gone.append(self._forget_kernel)

    def keep(self, spec: pb.JobSpec, started: pb.Started, link: WorkerLink, pool: str) -> None:
        """Its run has ended."""
        why = f"it had not used its GPU for {spec.gpu_idle:g} s"
        timer = later(spec.gpu_idle, self._end, started.worker, why)
        kernel = spec.worker_pool or spec.origin.kernel
        self._take(started.worker)
        self._idle[started.worker] = _Idle(started, link, pool, kernel, timer)

    def note_freeing(self, pool: str, task: Task) -> None:
        """A run has ended, and its worker is still freeing its memory."""
        freeing = spawn(_until_completed(task))
        self._freeing[freeing] = pool
        freeing.add_done_callback(self._freeing.pop)

    async def freed(self, pool: str) -> None:
        """Wait for such a worker, rather than have Ray start another on a second GPU."""
        if freeing := [task for task, its_pool in self._freeing.items() if its_pool == pool]:
            await asyncio.wait(freeing)

    def clear(self, worker: str, node: str, gpus: Collection[str], pool: str = "") -> None:
        """A worker now uses these GPUs. Those of its own pool stay: they are for its next runs."""
        self._take(worker)
        for other, idle in list(self._idle.items()):
            shares = idle.started.node == node and any(gpu in gpus for gpu in idle.started.gpus)
            if shares and idle.pool != pool:
                self._end(other, "it was idle, and other work needed its GPU")

    def _forget_kernel(self, kernel: str) -> None:
        for worker in [worker for worker, idle in self._idle.items() if idle.kernel == kernel]:
            self._end(worker, "it was idle on a GPU, and its kernel had gone")

    def _take(self, worker: str) -> _Idle | None:
        if idle := self._idle.pop(worker, None):
            idle.timer.cancel()
        return idle

    def _end(self, worker: str, why: str) -> None:
        if idle := self._take(worker):
            # One whose link has closed has ended for a reason of its own.
            for listener in self.on_ending if idle.link.writer else ():
                listener(worker, why)
            with suppress(IpyrayError):  # it has long stopped reading
                idle.link.send(pb.ToWorker(give_way=True))


async def _until_completed(task: Task) -> None:
    deadline = now() + _FREEING_SECONDS
    while not task.completed and now() < deadline:
        await asyncio.sleep(0.002)


def likely_slots(gpus: float, held: Iterable[Share], node_sizes: Sequence[int]) -> list[int]:
    """The GPUs that Ray will give next: the first free ones, or the fullest that a fraction fits.

    Nodes count together, and plain Ray work not at all. A worker corrects a wrong guess.
    """
    count = math.ceil(gpus)
    slots = range(max([count, *node_sizes]))
    room: list[float] = [sum(size > slot for size in node_sizes) for slot in slots]
    for amount, taken in held:
        for slot in set(taken).intersection(slots):
            room[slot] -= min(amount, 1)

    def order(slot: int) -> tuple[bool, float]:
        begun = round(room[slot], 4) % 1
        return round(room[slot], 4) < min(gpus, 1), begun if gpus <= begun else 1

    return sorted(sorted(slots, key=order)[:count])
