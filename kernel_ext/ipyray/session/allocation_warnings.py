"""Tells a notebook, busy or not, that its Slurm allocation is about to end."""

import threading
import time
import weakref
from collections.abc import Container
from typing import TYPE_CHECKING, Protocol

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import HEARTBEAT_SECONDS

if TYPE_CHECKING:
    from ipyray.session.connection import Connection


class Fetchable(Protocol):
    _cluster: str
    _name: str

    def _fetch(self) -> bool:
        """Brings its result here, and says whether it had to."""


jobs: weakref.WeakSet[Fetchable] = weakref.WeakSet()


def follow(connection: "Connection", joined: Container["Connection"]) -> None:
    """For as long as it is among the `joined`."""

    def watch() -> None:
        said = ""
        while connection in joined and connection.cluster.is_running():
            if connection.presence.heartbeat.warning and (names := _fetch(connection.cluster.id)):
                print(f"Fetched the unread result of {', '.join(names)}.", flush=True)
                time.sleep(2 * HEARTBEAT_SECONDS)  # until the warning no longer names it
            warning = connection.presence.heartbeat.warning
            if said != (said := warning.partition(". ")[0]) and warning:
                print(warning, flush=True)
            time.sleep(HEARTBEAT_SECONDS)

    # What a plain thread prints goes to the latest cell, where the user is looking.
    threading.Thread(target=watch, name="ipyray-allocation", daemon=True).start()


def _fetch(cluster: str) -> list[str]:
    names = []
    for job in jobs.copy():
        with suppress(IpyrayError):  # The warning then names it.
            if job._cluster == cluster and job._fetch():
                names.append(job._name)
    return names
