"""A map's quick items go to a worker several at a time, and yet each ends by itself."""

import collections
import math
import time
from typing import TYPE_CHECKING, NamedTuple

from ipyray_runtime.engine.interface import RayFailure
from ipyray_runtime.gateway.event_loop import now, wait_at_most
from ipyray_runtime.gateway.work.actor import Replica
from ipyray_runtime.gateway.work.run import Run
from ipyray_runtime.gateway.work.worker_link import WorkerLink
from ipyray_runtime.protocol import BATCH_SECONDS
from ipyray_runtime.protocol import gateway_pb2 as pb

if TYPE_CHECKING:
    from ipyray_runtime.gateway.work.job import GatewayJob

MOST_ITEMS = 500
# So a batch stays inside its task's message, and none of its items is in the object store.
MOST_BYTES = 30_000
_DRAIN_SECONDS = 2.0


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

    def take_following(self, runs: int) -> list[pb.Part]:
        """For the part that was just taken. Towards the end, it leaves some for the other runs."""
        following: list[pb.Part] = []
        room = MOST_BYTES
        for _ in range(min(self._size - 1, math.floor(len(self) / runs))):
            part = self[0].part
            room -= part.ByteSize() + sum(it.size - len(it.data) for it in part.item.pieces)
            if room < 0:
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
        self._count = 1
        self._began: float | None = None
        self._all_heard = False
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
            self._go_on(message.event.ending)
        elif message.hands_back:
            self._hand_back()
            self.job.launch()
        else:
            self._all_heard |= message.event.HasField("ending")
            super().hear(link, message)

    def fail(self, failure: RayFailure | None) -> None:
        self.settle(failure)  # not retired: the endings of its last items may be on their way

    def _go_on(self, ending: pb.Ending) -> None:
        job, observer = self.job, self._launcher.observer
        job.blobs.results.take_small(ending)
        observer.run_ended(self, ending)
        job.move_on(self, ending, self._following.popleft())
        self._count += 1
        self.started_at, self.heard_at, self.last_output = time.time(), now(), ""
        observer.run_started(self)

    def _hand_back(self) -> None:
        if self._began is not None:
            self.job.queue.note_pace(self._count, now() - self._began)
        self.job.put_back(self._following, self.node)
        self._following.clear()

    def _ask_back(self, link: WorkerLink) -> None:
        """An item is slower than those before it, and the rest must not wait behind it."""
        self.job.log.wake()
        if self._following:
            link.send(pb.ToWorker(run=self.id, hand_back=True))

    def _assignment(self) -> pb.Assignment:
        assignment = super()._assignment()
        assignment.following.extend(self._following)
        return assignment

    def _begin(self, link: WorkerLink, started: pb.Started) -> None:
        super()._begin(link, started)
        self._began = now()
        self._later(BATCH_SECONDS, self._ask_back, link)

    async def _explain(self, failure: RayFailure | None) -> pb.Ending:
        if failure and failure.kind == "store full":  # its worker lives, and has stopped there
            self._all_heard = True
        elif self.link and self._following:
            self._all_heard = await wait_at_most(_DRAIN_SECONDS, self.link.closed)
        return await super()._explain(failure)
