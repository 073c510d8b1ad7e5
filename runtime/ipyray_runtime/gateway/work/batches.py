"""Quick items, and quick trials, go to a worker several at a time, and yet each ends by itself."""

import asyncio
import collections
import time
from typing import TYPE_CHECKING, NamedTuple

from ipyray_runtime.engine.interface import RayFailure
from ipyray_runtime.gateway.event_loop import now, spawn, wait_at_most
from ipyray_runtime.gateway.work.actor import Replica
from ipyray_runtime.gateway.work.run import Run
from ipyray_runtime.gateway.work.worker_link import WorkerLink
from ipyray_runtime.protocol import BATCH_SECONDS
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.faults import never_began

if TYPE_CHECKING:
    from ipyray_runtime.gateway.work.job import GatewayJob

MOST_ITEMS = 500
# So a batch stays inside its task's message, and none of its items is in the object store.
MOST_BYTES = 30_000
_DRAIN_SECONDS = 2.0
_GATHER_SECONDS = 0.01


class QueuedPart(NamedTuple):
    part: pb.Part
    node: str
    replica: Replica | None = None


class PartQueue(collections.deque[QueuedPart]):
    """The parts that no run has, and how many of them make a batch."""

    _size = 1

    def note_pace(self, parts: int, seconds: float) -> None:
        """A batch is to take half of its limit, so that few are cut short."""
        self._size = int(min(MOST_ITEMS, BATCH_SECONDS / 2 * parts / max(seconds, 1e-6)))

    def take_following(self, most: int) -> list[pb.Part]:
        """For the part that was just taken."""
        following: list[pb.Part] = []
        room = MOST_BYTES
        for _ in range(min(self._size - 1, most, len(self))):
            part = self[0].part
            room -= part.ByteSize() + sum(it.size - len(it.data) for it in part.item.pieces)
            if room < 0 or part.bundles:
                break
            following.append(self.popleft().part)
        return following


class BatchRun(Run):
    """Its `part` is the one that the worker is at, so a death or an output is that item's.

    The worker goes on only after an item that is done and has left nothing in the object store.
    The items that it does not reach go back to the queue.
    """

    def __init__(
        self, job: "GatewayJob", part: pb.Part, node: str, following: list[pb.Part]
    ) -> None:
        super().__init__(job, part, node)
        self._following = collections.deque(following)
        self._withdrawn: set[int] = set()
        self._count = 1
        self._began = 0.0
        self._all_heard = self._asking = False
        # Those that the worker may have begun, since it was lost with its last messages.
        self.in_doubt: list[pb.Part] = []

    async def perform(self) -> pb.Ending:
        try:
            ending = await super().perform()
            if self.started and ending.kind == pb.Ending.FAULT and not self._all_heard:
                self.in_doubt, self._following = list(self._following), collections.deque()
            return ending
        finally:
            self._hand_back()

    def hear(self, link: WorkerLink, message: pb.FromWorker) -> None:
        if message.goes_on:
            self._go_on(link, message.event.ending)
        elif message.hands_back:
            self._hand_back()
            self.job.launch()
        else:
            self._all_heard |= message.event.HasField("ending")
            super().hear(link, message)

    def fail(self, failure: RayFailure | None) -> None:
        self.settle(failure)  # not retired: the endings of its last items may be on their way

    def withdraw(self, index: int) -> None:
        """Cancel a part, if it is one of those that follow."""
        if any(part.index == index for part in self._following):
            self._withdrawn.add(index)
            if self.link and len(self._withdrawn) == 1:
                self._ask_back(self.link)

    def _go_on(self, link: WorkerLink, ending: pb.Ending) -> None:
        job, observer = self.job, self._launcher.observer
        if ending.result.pieces and not job.is_open:
            job.blobs.results.take_small(ending)
        observer.run_ended(self, ending)
        job.move_on(self, ending, self._following.popleft())
        self._count += 1
        self.started_at, self.heard_at, self.last_output = time.time(), now(), ""
        observer.run_started(self)
        if self.part.index in self._withdrawn and not self.stopping:
            self.stop()
        # The worker waits for a receipt of its last ending, so that is not to be held up.
        left = (self.heard_at - self._began) / self._count * len(self._following)
        quick = ending.seconds < _GATHER_SECONDS / 10
        if quick and left > 2 * _GATHER_SECONDS and not self._asking:
            link.read_later(_GATHER_SECONDS)

    def _hand_back(self) -> None:
        if self.started:
            self.job.queue.note_pace(self._count, now() - self._began)
        following, self._following = self._following, collections.deque()
        self.job.put_back([it for it in following if it.index not in self._withdrawn], self.node)
        for part in following:
            if part.index in self._withdrawn:
                self.job.end_unrun(part, never_began())

    def _ask_back(self, link: WorkerLink) -> None:
        """An item is slower than those before it, and the rest must not wait behind it."""
        self.job.log.wake()
        self._asking = True
        if self._following:
            spawn(self._send_asking(link))

    async def _send_asking(self, link: WorkerLink) -> None:
        # First the link is read to its end, since a write to a dead worker would close it.
        for _ in range(3):
            await asyncio.sleep(_GATHER_SECONDS)
        if self._following:
            link.send(pb.ToWorker(run=self.id, hand_back=True))

    def _assignment(self) -> pb.Assignment:
        assignment = super()._assignment()
        assignment.following.extend(self._following)
        return assignment

    def _begin(self, link: WorkerLink, started: pb.Started) -> None:
        super()._begin(link, started)
        self._began = now()
        self._later(0 if self._withdrawn else BATCH_SECONDS, self._ask_back, link)

    async def _explain(self, failure: RayFailure | None) -> pb.Ending:
        if failure and failure.kind == "store full":  # its worker lives, and has stopped there
            self._all_heard = True
        elif self.link and self._following:
            closed = await wait_at_most(_DRAIN_SECONDS, self.link.closed)
            self._all_heard = closed and not self.link.cut_short
        return await super()._explain(failure)
