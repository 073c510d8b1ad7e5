"""A fake worker's end of its link: the real LinkState, with tasks in place of threads."""

import asyncio
import contextlib

from ipyray_runtime.protocol import HEARTBEAT_SECONDS
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.framing import read
from ipyray_runtime.protocol.link_state import LinkState


class FakeLink:
    def __init__(self, loop, name, assignment, take):
        self.address, self.is_actor = assignment.link, bool(assignment.replica)
        self.loop, self._take = loop, take
        greeting = pb.FromWorker(secret=assignment.link_secret, actor=assignment.replica, link=name)
        self._greeting = greeting.SerializeToString()
        self.state = LinkState(pb.FromWorker)
        self.paused = False  # as when the user's code holds the GIL: no heartbeat is sent
        self._heard = asyncio.Event()
        self._connect()
        self._tasks = [loop.create_task(self._listen()), loop.create_task(self._beat())]

    def send(self, message):
        number = self.state.add(message)
        self.writer.write(self.state.outgoing())
        return number

    async def report(self, run, **what):
        """Send a start or an ending. Returns False if a receipt was needed, and none came."""
        needed = not (self.is_actor and self.state.confirmed)
        number = self.send(pb.FromWorker(run=run, event=pb.Event(**what), wants_receipt=needed))
        while needed and self.state.confirmed < number:
            if self.state.lost:
                return False
            self._heard.clear()
            await self._heard.wait()
        return True

    def close(self):
        self.writer.close()
        for task in self._tasks:
            task.cancel()

    def _connect(self):
        self._reader, self.writer = self.loop.network.connect(self.address)
        self.writer.write(self.state.heartbeat(self._greeting))
        self.state.restart()

    async def _listen(self):
        while True:
            with contextlib.closing(self.writer), contextlib.suppress(EOFError, ConnectionError):
                while True:
                    message = pb.ToWorker.FromString(await read(self._reader))
                    if self.state.accept(message) and (message.run or message.give_way):
                        self._take(message)
                    self.writer.write(self.state.outgoing())
                    self._heard.set()
            await asyncio.sleep(0.05 if self.state.answered else HEARTBEAT_SECONDS)
            self._connect()

    async def _beat(self):
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            if self.paused:
                continue
            if self.state.beat():
                self.writer.close()
            elif self.state.answered:
                self.writer.write(self.state.heartbeat())
            self._heard.set()
