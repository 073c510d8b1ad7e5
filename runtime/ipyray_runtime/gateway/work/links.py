"""The gateway's end of each worker's link: output and endings in, interrupts out."""

import asyncio
import hmac
import secrets
import weakref
from pathlib import Path

from google.protobuf.message import DecodeError

from ipyray_runtime.engine.interface import EngineError
from ipyray_runtime.errors import ClusterLost
from ipyray_runtime.gateway.event_loop import spawn
from ipyray_runtime.gateway.work.actor import Replica
from ipyray_runtime.gateway.work.actors import Actors
from ipyray_runtime.gateway.work.run import Run
from ipyray_runtime.gateway.work.worker_link import WorkerLink
from ipyray_runtime.log import ignored, logger, suppress
from ipyray_runtime.protocol import SILENCE_SECONDS
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.framing import read

_GREETING_BYTES = 16 * 1024
# After a connection has closed, how long its worker has to come back, or Ray to say why it has not.
_BUSY_SECONDS, _IDLE_SECONDS = 2.0, 0.2


class Links:
    """Listens for workers, and hands each message to its run or its replica."""

    def __init__(self, runs: dict[str, Run], actors: Actors) -> None:
        self._runs, self._actors = runs, actors
        self.secret = secrets.token_urlsafe(24)
        # A link is kept by its connection, its runs and its replica.
        self._links: weakref.WeakValueDictionary[str, WorkerLink] = weakref.WeakValueDictionary()

    async def listen(self, place: Path | str) -> str:
        """On a Unix socket or a host's free port. Returns the address."""
        if isinstance(place, Path):
            self._server = await asyncio.start_unix_server(self._serve, place, backlog=1024)
            return f"unix:{place}"
        self._server = await asyncio.start_server(self._serve, place, 0, backlog=1024)
        return f"{place}:{self._server.sockets[0].getsockname()[1]}"

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link, replica = None, None
        try:
            greeting = await asyncio.wait_for(_read(reader, _GREETING_BYTES), 6 * SILENCE_SECONDS)
            if not hmac.compare_digest(greeting.secret.encode(), self.secret.encode()):
                raise ConnectionError("the link's secret is wrong")
            link = self._links.setdefault(greeting.link or greeting.actor, WorkerLink())
            link.connect(writer)
            if replica := self._actors.replica(greeting.actor):
                replica.link = link
            message = greeting
            while link.writer is writer:
                link.messages_heard += 1
                if link.state.accept(message):
                    self._hear(link, replica, message)
                link.flush()
                message = await _read(reader, 2**31)
        except asyncio.IncompleteReadError as end:
            if end.partial:  # between two messages, it is how every worker leaves
                ignored()
        except (ConnectionError, TimeoutError, DecodeError) as error:
            ignored()
            if link and link.writer is writer:
                link.cut_short = isinstance(error, BrokenPipeError)
        except Exception:
            logger.exception("a worker's link failed")
        finally:
            writer.close()
            if link and link.writer is writer:
                link.disconnect()
            if link and not link.writer:
                spawn(self._watch_process(link, replica))

    async def _watch_process(self, link: WorkerLink, replica: Replica | None) -> None:
        """A closed connection is no death, but it is a reason to ask Ray about one."""

        def runs() -> list[Run]:
            return [run for run in self._runs.values() if run.link is link]

        def is_awaited() -> bool:
            alive = replica and replica.state != "dead"
            return link.messages_heard == heard and bool(alive or runs())

        heard = link.messages_heard
        await asyncio.sleep(_IDLE_SECONDS if replica and not replica.running else _BUSY_SECONDS)
        while is_awaited() and link.process_has_ended:
            with suppress(EngineError, ClusterLost):
                if await link.process_has_ended():
                    if replica:
                        replica.died(None)
                    for run in runs():
                        run.fail(None)
                    return
            await asyncio.sleep(SILENCE_SECONDS)

    def _hear(self, link: WorkerLink, replica: Replica | None, message: pb.FromWorker) -> None:
        if message.interrupt_on or message.explain_death_of:
            spawn(self._serve_caller(link, message))
        elif run := self._runs.get(message.run):
            run.hear(link, message)
        elif message.event.HasField("started"):
            link.send(pb.ToWorker(run=message.run, interrupt=True))  # given up on
        elif replica and message.event.HasField("output"):
            replica.log(message.event.output)

    async def _serve_caller(self, link: WorkerLink, message: pb.FromWorker) -> None:
        """Help a worker with a call that it made straight through Ray."""
        replica = self._actors.replica(message.interrupt_on or message.explain_death_of)
        if message.interrupt_on:
            if replica and replica.link:
                replica.link.send(pb.ToWorker(run=message.run, interrupt=True))
            return
        if replica:
            await asyncio.wait([replica.death], timeout=5)
        cause = replica.death.result().message if replica and replica.death.done() else ""
        link.send(pb.ToWorker(run=message.run, message=pb.Message(body=cause.encode())))


async def _read(reader: asyncio.StreamReader, limit: int) -> pb.FromWorker:
    return pb.FromWorker.FromString(await read(reader, limit))
