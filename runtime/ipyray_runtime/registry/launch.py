"""How ipyray started a cluster on other machines, as its record on the notebook's machine says."""

import re
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class RemoteHost:
    name: str  # as ssh takes it; empty for this machine
    home: str  # its IPYRAY_HOME
    python: str  # of the environment that ipyray built there
    address: str = ""  # by which the other hosts reach it


@dataclass(frozen=True)
class SshOptions:
    """What the user asked for. The first host is the head."""

    ssh: list[str] = field(default_factory=list)
    python: str = ""
    allow_public: bool = False
    workdir: str = ""

    def but(self, changes: "SshOptions") -> "SshOptions":
        return SshOptions(**vars(self) | {key: it for key, it in vars(changes).items() if it})


@dataclass(frozen=True)
class Launch:
    """The tunnel goes through the first host, to `target`: a Unix socket's path or HOST:PORT."""

    options: SshOptions
    hosts: list[RemoteHost]
    target: str
    # The module that answers `watch`, `stop` and `logs` on the hosts.
    program: str = "ipyray_runtime.hosts.program"
    packages: str = ""  # a digest of the notebook's, as the hosts last got them

    @property
    def place(self) -> str:
        return ", ".join(host.name or "this machine" for host in self.hosts)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Launch":
        hosts = [RemoteHost(**host) for host in fields["hosts"]]
        read: dict[str, Any] = {"options": SshOptions(**fields["options"]), "hosts": hosts}
        return cls(**fields | read)


def name_for(host: str) -> str:
    """A cluster's default name, or a node's."""
    bare = host.removeprefix("ssh://").rpartition("@")[2]
    return re.sub(r"[^\w.-]+", "-", bare).strip(".-")[:80] or "host"
