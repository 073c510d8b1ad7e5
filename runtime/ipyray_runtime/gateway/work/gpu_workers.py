"""The workers that stay after a GPU run. Ray counts them as holding nothing, yet each has a
context on its devices, so it must give way to other work."""

import asyncio
from collections.abc import Callable, Collection
from typing import NamedTuple

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.gateway.event_loop import later
from ipyray_runtime.gateway.kernels import Kernels
from ipyray_runtime.gateway.work.worker_link import WorkerLink
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import gateway_pb2 as pb


class _Idle(NamedTuple):
    started: pb.Started
    link: WorkerLink
    pool: str
    kernel: str
    timer: asyncio.TimerHandle


class GpuWorkers:
    def __init__(self, kernels: Kernels) -> None:
        self._idle: dict[str, _Idle] = {}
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
            for listener in self.on_ending:
                listener(worker, why)
            with suppress(IpyrayError):  # it has long stopped reading
                idle.link.send(pb.ToWorker(give_way=True))
