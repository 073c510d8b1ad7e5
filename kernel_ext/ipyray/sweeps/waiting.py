"""Waiting for a run to come to rest, and raising what brought it there."""

import contextlib
import re
import time
from collections.abc import Iterator

from ipyray.cells import raised
from ipyray.cells.output import CellOutput
from ipyray.sweeps import remote
from ipyray.sweeps.source import Source
from ipyray_runtime.errors import BY_NAME, ClusterLost, IpyrayError, RemoteTimeout
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.sweeps.store import tables

_POLL_SECONDS = 1.0
_QUIET_SECONDS = 2.0
_HALT_SECONDS = 20.0


def wait(source: Source, *, timeout: float | None = None, as_cell: bool = False) -> None:
    """`as_cell`: a table shows the progress, and its Pause button does not end the wait."""
    output = CellOutput()
    try:
        with pausing_on_interrupt(source):
            status = _until_at_rest(source, output, timeout, as_cell)
    finally:
        output.clear_status()
        output.close()
    run_state = source.run_state()
    if fault := list(status.fault) or run_state.status.fault:
        raise BY_NAME.get(fault[0], IpyrayError)(fault[1] + _missing_file_advice(fault[1]))
    if run_state.status.state == "running" and not source.live:
        raise ClusterLost(
            f"sweep `{source.name}` was cut off when its cluster stopped. "
            "Running its cell again, or resume(), goes on from where it was."
        )


def halt(source: Source, how: str, detail: str = "") -> None:
    """Pause or stop it, and wait until its trials have ended."""
    client = remote.client()
    remote.command(client, source.id, how, {"detail": detail})
    deadline = time.monotonic() + _HALT_SECONDS
    while remote.status(client, source.id, _POLL_SECONDS).live:
        if time.monotonic() > deadline:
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
            halt(source, "pause")
            if source.run_state().status.state == "paused":
                print(f"Paused. Running the cell again, or {source.name}.resume(), goes on.")
        raise KeyboardInterrupt from None


def _until_at_rest(
    source: Source, output: CellOutput, timeout: float | None, as_cell: bool
) -> spb.SweepStatus:
    began = time.monotonic()
    told: set[str] = set()
    run_state = source.run_state(changed=True)
    client = remote.client() if source.live or as_cell else remote.existing_client()
    while True:
        waited = time.monotonic() - began
        pause = _POLL_SECONDS if timeout is None else min(_POLL_SECONDS, timeout - waited)
        status = remote.status(client, source.id, pause) if client else spb.SweepStatus()
        for notice in status.notices:
            if as_cell and notice not in told:
                output.note(notice)
        told = set(status.notices)
        run_state = source.run_state(changed=True)
        state = run_state.status
        held = as_cell and state.state == "paused" and not (state.fault or state.detail)
        if not (status.live or source.live or (held and not status.fault)):
            return status
        ended = run_state.total - tables.unfinished(run_state)
        done = f"{ended} of {run_state.total} trials have ended"
        if timeout is not None and time.monotonic() - began >= timeout:
            raise RemoteTimeout(
                f"sweep `{source.name}` is still running after {timeout:g} s: {done}"
            )
        if held:
            output.status("Paused. Press Resume or Stop, or interrupt the kernel to end this cell.")
        elif as_cell:
            output.clear_status()
        elif waited > _QUIET_SECONDS:
            output.status(
                f"{source.name}: {done}", 1 - tables.unfinished(run_state) / run_state.total
            )
        if not status.live:  # It is held, or another cluster runs it.
            time.sleep(0.1)


def _missing_file_advice(message: str) -> str:
    found = re.search(r"FileNotFoundError: (.*)", message)
    client = remote.existing_client()
    if not found or client is None or client.cluster.kind == "local":
        return ""
    return "".join(f"\n{note}" for note in raised.missing_file_notes(FileNotFoundError(found[1])))
