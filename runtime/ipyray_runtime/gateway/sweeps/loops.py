"""The gateway's side of the processes that run sweeps' loops. All of it is on its event loop."""

import asyncio
import collections
import json
import signal
import sys
from collections.abc import Callable
from typing import Any

from ipyray_runtime.errors import BY_NAME, IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.registry import ClusterRecord

# A process that has finished its run waits this long for another: starting one takes a second.
IDLE_SECONDS = 600.0
_LONGEST_LINE = 64 * 1024 * 1024


class Loop:
    """One process. `run` is the run that it holds; `rest` is set when it lets that go."""

    def __init__(self, loops: "Loops") -> None:
        self.run = ""
        self.rest = asyncio.Event()
        self.notices: collections.deque[str] = collections.deque(maxlen=20)
        self._loops = loops
        self._answers: dict[str, asyncio.Future[Any]] = {}
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()  # bounded by `Loops.MOST_WAITING`
        self._process: asyncio.subprocess.Process | None = None
        self._reusable = True
        self._expected_end = False
        self.task = asyncio.create_task(self._live())

    def send(self, command: dict[str, Any]) -> asyncio.Future[Any]:
        if len(self._answers) >= Loops.MOST_WAITING:
            raise IpyrayError(f"the loop of sweep {self.run} is not answering")
        answer = self._answers[command["request"]] = asyncio.get_running_loop().create_future()
        self._outbox.put_nowait(json.dumps(command).encode() + b"\n")
        return answer

    def end(self) -> None:
        """Safe at any moment, as the journal is."""
        self._expected_end = True
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError):
                self._process.kill()

    async def _live(self) -> None:
        cluster = self._loops.cluster
        try:
            with (cluster.record_dir / "sweeps.log").open("ab") as log:
                self._process = await asyncio.create_subprocess_exec(
                    *(
                        sys.executable,
                        "-P",
                        "-m",
                        "ipyray_runtime.sweeps.loop.process",
                        cluster.folder,
                    ),
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=log,
                    limit=_LONGEST_LINE,
                )
            how = await self._converse(self._process)
        except OSError as error:
            how = f"could not start: {error}"
        message = (
            f"sweep `{self.run.rpartition('-')[0]}` is paused, because the process that steers it "
            f"{how} (see {cluster.record_dir / 'sweeps.log'}). Run the cell again or call resume()."
        )
        for answer in self._answers.values():
            answer.set_exception(IpyrayError(message))
        self._answers.clear()
        self._reusable = False
        self._release(None if self._expected_end else ["SweepFailed", message], clean=False)

    async def _converse(self, process: asyncio.subprocess.Process) -> str:
        assert process.stdin and process.stdout
        writing = asyncio.create_task(self._write(process.stdin))
        while (line := await process.stdout.readline()).endswith(b"\n"):
            self._hear(json.loads(line))
        writing.cancel()
        code = await process.wait()
        return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"

    async def _write(self, pipe: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            while True:
                pipe.write(await self._outbox.get())
                await pipe.drain()

    def _hear(self, message: dict[str, Any]) -> None:
        if "request" in message:
            answer = self._answers.pop(message["request"])
            if error := message.get("error"):
                answer.set_exception(BY_NAME.get(error[0], IpyrayError)(error[1]))
            else:
                answer.set_result(message["result"])
        elif "notice" in message:
            self.notices.append(message["notice"])
        elif "closed" not in message:
            self._loops.on_rows(self.run, message)
        elif not self._answers:  # Otherwise a command has crossed this line, and reopens the run.
            self._reusable = message["reusable"] and not message["fault"]
            self._release(message["fault"], clean=not message["fault"])

    def _release(self, fault: list[str] | None, *, clean: bool) -> None:
        run, self.run = self.run, ""
        self._loops.released(self, run, reusable=self._reusable)
        if run:
            self._loops.on_rest(run, spb.SweepStatus(fault=fault, notices=self.notices), clean)
        self.rest.set()


class Loops:
    """`on_rest(run, status, clean)`: unless `clean`, the last rows may be out of date."""

    MOST_WAITING = 200

    def __init__(
        self,
        cluster: ClusterRecord,
        on_rows: Callable[[str, dict[str, Any]], None],
        on_rest: Callable[[str, spb.SweepStatus, bool], None],
    ) -> None:
        self.cluster = cluster
        self.on_rows = on_rows
        self.on_rest = on_rest
        self.busy: dict[str, Loop] = {}
        self._spare: Loop | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def warm(self) -> Loop:
        """The spare process, which is started if there is none."""
        if self._spare is None:
            loop = Loop(self)
            self._tasks.add(loop.task)
            loop.task.add_done_callback(self._tasks.discard)
            return self._keep(loop)
        return self._spare

    def of(self, run: str) -> Loop:
        if run not in self.busy:
            loop = self.busy[run] = self.warm()
            self._spare = None
            loop.run, loop.rest = run, asyncio.Event()
            loop.notices.clear()
        return self.busy[run]

    def released(self, loop: Loop, run: str, *, reusable: bool) -> None:
        self.busy.pop(run, None)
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
        self._expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._expire)
        return loop

    def _expire(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            spare.end()
