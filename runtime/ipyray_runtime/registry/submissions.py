"""The Slurm jobs that this machine has submitted, by their clusters' names.

A cluster's record lasts for one allocation. A submission is also there while its job is queued,
and after the job's end, for `restart`.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ipyray_runtime import registry
from ipyray_runtime.registry import ClusterOptions, ClusterRecord
from ipyray_runtime.registry.launch import Launch

PROGRAM = "ipyray_runtime.slurm.program"


@dataclass(frozen=True)
class SlurmOptions:
    """What the user asked for, besides nodes and their resources."""

    time: float | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    sbatch: str | None = None
    before: str | None = None
    requeue: int | None = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def but(self, changes: "SlurmOptions") -> "SlurmOptions":
        return SlurmOptions(**vars(self) | changes.given())


@dataclass
class SlurmSubmission:
    name: str
    options: ClusterOptions
    slurm: SlurmOptions
    launch: Launch  # its one host is the login node
    scratch: str  # has the login
    python: str  # the notebook's, if the login node's environment follows it
    key: str  # of the job's folder there
    job: str = ""
    cluster: str = ""  # the id of the last allocation that was joined from here
    number: int = -1  # and how often the job had then been requeued
    has_ended: bool = False

    def is_queued(self) -> bool:
        """Whether an allocation is to come, or has come, that has no record here yet."""
        last = ClusterRecord(self.name, self.cluster, "remote", "", "", str(registry.home()), 0)
        return not self.has_ended and (not self.cluster or last.requeued_file.exists())

    def save(self) -> None:
        registry.write_private(_file(self.name), json.dumps(asdict(self)).encode())


def is_slurm(cluster: ClusterRecord | None) -> bool:
    return bool(cluster and cluster.launch and cluster.launch.program == PROGRAM)


def find(name: str) -> SlurmSubmission | None:
    """None too if a cluster of another kind has the name now."""
    if not _file(name).exists() or ((record := registry.find(name)) and not is_slurm(record)):
        return None
    fields = json.loads(_file(name).read_text())
    fields["options"] = ClusterOptions(**fields["options"])
    fields["slurm"] = SlurmOptions(**fields["slurm"])
    fields["launch"] = Launch.from_json(fields["launch"])
    return SlurmSubmission(**fields)


def queued() -> list[SlurmSubmission]:
    names = sorted(file.stem for file in (registry.host_folder() / "submissions").glob("*.json"))
    return [one for name in names if (one := find(name)) and one.is_queued()]


def _file(name: str) -> Path:
    return registry.host_folder() / "submissions" / f"{registry.check_name(name)}.json"
