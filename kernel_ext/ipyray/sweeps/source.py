"""Where a `Sweep` gets its facts: the run's folder, or this machine's copy of it."""

import threading
import time
from pathlib import Path
from typing import Any

from ipyray.sweeps import fetching, remote, trackers
from ipyray_runtime import shipping
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.errors import IpyrayError, ObjectLost
from ipyray_runtime.log import ignored
from ipyray_runtime.registry import home
from ipyray_runtime.ssh import tunnel
from ipyray_runtime.sweeps.store import mirror, payload_files, runs
from ipyray_runtime.sweeps.store.journal import JournalReader
from ipyray_runtime.sweeps.store.run_state import RunState
from ipyray_runtime.sweeps.store.runs import SweepRun

_FRESH_SECONDS = 0.25
_FOLLOW_SECONDS = 2.0
# After a failed copy, reads use what is here for this long rather than wait for the network again.
_OFFLINE_SECONDS = 30.0


class Source:
    def __init__(self, run: SweepRun) -> None:
        self.run = run
        self.id = run.manifest.id
        self.name = run.manifest.name
        self.is_copy = run.mirror_mark.exists()
        self.live = False
        self._reader = JournalReader(run, history=True)
        self._reading = threading.Lock()
        self._next_pull = 0.0
        self._follower: threading.Thread | None = None

    @classmethod
    def at(cls, client: Client, run_id: str) -> "Source":
        """A gateway's run, which is copied here unless both use the same IPYRAY_HOME."""
        run = runs.by_id(home(), run_id)
        if run is None or run.mirror_mark.exists():
            run, _ = fetching.pull(client, run_id)
        return cls(run)

    def run_state(self, *, changed: bool = False) -> RunState:
        """As it is now; this also sets `live`. `changed`: a copy is known to be behind."""
        if not self.run.folder.exists():
            raise ObjectLost(f"this run of sweep `{self.name}` has been deleted")
        if not self.is_copy:
            self.live = self.run.has_writer()
        elif changed or time.monotonic() >= self._next_pull:
            self._pull()
            if fetching.is_behind(self.run, remote.existing_client()):
                self.live = fetching.from_host(self.run)
                self._next_pull = time.monotonic() + _FOLLOW_SECONDS
        with self._reading:
            return self._reader.catch_up()

    def follow(self) -> None:
        """While the run goes on, keep its trackers up to date, and a copy for reading offline."""
        trackers.follow(self.run, self.run_state().status.track)
        if self.is_copy and not (self._follower and self._follower.is_alive()):
            self._follower = threading.Thread(
                target=self._follow, name="ipyray-mirror", daemon=True
            )
            self._follower.start()

    def directory_of(self, trial: int) -> Path:
        if self.is_copy and (client := remote.existing_client()):
            mirror.pull_directory(client, self.run, trial)
        elif self.is_copy and not self.run.directory_of(trial).exists():
            raise ObjectLost(f"the folder of trial {trial} is on the cluster: attach to it first")
        self.run.directory_of(trial).mkdir(parents=True, exist_ok=True)
        return self.run.directory_of(trial)

    def load(self, file: str) -> Any:
        try:
            with (self.run.files / file).open("rb") as opened:
                payload = payload_files.read(opened)
        except FileNotFoundError:
            raise ObjectLost(f"{self.run.files / file} has been deleted") from None
        return shipping.loads(payload, remote.namespace())

    def _pull(self) -> bool:
        client = remote.existing_client()
        try:
            self.live = client is not None and fetching.pull(client, self.id)[1]
        except IpyrayError:
            ignored()
            self.live, self._next_pull = False, time.monotonic() + _OFFLINE_SECONDS
            return False
        self._next_pull = time.monotonic() + _FRESH_SECONDS
        return True

    def _follow(self) -> None:
        failures = 0
        while failures < 100:
            client = remote.existing_client()
            away = client and tunnel.outage(client.cluster)  # which may last for any time
            failures = 0 if self._pull() else 1 if away else failures + 1
            if not (self.live or failures):
                return
            time.sleep(_FOLLOW_SECONDS)
