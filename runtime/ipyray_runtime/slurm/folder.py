"""What the login node and a job's nodes tell each other, in the home that they share.

IPYRAY_HOME/slurm/KEY/
    request.json            what the user asked for
    head.sh, head.out       the batch script and its output; node-*.sh and .out for added nodes
    head.job, node-*.job    the id of each job
    allocation-N-ID.json    how to reach the cluster of the job's Nth allocation, with its token
    invitation.json         how a node joins its Ray
    joined-JOB              there once an added node has
    sweeps.json             the sweeps that the next allocation takes up
    cancelled               tells a job that starts, or still runs, to end
"""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from ipyray_runtime import registry
from ipyray_runtime.log import suppress
from ipyray_runtime.registry import ClusterRecord
from ipyray_runtime.slurm.script import BEGINS

_OUTPUT_BYTES = 256 * 1024


class PublishedAllocation(NamedTuple):
    number: int  # how often the job had been requeued
    name: str  # the cluster's on its nodes, which other jobs may share
    id: str
    token: str
    target: str
    certificate: str
    started: float
    cpus_per_node: int

    def record(self) -> ClusterRecord:
        """For a client on the login node."""
        from ipyray_runtime.cluster.certificates import name_in

        return ClusterRecord(
            *(self.name, self.id, "remote", self.target, self.token),
            home=str(registry.home()),
            started=self.started,
            certificate=self.certificate,
            tls_name=name_in(self.certificate),
        )


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.cancelled = path / "cancelled"

    @classmethod
    def named(cls, key: str) -> "JobFolder":
        return cls(registry.home() / "slurm" / registry.check_name(key))

    @classmethod
    def of_cluster(cls, cluster: str) -> "tuple[JobFolder, PublishedAllocation] | None":
        for file in registry.home().glob(f"slurm/*/allocation-*-{cluster}.json"):
            return cls(file.parent), PublishedAllocation(**json.loads(file.read_text()))
        return None

    def read(self, name: str) -> Any:
        """None if there is no such file."""
        with suppress(FileNotFoundError):
            return json.loads((self.path / name).read_text())
        return None

    def write(self, name: str, value: object) -> None:
        registry.write_private(self.path / name, json.dumps(value).encode())

    def jobs(self, pattern: str = "*") -> list[str]:
        return [self.read(file.name) for file in self.path.glob(f"{pattern}.job")]

    def publish(self, allocation: PublishedAllocation) -> None:
        self.write(f"allocation-{allocation.number}-{allocation.id}.json", allocation._asdict())

    def allocations(self) -> list[PublishedAllocation]:
        files = self.path.glob("allocation-*.json")
        return sorted(PublishedAllocation(**self.read(file.name)) for file in files)

    def output(self, part: str = "head", number: int | None = None) -> str:
        """Its end: of one allocation, or of the last."""
        text = ""
        with suppress(FileNotFoundError), (self.path / f"{part}.out").open("rb") as file:
            file.seek(max(0, file.seek(0, 2) - _OUTPUT_BYTES))
            text = file.read().decode(errors="replace")
        first, *rest = re.split(rf"^{BEGINS} (\d+)\n", text, flags=re.M)
        parts = dict(zip(map(int, rest[::2]), rest[1::2], strict=True))
        if not parts:
            return first
        if number is None:
            return parts[max(parts)]
        return parts.get(number, first if number == min(parts) - 1 else "")
