"""The gateway's end of each worker's link: output and endings in, interrupts out."""

import asyncio
import hmac
import logging
import secrets
from pathlib import Path
from typing import TYPE_CHECKING

from google.protobuf.message import DecodeError

from ipyray_runtime.protocol import SILENCE_SECONDS
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.framing import frame, read

if TYPE_CHECKING:
    from ipyray_runtime.gateway.core import Gateway
    from ipyray_runtime.gateway.run import Run

_GREETING_BYTES = 16 * 1024
_log = logging.getLogger(__name__)


class WorkerLink:
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self.closed = asyncio.Event()

    def send(self, message: pb.ToWorker) -> None:
        if not self._writer.is_closing():
            self._writer.write(frame(message.SerializeToString()))


class Links:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self.secret = secrets.token_urlsafe(24)
        self.address = ""
        # Every run that Ray has been given and that may still be heard from.
        self.runs: dict[str, Run] = {}

    async def listen(self) -> None:
        cluster = self._gateway.cluster
        if cluster.kind == "local":
            path = Path(cluster.scratch, f"link-{self._gateway.id}")
            self._server = await asyncio.start_unix_server(self._serve, path, backlog=1024)
            self.address = f"unix:{path}"
        else:
            host = self._gateway.engine.own_ip
            self._server = await asyncio.start_server(self._serve, host, 0, backlog=1024)
            self.address = f"{host}:{self._server.sockets[0].getsockname()[1]}"

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link, replica = WorkerLink(writer), None
        try:
            greeting = await asyncio.wait_for(_read(reader, _GREETING_BYTES), 6 * SILENCE_SECONDS)
            if not hmac.compare_digest(greeting.secret.encode(), self.secret.encode()):
                return
            if replica := self._gateway.actors.replica(greeting.actor):
                replica.link = link
            while True:
                message = await _read(reader, 2**31)
                if message.interrupt_on or message.explain_death_of:
                    self._gateway.spawn(self._gateway.actors.serve_caller(link, message))
                elif run := self.runs.get(message.run):
                    run.hear(link, message)
                elif message.event.HasField("started"):
                    link.send(pb.ToWorker(run=message.run, interrupt=True))  # given up on
                elif replica and message.event.HasField("output"):
                    replica.log(message.event.output)
        except (asyncio.IncompleteReadError, ConnectionError, TimeoutError, DecodeError):
            pass
        except Exception:
            _log.exception("a worker's link failed")
        finally:
            writer.close()
            link.closed.set()
            for run in [run for run in self.runs.values() if run.link is link]:
                run.lose_link()
            if replica and replica.link is link:
                replica.lose_link()


async def _read(reader: asyncio.StreamReader, limit: int) -> pb.FromWorker:
    return pb.FromWorker.FromString(await read(reader, limit))
