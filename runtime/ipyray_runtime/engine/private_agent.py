"""Looks at a node on another machine through Ray's agent there, which needs no dashboard.

A probe actor of ours would keep an autoscaler from ever finding the node idle, and would die
with the raylet whose last log lines it was to read. The agent publishes them as it goes.
"""

import json
import time
from collections.abc import Callable
from typing import Any

import grpc
from ray.core.generated import reporter_pb2, reporter_pb2_grpc

from ipyray_runtime.engine.private_machine import READ_BYTES, ProcessUse, Usage, reported_usage
from ipyray_runtime.engine.private_probes import TIMEOUT, answer, no_answer, open_channel
from ipyray_runtime.log import suppress
from ipyray_runtime.record.events import Frame
from ipyray_runtime.record.facts import NoAnswer, NodeFacts
from ipyray_runtime.record.logs import TAIL_BYTES, last_lines, spied_stacks

_REPORT_LIFETIME = 20.0


class AgentMachine:
    """Has the methods of `LocalMachine`, which describes them."""

    memory_threshold: float | None = None

    def __init__(self, node: NodeFacts) -> None:
        self._channel = open_channel(node.address, node.agent_port) if node.agent_port > 0 else None
        self._report = ""
        self._reported = 0.0
        self.neighbours: Callable[[], list[AgentMachine]] = list
        self._usage: Usage | None = None

    def take_report(self, report: str) -> None:
        self._report, self._reported = report, time.monotonic()

    async def usage(self, pids: list[int]) -> Usage:
        if self._report:
            self._usage, self._report = reported_usage(json.loads(self._report)), ""
        if self._usage is None or time.monotonic() - self._reported > _REPORT_LIFETIME:
            self._agent()
            raise NoAnswer("Ray's agent on the node has not reported lately")
        return self._usage

    async def read(self, name: str, offset: int) -> bytes:
        return await self._stream(name, lines=-1, start_offset=offset)

    async def tail(self, pattern: str) -> str:
        logs = reporter_pb2_grpc.LogServiceStub(self._agent())
        request = reporter_pb2.ListLogsRequest(glob_filter=pattern)
        names = (await answer(logs.ListLogs(request, timeout=TIMEOUT))).log_files
        tails = [await self._stream(name, lines=400) for name in sorted(names)[:8]]
        return "\n".join(tail[-TAIL_BYTES:].decode(errors="replace") for tail in tails)

    async def raylet_log(self) -> tuple[str, tuple[str, ...]]:
        pid = self._usage.raylet_pid if self._usage else 0
        try:
            return await self._log_of(pid)
        except NoAnswer:
            # An agent ends with its raylet. That of another node on the machine has the same logs.
            for neighbour in self.neighbours() if pid else ():
                with suppress(NoAnswer):
                    return await neighbour._log_of(pid)
            raise

    async def stacks(self, pid: int) -> list[tuple[Frame, ...]]:
        reporter = reporter_pb2_grpc.ReporterServiceStub(self._agent())
        request = reporter_pb2.GetTracebackRequest(pid=pid)
        reply = await answer(reporter.GetTraceback(request, timeout=TIMEOUT))
        if not reply.success:
            raise NoAnswer(reply.output.strip().partition("\n")[0][:200])
        return spied_stacks(reply.output)

    def raylet_state(self) -> str:
        return ""

    def process(self, pid: int) -> ProcessUse | None:
        return self._usage.processes.get(pid) if self._usage else None

    async def close(self) -> None:
        if self._channel:
            await self._channel.close()

    async def _log_of(self, pid: int) -> tuple[str, tuple[str, ...]]:
        for kind in ("err", "out"):
            text = await self.tail(f"raylet*.{kind}")
            if (not pid or f" {pid} " in text) and (lines := last_lines(text, pid=pid)):
                return f"raylet.{kind}", lines
        raise NoAnswer("no log there is this raylet's")

    def _agent(self) -> Any:
        if self._channel is None:
            raise NoAnswer("the node runs no Ray agent; install ray[default] there")
        return self._channel

    async def _stream(self, name: str, **span: int) -> bytes:
        logs = reporter_pb2_grpc.LogServiceStub(self._agent())
        request = reporter_pb2.StreamLogRequest(log_file_name=name, **span)
        call = logs.StreamLog(request, timeout=TIMEOUT)
        data = b""
        try:
            async for reply in call:
                data += reply.data
                if len(data) >= READ_BYTES:
                    call.cancel()
                    break
        except grpc.RpcError as error:
            raise no_answer(error) from None
        return data
