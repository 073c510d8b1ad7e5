"""Calls to actors from remote code, straight through Ray."""

import concurrent.futures
import importlib
import sys
import time
from collections.abc import Iterator
from typing import Any

from ipyray.cells import raised
from ipyray.handles.actor import METHOD, Address, Arguments
from ipyray.handles.job import Job, PartOutcome, seconds_of
from ipyray.text import quantities
from ipyray_runtime.errors import IpyrayError, RemoteTimeout
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.faults import to_error


class _WorkerJob(Job[Any]):
    def __init__(
        self, address: Address, call: pb.Call, arguments: Arguments, *, waits: bool
    ) -> None:
        # Only a worker loads it: it imports Ray, which no module of the kernel's may reach.
        calls = importlib.import_module("ipyray_runtime.worker.calls")
        self._address = address
        self._calls = [
            calls.ActorCall(address.cluster, address.target, rank, call, arguments, waits=waits)
            for rank in address.ranks
        ]
        self._outcomes: dict[int, tuple[Any, BaseException | None]] = {}

    def done(self) -> bool:
        return all(call.done() for call in self._calls)

    def cancel(self) -> bool:
        running = [call for call in self._calls if not call.done()]
        for call in running:
            call.cancel()
        return bool(running)

    def result(self, timeout: quantities.Duration | None = None) -> Any:
        self._collect(seconds_of(timeout), stop_at_error=True)
        for _, error in self._outcomes.values():
            if error:
                self.cancel()  # ranks wait for each other
                raise error
        values = [self._outcomes[index][0] for index in range(len(self._calls))]
        return values if self._address.group and values[0] is not METHOD else values[0]

    def results(self, timeout: quantities.Duration | None = None) -> list[Any]:
        self._collect(seconds_of(timeout), stop_at_error=False)
        outcomes = (self._outcomes[index] for index in range(len(self._calls)))
        return [error or value for value, error in outcomes]

    def _collect(self, timeout: float | None, *, stop_at_error: bool) -> None:
        for outcome in self._as_they_end(timeout):
            if stop_at_error and outcome.failed:
                return

    def _as_they_end(self, timeout: float | None) -> Iterator[PartOutcome]:
        deadline = None if timeout is None else time.monotonic() + timeout
        for position in range(len(self._calls)):
            if position == len(self._outcomes):
                self._take_next(deadline, timeout)
            part, (value, error) = list(self._outcomes.items())[position]
            yield PartOutcome(part, error or value, error is not None)

    def _take_next(self, deadline: float | None, timeout: float | None) -> None:
        pending = [call for i, call in enumerate(self._calls) if i not in self._outcomes]
        left = None if deadline is None else max(0, deadline - time.monotonic())
        if (first := pending[0].first_of(pending, left)) is None:
            raise RemoteTimeout(f"`{self._address.name}` did not answer in {timeout:g} s")
        self._outcomes[self._calls.index(first)] = _outcome(first)


def _outcome(call: Any) -> tuple[Any, BaseException | None]:
    try:
        ending: pb.Ending = call.ending()
    except IpyrayError as error:
        return None, error
    if ending.kind == pb.Ending.CANCELLED:
        return None, concurrent.futures.CancelledError(ending.detail)
    if ending.kind == pb.Ending.FAULT:
        return None, to_error(ending.fault)
    if ending.kind == pb.Ending.RAISED:
        namespace = vars(sys.modules["__main__"])
        return None, raised.rebuild(ending.raised, call.open(ending.raised.payload), namespace)
    return (METHOD if ending.is_method else call.value(ending)), None


def send(address: Address, call: pb.Call, arguments: Arguments, *, wait: bool) -> Any:
    job = _WorkerJob(address, call, arguments, waits=wait)
    try:
        return job.result() if wait else job
    except KeyboardInterrupt:
        job.cancel()
        raise
