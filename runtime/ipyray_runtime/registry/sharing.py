"""An IPYRAY_HOME that several hosts share, as on NFS. Each host has clusters of its own there."""

import os
import socket
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

import psutil

from ipyray_runtime.log import suppress

_NETWORK_FILE_SYSTEMS = {
    *("9p", "afs", "beegfs", "ceph", "cifs", "gpfs", "lustre", "nfs", "nfs4", "panfs", "smb3"),
    *("smbfs", "wekafs", "fuse.ceph-fuse", "fuse.glusterfs", "fuse.sshfs"),
}
# With Ray's own folders below it, the path of a Unix socket must stay under 104 bytes.
_LONGEST_SOCKET_FOLDER = 16


def this_host() -> str:
    # A Mac takes a new name on each network.
    return "mac" if sys.platform == "darwin" else socket.gethostname()


def folder_of(home: Path, host: str) -> Path:
    """Holds a host's `clusters`. The first host to have one there uses the home itself."""
    try:
        first = str((home / "first-host").readlink())
    except OSError:
        first = host
    return home if host == first else home / "hosts" / quote(host, safe="")


def claim(home: Path) -> None:
    """Makes this host the first, unless there is one. Making a link is atomic on NFS too."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (link := home / "first-host").is_symlink():
        with suppress(OSError):
            link.symlink_to(this_host())


def cluster_folders(home: Path) -> list[Path]:
    """Of every host."""
    return sorted([*home.glob("clusters/*"), *home.glob("hosts/*/clusters/*")])


def is_on_network(path: Path) -> bool:
    path = path.resolve()
    # Of several mounts at one place, the last one listed hides the others.
    types = {Path(it.mountpoint): it.fstype for it in psutil.disk_partitions(all=True)}
    found = (types[folder] for folder in (path, *path.parents) if folder in types)
    return next(found, "") in _NETWORK_FILE_SYSTEMS


def is_shared(home: Path) -> bool:
    return folder_of(home, this_host()) != home or is_on_network(home)


def new_socket_folder() -> str:
    preferred = tempfile.gettempdir()
    fits = len(preferred) <= _LONGEST_SOCKET_FOLDER and not is_on_network(Path(preferred))
    return tempfile.mkdtemp(prefix="ipyray-", dir=preferred if fits else "/tmp")


def new_spill_folder() -> str:
    """Slurm sites name a job's local disk in TMPDIR, and /tmp is often held in memory."""
    places = filter(None, [os.environ.get("TMPDIR"), "/var/tmp"])
    local = (it for it in places if os.access(it, os.W_OK) and not is_on_network(Path(it)))
    return tempfile.mkdtemp(prefix="ipyray-spill-", dir=next(local, "/tmp"))
