"""The clients that have joined, and which notebook's names each of them has."""

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from ipyray_runtime.gateway.event_loop import later, now
from ipyray_runtime.protocol import gateway_pb2 as pb

# A restarted kernel can arrive just before the end of its predecessor is noticed.
HANDOVER_SECONDS = 1.0
ABSENCE_SECONDS = 600.0


@dataclass
class Kernel:
    """A client that has joined. `notebook` is the identity that it was granted, if any."""

    hello: pb.Hello
    notebook: str
    notices: list[str] = field(default_factory=list)


class Kernels:
    def __init__(self) -> None:
        self.by_id: dict[str, Kernel] = {}
        self.on_gone: list[Callable[[str], None]] = []  # given the kernel's id

    async def join(self, hello: pb.Hello) -> Kernel:
        deadline = now() + HANDOVER_SECONDS
        while self._is_taken(hello.notebook, hello) and now() < deadline:
            await asyncio.sleep(0.05)
        numbered = (f"{hello.notebook} ({number})" for number in itertools.count(2))
        candidates = itertools.chain([hello.notebook], numbered)
        kernel = Kernel(hello, next(name for name in candidates if not self._is_taken(name, hello)))
        if kernel.notebook != hello.notebook:
            kernel.notices.append(
                f"Another live kernel has the names of {hello.notebook}, so this one has its own, "
                f"as {kernel.notebook}. `%config Ipyray.notebook = ...` chooses the identity."
            )
        self.by_id[hello.kernel] = kernel
        return kernel

    def leave(self, kernel: Kernel) -> None:
        if self.by_id.get(kernel.hello.kernel) is kernel:
            del self.by_id[kernel.hello.kernel]
            # Over a network, a client that has left may be back in a moment.
            wait = 0.2 if kernel.hello.local else ABSENCE_SECONDS
            later(wait, self._give_up_on, kernel.hello.kernel)

    def notebooks(self) -> list[Kernel]:
        return [kernel for kernel in self.by_id.values() if kernel.notebook]

    def _give_up_on(self, kernel: str) -> None:
        if kernel not in self.by_id:
            for listener in self.on_gone:
                listener(kernel)

    def _is_taken(self, notebook: str, hello: pb.Hello) -> bool:
        return any(
            other.notebook == notebook and not _is_same_kernel(other.hello, hello)
            for other in self.notebooks()
        )


def _is_same_kernel(old: pb.Hello, new: pb.Hello) -> bool:
    """Jupyter keeps a kernel's id over a restart, when a forked child may keep its socket open."""
    restarted = bool(new.jupyter_kernel) and old.jupyter_kernel == new.jupyter_kernel
    return restarted or old.kernel == new.kernel
