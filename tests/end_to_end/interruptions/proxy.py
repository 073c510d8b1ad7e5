"""A proxy that delays, drops and resets what passes through it, by a seeded choice."""

import asyncio
import collections
import contextlib
import random
import socket
import threading


class Proxy:
    """Passes on what `listening`, a socket, accepts. `done` counts each kind of disturbance."""

    def __init__(self, listening, target, seed, rate):
        self.rate = rate  # the share of reads that are disturbed
        self.done = collections.Counter()
        self._family, self._target = listening.family, target
        self._random = random.Random(seed)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(listening)])
        self._thread.start()

    def close(self):
        self._closing.set()
        self._thread.join()

    async def _serve(self, listening):
        server = await asyncio.start_server(self._connect, sock=listening)
        await asyncio.to_thread(self._closing.wait)
        server.close()

    async def _connect(self, near_reader, near_writer):
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.ExitStack() as ends:
            ends.callback(near_writer.transport.abort)
            far = ends.enter_context(socket.socket(self._family))
            far.connect(self._target)
            far_reader, far_writer = await asyncio.open_connection(sock=far.dup())
            ends.callback(far_writer.transport.abort)
            muted = set()
            ways = [
                asyncio.create_task(self._pass(near_reader, far_writer, near_writer, muted)),
                asyncio.create_task(self._pass(far_reader, near_writer, far_writer, muted)),
            ]
            for way in ways:
                ends.callback(way.cancel)
            await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)

    async def _pass(self, reader, onward, back, muted):
        """Its return resets the connection."""
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 20):
                if onward in muted:
                    continue
                fate = self._choose()
                seconds = self._random.uniform(0.05, 0.3)
                if fate == "reset":
                    return
                if fate == "delay":
                    await asyncio.sleep(seconds)
                if fate != "drop":
                    onward.write(data)
                if fate in ("drop", "drop the reply"):
                    muted.add(back)
                    await asyncio.sleep(seconds)
                    return

    def _choose(self):
        if self._random.random() >= self.rate:
            return "pass"
        fate = self._random.choice(["delay", "drop", "reset", "drop the reply", "drop the reply"])
        self.done[fate] += 1
        return fate
