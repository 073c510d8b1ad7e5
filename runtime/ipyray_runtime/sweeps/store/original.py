"""The host that has the original of a copied run, and reading it there with no cluster."""

import contextlib
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple

from google.protobuf.message import Message

from ipyray_runtime import registry
from ipyray_runtime.client.gateway import Reply
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.registry.launch import RemoteHost
from ipyray_runtime.ssh.login import logged_in
from ipyray_runtime.ssh.shell import Program
from ipyray_runtime.ssh.user import User
from ipyray_runtime.sweeps.store import mirror, runs


class Original(NamedTuple):
    """It is kept in the copy's mark. `live`: the run had a loop when it was last copied."""

    cluster: str
    host: RemoteHost
    live: bool

    @classmethod
    def of(cls, copy: runs.SweepRun) -> "Original | None":
        if not (copy.mirror_mark.exists() and (text := copy.mirror_mark.read_text())):
            return None
        fields = json.loads(text)
        return cls(fields["cluster"], RemoteHost(**fields["host"]), fields["live"])

    def save(self, copy: runs.SweepRun) -> None:
        if self != self.of(copy):
            fields = self._asdict() | {"host": asdict(self.host)}
            runs.write_atomically(copy.mirror_mark, [json.dumps(fields).encode()])

    def is_on(self, host: RemoteHost) -> bool:
        return (self.host.name, self.host.home) == (host.name, host.home)


class HostReader:
    """Answers as a gateway's Sweeps service would. Each message follows a line with its size."""

    def __init__(self, program: Program) -> None:
        self._program = program

    def call(self, method: str, request: Message, reply: type[Reply], timeout: float = 60) -> Reply:
        data = request.SerializeToString()
        self._program.write(f"{method} {len(data)}\n".encode() + data)
        outcome, size = self._program.read_line(timeout).split()
        answer = self._program.read(int(size), timeout)
        if outcome != b"ok":
            raise IpyrayError(answer.decode())
        return reply.FromString(answer)


@contextlib.contextmanager
def visiting(host: RemoteHost, user: User) -> Iterator[HostReader]:
    with logged_in(host.name, user) as shell, shell.start_module(host, __name__) as program:
        yield HostReader(program)


def _answer(method: bytes, data: bytes) -> Message:
    if method == b"Sweeps/Read":
        wanted = spb.SweepFile.FromString(data)
        return mirror.read(runs.find(registry.home(), wanted.run), wanted)
    run = runs.find(registry.home(), spb.SweepQuery.FromString(data).run)
    live, files = run.has_writer(), mirror.listing(run)
    files.live = live
    return files


def _serve() -> None:
    while line := sys.stdin.buffer.readline():
        method, size = line.split()
        try:
            data = _answer(method, sys.stdin.buffer.read(int(size))).SerializeToString()
            outcome = "ok"
        except IpyrayError as error:
            outcome, data = "error", str(error).encode()
        sys.stdout.buffer.write(f"{outcome} {len(data)}\n".encode() + data)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
