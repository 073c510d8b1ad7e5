"""The gateway's end of each worker's link: output and endings in, interrupts out."""

import asyncio
import hmac
import secrets
from pathlib import Path

from google.protobuf.message import DecodeError

from ipyray_runtime.gateway.event_loop import spawn
from ipyray_runtime.gateway.work.actor import Replica
from ipyray_runtime.gateway.work.actors import Actors
from ipyray_runtime.gateway.work.run import Run, WorkerLink
from ipyray_runtime.log import ignored, logger
from ipyray_runtime.protocol import SILENCE_SECONDS
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.framing import read

_GREETING_BYTES = 16 * 1024


class Links:
    """Listens for workers, and hands each message to its run or its replica."""

    def __init__(self, runs: dict[str, Run], actors: Actors) -> None:
        self._runs, self._actors = runs, actors
        self.secret = secrets.token_urlsafe(24)

    async def listen(self, place: Path | str) -> str:
        """On a Unix socket or a host's free port. Returns the address."""
        if isinstance(place, Path):
            self._server = await asyncio.start_unix_server(self._serve, place, backlog=1024)
            return f"unix:{place}"
        self._server = await asyncio.start_server(self._serve, place, 0, backlog=1024)
        return f"{place}:{self._server.sockets[0].getsockname()[1]}"

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link, replica = WorkerLink(writer, asyncio.Event()), None
        try:
            greeting = await asyncio.wait_for(_read(reader, _GREETING_BYTES), 6 * SILENCE_SECONDS)
            if not hmac.compare_digest(greeting.secret.encode(), self.secret.encode()):
                raise ConnectionError("the link's secret is wrong")
            if replica := self._actors.replica(greeting.actor):
                replica.link = link
            while True:
                self._hear(link, replica, await _read(reader, 2**31))
        except asyncio.IncompleteReadError as end:
            if end.partial:  # between two messages, it is how every worker leaves
                ignored()
        except (ConnectionError, TimeoutError, DecodeError):
            ignored()
        except Exception:
            logger.exception("a worker's link failed")
        finally:
            writer.close()
            link.closed.set()
            for run in [run for run in self._runs.values() if run.link is link]:
                run.lose_link()
            if replica and replica.link is link:
                replica.lose_link()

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
