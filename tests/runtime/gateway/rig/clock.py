"""An event loop whose clock goes straight to the next timer."""

import asyncio
import math
import selectors
from types import SimpleNamespace as Has

from tests.runtime.gateway.rig.network import Network


class _Clock(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """Its servers listen on `network`, and what it would give to a thread it does at once."""

    def __init__(self):
        self._clock = _Clock()
        self._latest = {}
        super().__init__(self._clock)
        self.network = Network(self)

    def time(self):
        return self._clock.now

    def call_at(self, when, *args, **options):
        """Timers of one moment run in the order in which they were set, as on a real clock."""
        self._latest[when] = math.nextafter(self._latest.get(when, when), math.inf)
        return super().call_at(self._latest[when], *args, **options)

    def advance(self, seconds):
        """Run every timer of the next `seconds`, each at its time."""
        self.run_until_complete(asyncio.sleep(seconds))

    def jump(self, seconds):
        """Move the clock in one step, so that a poll of every second runs once, and late."""
        self._clock.now += seconds
        self.advance(0.01)

    def shut_down(self):
        self.set_exception_handler(lambda *_: None)  # asyncio's servers report their cancellation
        while tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self.run_until_complete(asyncio.wait(tasks))
        self.close()

    def run_in_executor(self, executor, function, *args):
        async def call():
            return function(*args)

        return self.create_task(call())

    async def create_unix_server(self, protocol_factory, path, **options):
        self.network.listeners[f"unix:{path}"] = protocol_factory

    async def create_server(self, protocol_factory, host, port, **options):
        port = port or 40000 + len(self.network.listeners)
        self.network.listeners[f"{host}:{port}"] = protocol_factory
        return Has(sockets=[Has(getsockname=lambda: (host, port))])
