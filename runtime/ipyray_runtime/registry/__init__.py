"""The clusters that are known under IPYRAY_HOME."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import platformdirs

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.registry import sharing
from ipyray_runtime.registry.launch import Launch
from ipyray_runtime.registry.processes import ProcessId

FORMAT_VERSION = 2
RECORDS_KEPT = 20
_LOCK_SECONDS = 150
_NAME = re.compile(r"\w[\w.@-]{0,79}")


def home() -> Path:
    chosen = os.environ.get("IPYRAY_HOME")
    return (
        Path(chosen).expanduser().absolute() if chosen else platformdirs.user_state_path("ipyray")
    )


@dataclass(frozen=True)
class ClusterOptions:
    """What the user asked for. None leaves the choice to ipyray. Resources are for each node."""

    nodes: int | None = None
    cpus: int | None = None
    gpus: int | None = None
    memory: int | None = None
    resources: dict[str, float] | None = None
    object_store: int | None = None
    idle_timeout: float | None = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def but(self, changes: "ClusterOptions") -> "ClusterOptions":
        return ClusterOptions(**self.given() | changes.given())


@dataclass(frozen=True)
class Listener:
    """Where a gateway serves other machines: a TCP port, or a Unix socket for ssh to forward."""

    address: str
    certificate_file: str = ""
    key_file: str = ""


@dataclass
class LocalNode:
    name: str
    id: str
    raylet: ProcessId
    log: str


@dataclass
class ClusterRecord:
    """How to reach one cluster. It holds the token, so its file is private to the user.

    A "local" cluster is one that ipyray started. For an "attached" one it runs only the
    gateway here, and for a "remote" one nothing; if it started that one on other machines,
    `launch` says how. A "node" is this machine's part of a cluster whose head is on another.
    """

    name: str
    id: str
    kind: Literal["local", "attached", "remote", "node"]
    address: str
    token: str = field(repr=False)
    home: str
    started: float
    python: str = ""
    options: ClusterOptions = field(default_factory=ClusterOptions)
    scratch: str = ""
    cpus_per_node: int = 0
    ray_address: str = ""
    ray_identity: str = ""
    listener: Listener | None = None
    certificate: str = field(default="", repr=False)
    tls_name: str = ""
    supervisor: ProcessId | None = None
    gateway: ProcessId | None = None
    gcs: ProcessId | None = None
    nodes: list[LocalNode] = field(default_factory=list)
    host: str = field(default_factory=sharing.this_host)  # whose process ids and sockets these are
    local_disk: str = ""  # for spilled objects, where the home is shared
    node_ip: str = ""  # where other machines' nodes reach Ray here; empty for loopback
    node_name: str = ""
    launch: Launch | None = None

    @property
    def is_on_one_machine(self) -> bool:
        return self.kind == "local" and not self.node_ip

    @property
    def is_here(self) -> bool:
        return self.host == sharing.this_host()

    @property
    def folder(self) -> Path:
        """Goes when the cluster stops."""
        return sharing.folder_of(Path(self.home), self.host) / "clusters" / self.name

    @property
    def disk(self) -> Path:
        """For what does not fit in memory."""
        return Path(self.local_disk or self.folder)

    @property
    def record_dir(self) -> Path:
        """Outlives the cluster."""
        return Path(self.home, "records", self.name, self.id)

    @property
    def end_reason_file(self) -> Path:
        return self.record_dir / "ended.txt"

    @property
    def normal_end_file(self) -> Path:
        return self.record_dir / "ended-normally"

    @property
    def requeued_file(self) -> Path:
        """There once its Slurm job has gone back into the queue."""
        return self.record_dir / "requeued"

    @property
    def ray_token_file(self) -> Path:
        return Path(self.scratch, "ray-token")

    @property
    def ray_logs(self) -> Path:
        return Path(self.scratch, "session_latest", "logs")

    @property
    def processes(self) -> dict[str, ProcessId]:
        """Those that the cluster cannot do without, by their role."""
        roles = {"supervisor": self.supervisor, "gateway": self.gateway, "gcs_server": self.gcs}
        return {role: process for role, process in roles.items() if process}

    def is_running(self) -> bool:
        """Whether its processes exist. A remote one, or another host's, can only be asked."""
        if self.launch:
            return not self.end_reason_file.exists()
        if self.kind == "remote" or not self.is_here:
            return True
        return self.supervisor is not None and self.supervisor.is_alive()

    def reloaded(self) -> "ClusterRecord | None":
        """The record as it is on disk now, unless this cluster has stopped."""
        latest = read(self.folder)
        return latest if latest and latest.id == self.id else None

    def save(self) -> None:
        sharing.claim(Path(self.home))
        fields = {"version": FORMAT_VERSION, **asdict(self)}
        write_private(self.folder / "cluster.json", json.dumps(fields).encode())

    def remove_files(self, *, keep_scratch: bool = False) -> None:
        for folder in filter(None, ("" if keep_scratch else self.scratch, self.local_disk)):
            shutil.rmtree(folder, ignore_errors=True)
        if self.reloaded():
            shutil.rmtree(self.folder, ignore_errors=True)

    def open_record_dir(self) -> None:
        self.record_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        by_age = sorted(self.record_dir.parent.iterdir(), key=lambda path: path.stat().st_mtime)
        for old in by_age[:-RECORDS_KEPT]:
            if old.name not in {record.id for record in on_other_hosts()}:
                shutil.rmtree(old, ignore_errors=True)


def write_private(file: Path, data: bytes) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = file.with_name(f"{file.name}.{os.getpid()}")
    draft.touch(mode=0o600)
    draft.write_bytes(data)
    draft.replace(file)


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise IpyrayError(
            f"{name!r} cannot name a cluster: use up to 80 letters, digits, '_', '-' and '.'"
        )
    return name


def read(folder: Path) -> ClusterRecord | None:
    try:
        fields = json.loads((folder / "cluster.json").read_text())
    except (FileNotFoundError, NotADirectoryError):
        return None
    if (version := fields.pop("version")) > FORMAT_VERSION:
        raise IpyrayError(
            f"cluster `{folder.name}` was started by a newer ipyray (format {version}; "
            f"this one reads {FORMAT_VERSION})"
        )
    if version == 1:
        fields["supervisor"] = fields.pop("keeper")
    for role in ("supervisor", "gateway", "gcs"):
        fields[role] = fields[role] and ProcessId(*fields[role])
    fields["nodes"] = [
        LocalNode(**{**node, "raylet": ProcessId(*node["raylet"])}) for node in fields["nodes"]
    ]
    fields["options"] = ClusterOptions(**fields["options"])
    fields["listener"] = fields["listener"] and Listener(**fields["listener"])
    fields["launch"] = (launch := fields.get("launch")) and Launch.from_json(launch)
    return ClusterRecord(**fields)


@contextlib.contextmanager
def one_at_a_time(name: str) -> Iterator[None]:
    """Around a cluster's start or stop."""
    import filelock  # slow to import, and only starting and stopping need it

    sharing.claim(home())
    locks = host_folder() / "locks"
    locks.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(locks / check_name(name), timeout=_LOCK_SECONDS).acquire()
    except filelock.Timeout:
        raise IpyrayError(f"another process is still starting or stopping `{name}`") from None
    with held:
        yield


def host_folder() -> Path:
    """This host's part of the home."""
    return sharing.folder_of(home(), sharing.this_host())


def find(name: str) -> ClusterRecord | None:
    record = read(host_folder() / "clusters" / check_name(name))
    return record if record and record.is_here else None


def all_clusters() -> list[ClusterRecord]:
    """This host's, by name; one whose processes were killed is stale, and not `is_running()`."""
    found = (read(folder) for folder in sorted((host_folder() / "clusters").glob("*")))
    return [record for record in found if record and record.is_here and record.kind != "node"]


def on_other_hosts() -> list[ClusterRecord]:
    found = []
    for folder in sharing.cluster_folders(home()):
        with suppress(IpyrayError):  # Another host may have a newer ipyray.
            found.append(read(folder))
    return [record for record in found if record and not record.is_here]
