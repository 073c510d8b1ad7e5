"""The gateway's side of the processes that run sweeps' loops. All of it is on its event loop."""

import asyncio
import json
import socket
import sys
from asyncio.subprocess import DEVNULL
from collections.abc import Callable
from typing import Any

from ipyray_runtime.errors import IpyrayError, SweepFailed
from ipyray_runtime.explain import phrases
from ipyray_runtime.gateway.event_loop import later, spawn
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import framing
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.protocol.faults import to_error, to_fault
from ipyray_runtime.registry import ClusterRecord

# A process that has finished its run waits this long for another: starting one takes a second.
IDLE_SECONDS = 600.0
_MOST_WAITING = 200
_MODULE = "ipyray_runtime.sweeps.loop.process"


class Loop:
    """One process. `run` is the run that it holds; `released` is set when it lets that go."""

    def __init__(self, loops: "Loops") -> None:
        self.run = ""
        self.released = asyncio.Event()
        self.status = spb.SweepStatus()
        self._loops = loops
        self._answers: dict[str, asyncio.Future[spb.SweepAnswer]] = {}
        self._process: asyncio.subprocess.Process | None = None
        self._expected_end = False
        ours, theirs = socket.socketpair()
        self._streams = spawn(asyncio.open_connection(sock=ours))
        self.task = spawn(self._live(theirs))

    def send(self, command: spb.SweepCommand) -> asyncio.Future[spb.SweepAnswer]:
        if len(self._answers) >= _MOST_WAITING:  # This bounds the stream's buffer too.
            raise IpyrayError(f"the loop of sweep {self.run} is not answering")
        answer = self._answers[command.request] = asyncio.get_running_loop().create_future()
        data = framing.frame(command.SerializeToString())
        self._streams.add_done_callback(lambda opened: opened.result()[1].write(data))
        return answer

    def end(self) -> None:
        """Safe at any moment, as the journal is."""
        self._expected_end = True
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError):
                self._process.kill()

    async def _live(self, theirs: socket.socket) -> None:
        cluster, descriptor = self._loops.cluster, theirs.fileno()
        command = [sys.executable, "-P", "-m", _MODULE, str(cluster.folder), str(descriptor)]
        reader, writer = await self._streams
        try:
            with theirs, (cluster.record_dir / "sweeps.log").open("ab") as log:
                self._process = await asyncio.create_subprocess_exec(
                    *command, stdin=DEVNULL, stdout=log, stderr=log, pass_fds=[descriptor]
                )
            with suppress(EOFError, ConnectionError):
                while True:
                    self._hear(spb.LoopMessage.FromString(await framing.read(reader)))
            how = phrases.ending(await self._process.wait())
        except OSError as error:
            how = f"could not start: {error}"
        writer.close()
        message = (
            f"sweep `{self.run.rpartition('-')[0]}` is paused, because the process that steers it "
            f"{how} (see {cluster.record_dir / 'sweeps.log'}). Run the cell again or call resume()."
        )
        for answer in self._answers.values():
            answer.set_exception(IpyrayError(message))
        self._answers.clear()
        if not self._expected_end:
            self.status.fault.CopyFrom(to_fault(SweepFailed(message)))
        self._loops.release(self, reusable=False, clean=False)

    def _hear(self, message: spb.LoopMessage) -> None:
        match message.WhichOneof("what"):
            case "answers" if message.HasField("fault"):
                self._answers.pop(message.answers).set_exception(to_error(message.fault))
            case "answers":
                self._answers.pop(message.answers).set_result(spb.SweepAnswer(trial=message.trial))
            case "notice" if message.notice not in self.status.notices:
                self.status.notices.append(message.notice)
                del self.status.notices[:-20]
            case "missing_file":
                self.status.missing_file = message.missing_file
            case "rows":
                self._loops.on_rows(self.run, json.loads(message.rows))
            case "closed" if (
                not self._answers
            ):  # Else a command has crossed it, and reopens the run.
                self.status.fault.CopyFrom(message.fault)
                clean = not message.HasField("fault")
                self._loops.release(self, reusable=message.reusable and clean, clean=clean)


class Loops:
    """`on_release(run, status, clean)`: unless `clean`, the last rows may be out of date."""

    def __init__(
        self,
        cluster: ClusterRecord,
        on_rows: Callable[[str, dict[str, Any]], None],
        on_release: Callable[[str, spb.SweepStatus, bool], None],
    ) -> None:
        self.cluster = cluster
        self.on_rows = on_rows
        self._on_release = on_release
        self.busy: dict[str, Loop] = {}
        self._spare: Loop | None = None
        self._expiry: asyncio.TimerHandle | None = None

    def warm(self) -> Loop:
        """The spare process, which is started if there is none."""
        return self._spare or self._keep(Loop(self))

    def of(self, run: str) -> Loop:
        if run not in self.busy:
            loop = self.busy[run] = self.warm()
            self._spare = None
            loop.run, loop.released = run, asyncio.Event()
        return self.busy[run]

    def release(self, loop: Loop, *, reusable: bool, clean: bool) -> None:
        run, loop.run = loop.run, ""
        if self.busy.pop(run, None):
            self._on_release(run, loop.status, clean)
        loop.status = spb.SweepStatus()
        loop.released.set()
        if self._spare is loop:
            self._spare = None
        if reusable and self._spare is None:
            self._keep(loop)
        else:
            loop.end()

    def _keep(self, loop: Loop) -> Loop:
        if self._expiry:
            self._expiry.cancel()
        self._spare = loop
        self._expiry = later(IDLE_SECONDS, self._expire)
        return loop

    def _expire(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            spare.end()
