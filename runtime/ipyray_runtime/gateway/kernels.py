"""The clients that have joined, and which notebook's names each of them has."""

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

import psutil

from ipyray_runtime.gateway.event_loop import later, now
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import MAX_GRACE_SECONDS, SILENCE_SECONDS
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.registry.processes import ProcessId

# A restarted kernel can arrive just before the end of its predecessor is noticed.
HANDOVER_SECONDS = 1.0
# Over a network, a client that has left may be back in a while.
ABSENCE_SECONDS = 600.0
# Through ssh, it is a laptop that may be closed for the night.
TUNNELLED_ABSENCE_SECONDS = MAX_GRACE_SECONDS + ABSENCE_SECONDS
_LOOK_SECONDS = 0.2


@dataclass
class Kernel:
    """A client that has joined. `notebook` is the identity that it was granted, if any."""

    hello: pb.Hello
    notebook: str
    process: ProcessId | None  # known only on this machine
    notices: list[str] = field(default_factory=list)
    left: float = 0.0  # on the loop's clock


class Kernels:
    def __init__(self) -> None:
        self.by_id: dict[str, Kernel] = {}
        self._absent: dict[str, Kernel] = {}  # they have left, and may be back
        self.on_gone: list[Callable[[str], None]] = []  # given the kernel's id

    async def join(self, hello: pb.Hello) -> Kernel:
        deadline = now() + HANDOVER_SECONDS
        while self._is_taken(hello.notebook, hello) and now() < deadline:
            await asyncio.sleep(0.05)
        numbered = (f"{hello.notebook} ({number})" for number in itertools.count(2))
        candidates = itertools.chain([hello.notebook], numbered)
        granted = next(name for name in candidates if not self._is_taken(name, hello))
        kernel = Kernel(hello, granted, _process_of(hello))
        if kernel.notebook != hello.notebook:
            kernel.notices.append(
                f"Another live kernel has the names of {hello.notebook}, so this one has its own, "
                f"as {kernel.notebook}. `%config Ipyray.notebook = ...` chooses the identity."
            )
        self.by_id[hello.kernel] = kernel
        self._absent.pop(hello.kernel, None)
        return kernel

    def stay(self, kernel: Kernel) -> None:
        """An earlier copy of its Join may have arrived late, taken its place, and ended."""
        if self._absent.get(kernel.hello.kernel, kernel) is not kernel:
            del self._absent[kernel.hello.kernel]
            self.by_id[kernel.hello.kernel] = kernel

    def leave(self, kernel: Kernel) -> None:
        if self.by_id.get(kernel.hello.kernel) is kernel:
            del self.by_id[kernel.hello.kernel]
            self._absent[kernel.hello.kernel] = kernel
            kernel.left = now()
            far = TUNNELLED_ABSENCE_SECONDS if kernel.hello.tunnelled else ABSENCE_SECONDS
            later(_LOOK_SECONDS if kernel.hello.local else far, self._look_for, kernel, now())

    async def note_end(self, kernel: str) -> None:
        """Its own machine says that it will not be back."""
        self._end(kernel)

    def tidy(self) -> None:
        """A dead kernel's connection stays open if a child that it forked lives on."""
        for kernel in list(self.by_id.values()):
            if kernel.process and not kernel.process.is_alive():
                self.leave(kernel)

    def paused(self) -> set[str]:
        """The ids of those whose process is there, but does not run."""
        known = self.by_id | self._absent
        return {key for key, one in known.items() if one.process and one.process.is_frozen()}

    def absent(self) -> dict[str, float]:
        """For how long each has been, by its id."""
        return {key: now() - kernel.left for key, kernel in self._absent.items()}

    def notebooks(self) -> list[Kernel]:
        return [kernel for kernel in self.by_id.values() if kernel.notebook]

    def _look_for(self, kernel: Kernel, since: float) -> None:
        """One that is alive has gone only if it has had time to come back, as after a detach."""
        key, process = kernel.hello.kernel, kernel.process
        if self._absent.get(key) is not kernel:
            return
        if process and process.is_frozen():
            since = now()
        if process and process.is_alive() and now() - since < SILENCE_SECONDS:
            later(_LOOK_SECONDS, self._look_for, kernel, since)
            return
        self._end(key)

    def _end(self, key: str) -> None:
        if self.by_id.pop(key, None) or self._absent.pop(key, None):
            for listener in self.on_gone:
                listener(key)

    def _is_taken(self, notebook: str, hello: pb.Hello) -> bool:
        return any(
            other.notebook == notebook and not _is_same_kernel(other.hello, hello)
            for other in self.notebooks()
        )


def _process_of(hello: pb.Hello) -> ProcessId | None:
    if hello.local and hello.pid:
        with suppress(psutil.Error):
            return ProcessId.of(hello.pid)
    return None


def _is_same_kernel(old: pb.Hello, new: pb.Hello) -> bool:
    """Jupyter keeps a kernel's id over a restart, when a forked child may keep its socket open."""
    restarted = bool(new.jupyter_kernel) and old.jupyter_kernel == new.jupyter_kernel
    return restarted or old.kernel == new.kernel
