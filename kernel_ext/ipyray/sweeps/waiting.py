"""Waiting until a run is no longer running, and raising what ended it."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Literal

from ipyray import session
from ipyray.cells import raised
from ipyray.cells.link_status import LinkStatus
from ipyray.cells.output import CellOutput
from ipyray.sweeps import remote, requeued, trackers
from ipyray.sweeps.source import Source
from ipyray_runtime.errors import ClusterLost, IpyrayError, RemoteTimeout
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.protocol.faults import to_error

_POLL_SECONDS = 1.0
_QUIET_SECONDS = 2.0
_HALT_SECONDS = 20.0


def wait(
    source: Source,
    *,
    timeout: float | None = None,
    as_cell: bool = False,
    moved: Callable[[], None] = lambda: None,
) -> None:
    """`as_cell`: a table shows the progress, and its Pause button does not end the wait.

    `moved` is called when the run goes on in a Slurm job's next allocation.
    """
    while True:
        try:
            _wait_on_one_cluster(source, timeout, as_cell)
        except ClusterLost:
            if timeout is not None or not requeued.goes_on(source, lost=True):
                raise
        else:
            if timeout is not None or not requeued.goes_on(source, lost=False):
                return
        moved()


def _wait_on_one_cluster(source: Source, timeout: float | None, as_cell: bool) -> None:
    output = CellOutput()
    try:
        with pausing_on_interrupt(source), LinkStatus(output).shown():
            status = _while_running(source, output, timeout, as_cell)
    except ClusterLost:
        # While this machine was away, the sweep may have finished, and its cluster then stopped.
        away = source.is_copy and remote.existing_client() is None
        if not (away and source.run_state(changed=True).status.state == "done"):
            raise
        status = spb.SweepStatus()
    finally:
        output.clear_status()
        output.close()
    run_state = source.run_state()
    if not status.fault.error and (stored := run_state.status.fault):
        status.fault.error, status.fault.message = stored
    if status.fault.error:
        status.fault.message = "\n".join([status.fault.message, *_missing_file_advice(status)])
        raise to_error(status.fault)
    if run_state.status.state == "running" and not source.live:
        raise ClusterLost(
            f"sweep `{source.name}` was cut off when its cluster stopped. "
            "Running its cell again, or resume(), goes on from where it was."
        )


def halt(source: Source, how: Literal["pause", "stop"], detail: str = "") -> None:
    """Pause or stop it, and wait until its trials have ended."""
    client = remote.client()
    remote.command(client, source.id, how, {"detail": detail})
    deadline = client.clock() + _HALT_SECONDS
    while remote.status(client, source.id, _POLL_SECONDS).live:
        if client.clock() > deadline:
            raise RemoteTimeout(
                f"sweep `{source.name}` has been told to {how}, but a trial has been cleaning up "
                f"for {_HALT_SECONDS:.0f} s. It is ended within a minute."
            )
    source.run_state(changed=True)


@contextlib.contextmanager
def pausing_on_interrupt(source: Source) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        # A second interrupt leaves at once; the pause goes on without this kernel.
        with suppress(IpyrayError, KeyboardInterrupt):
            _pause_unless_shutting_down(source)
        raise KeyboardInterrupt from None


def _pause_unless_shutting_down(source: Source) -> None:
    try:
        if session.current().is_shutting_down():
            return
    except KeyboardInterrupt:
        remote.command(remote.client(), source.id, "pause", {})
        raise
    if (client := remote.existing_client()) and (outage := client.outage()):
        print(f"Sweep `{source.name}` was not paused, and goes on: {outage}.")
        return
    halt(source, "pause")
    if source.run_state().status.state == "paused":
        print(f"Paused. Running the cell again, or {source.name}.resume(), goes on.")


def _while_running(
    source: Source, output: CellOutput, timeout: float | None, as_cell: bool
) -> spb.SweepStatus:
    began = time.monotonic()
    told: set[str] = set()
    behind: set[str] = set()
    run_state = source.run_state(changed=True)
    client = remote.client() if source.live or as_cell else remote.existing_client()
    while True:
        waited = time.monotonic() - began
        pause = _POLL_SECONDS if timeout is None else min(_POLL_SECONDS, timeout - waited)
        status = remote.status(client, source.id, pause) if client else spb.SweepStatus()
        for notice in status.notices:
            if notice not in told:
                output.note(notice)
        told = set(status.notices)
        run_state = source.run_state(changed=True)
        state = run_state.status
        for tool, problem in trackers.problems(source.run, state.track):
            if tool not in behind:
                behind.add(tool)
                output.note(problem)
        held = as_cell and state.state == "paused" and not (state.fault or state.detail)
        if not (status.live or source.live or (held and not status.fault.error)):
            return status
        done = f"{run_state.ended} of {run_state.total} trials have ended"
        if timeout is not None and time.monotonic() - began >= timeout:
            raise RemoteTimeout(
                f"sweep `{source.name}` is still running after {timeout:g} s: {done}"
            )
        if held:
            output.status("Paused. Press Resume or Stop, or interrupt the kernel to end this cell.")
        elif as_cell:
            output.clear_status()
        elif waited > _QUIET_SECONDS:
            output.status(f"{source.name}: {done}", run_state.ended / run_state.total)
        if not status.live:  # It is held, or another cluster runs it.
            time.sleep(0.1)


def _missing_file_advice(status: spb.SweepStatus) -> list[str]:
    client = remote.existing_client()
    if not status.missing_file or client is None or client.cluster.kind == "local":
        return []
    return raised.missing_file_notes(FileNotFoundError(status.missing_file))
