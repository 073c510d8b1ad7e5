"""A proxy that is a slow link with endless buffers, as a phone's nearly is."""

import asyncio
import time

from tests.end_to_end.interruptions.proxy import Proxy


class SlowLink(Proxy):
    """All its connections share `bits` a second in each direction. `sent` counts bytes upward."""

    def __init__(self, listening, target):
        self.bits, self.round_trip, self.is_down, self.sent = 1e10, 0.0, False, 0
        self._free_at = {True: 0.0, False: 0.0}
        self._port = listening.getsockname()
        super().__init__(listening, target, seed=0, rate=0)

    async def _pass(self, reader, onward, back, muted):
        upward, queue = back.get_extra_info("sockname") == self._port, asyncio.Queue()

        async def take():
            while data := await reader.read(16_000):
                free = max(self._free_at[upward], time.monotonic()) + 8 * len(data) / self.bits
                self._free_at[upward] = free
                queue.put_nowait((free + self.round_trip / 2, data))
            queue.put_nowait((0, b""))

        async def deliver():
            while (next_one := await queue.get())[1] and not self.is_down:
                await asyncio.sleep(next_one[0] - time.monotonic())
                self.sent += upward * len(next_one[1])
                onward.write(next_one[1])
            raise ConnectionResetError

        try:
            async with asyncio.TaskGroup() as both:
                both.create_task(take())
                both.create_task(deliver())
        except* OSError:
            pass
