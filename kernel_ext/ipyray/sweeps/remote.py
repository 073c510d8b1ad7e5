"""A sweep's calls to the gateway of the notebook's cluster."""

import contextlib
import time
from collections.abc import Mapping
from typing import Any

from ipyray import session
from ipyray.cells.link_status import LinkStatus
from ipyray.cells.output import CellOutput
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import SILENCE_SECONDS
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.sweeps import commands

_QUIET_SECONDS = 3.0


def client() -> Client:
    """Starts the default cluster if none was ever chosen."""
    return session.current().connection().client


def existing_client() -> Client | None:
    """For reading, which must work with no cluster and must not start one."""
    joined = None if session.is_worker() else session.current().joined()
    return joined.client if joined and joined.cluster.is_running() else None


def namespace() -> dict[str, Any]:
    import __main__

    return vars(__main__) if session.is_worker() else session.current().namespace


def is_shown(client: Client, run: str) -> bool:
    with suppress(IpyrayError):
        return any(row["id"] == run for row in client.rows("sweeps"))
    return False


def status(client: Client, run: str, wait: float = 0) -> spb.SweepStatus:
    query = spb.SweepQuery(run=run, wait=wait)
    return client.call("Sweeps/Status", query, spb.SweepStatus, SILENCE_SECONDS + wait)


def command(
    client: Client,
    run: str,
    name: commands.Name,
    arguments: Mapping[str, Any],
    job: bytes = b"",
    search: bytes = b"",
) -> int:
    """Returns once the loop has recorded it, with the number of any trial that it made."""
    request = commands.make(run, name, **arguments, job=pb.JobSpec.FromString(job), search=search)
    began, output = time.monotonic(), CellOutput()
    doing = "to start and store its inputs" if name == "start" else "to finish drawing a config"
    try:
        # A pause follows an interrupt, which must not begin a long wait for the link.
        with LinkStatus(output).shown() if name == "start" else contextlib.nullcontext():
            while (answer := client.call("Sweeps/Command", request, spb.SweepAnswer)).pending:
                if time.monotonic() - began > _QUIET_SECONDS:
                    output.status(f"Waiting for the sweep's loop {doing}")
    finally:
        output.clear_status()
        output.close()
    return answer.trial
