"""What the record holds. Times are seconds since the epoch, on the clock of the writer.

An event carries the names that it needs, so it stays readable when older ones have been dropped.
Nodes, workers and actors are given by Ray's ids, in hex.
"""

from dataclasses import dataclass, field
from time import time as now
from typing import Literal, NamedTuple, TypedDict, dataclass_transform

KINDS: dict[str, type["Event"]] = {}


class Subject(NamedTuple):
    """Something of the user's, in the notebook's own words."""

    kind: Literal["cell", "job", "trial", "call", "actor", "value"]
    name: str = ""
    label: str = ""  # which trial, item, rank or method
    notebook: str = ""  # empty for what plain Ray code made
    cell_id: str = ""
    cell_number: int = 0


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    source: str = ""


class Process(NamedTuple):
    pid: int
    name: str
    memory: int


class Holder(NamedTuple):
    """Who holds resources that other work waits for."""

    subject: Subject
    resources: dict[str, float]
    idle: bool


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
@dataclass(frozen=True, kw_only=True)
class Event:
    """A subclass is a dataclass too. Its name and those of its fields are stored."""

    time: float = field(default_factory=now)

    def __init_subclass__(cls) -> None:
        KINDS[cls.__name__] = dataclass(frozen=True, kw_only=True)(cls)


# ---------------------------------------------------------------- the cluster


class GatewayStarted(Event):
    pid: int
    versions: dict[str, str]


class ProcessEnded(Event):
    """The supervisor of a local cluster reaped one of its processes."""

    role: str
    pid: int
    returncode: int
    asked: bool
    node: str = ""
    node_name: str = ""
    log_name: str = ""
    log: tuple[str, ...] = ()


class ClusterStopped(Event):
    reason: str


class AllocationEnded(Event):
    """A cluster's Slurm job has ended, or has gone back into the queue."""

    job: str
    state: str  # Slurm's; empty if it has not said yet
    requeued: bool = False
    reason: str = ""  # the job's own
    evidence: str = ""  # from the job's output

    @property
    def is_own(self) -> bool:
        """It was not Slurm that ended it."""
        return self.state in ("", "COMPLETED", "FAILED", "FORGOTTEN")


class ControlSilent(Event):
    """The GCS has stopped answering the gateway."""

    since: float
    refused: bool
    state: str = ""  # of its process, where that can be seen: "stopped", "gone" or "running"


class ControlBack(Event):
    """The GCS answers again."""


class ContactLost(Event):
    """A client gave the cluster up."""

    cluster: str
    symptom: str
    processes: dict[str, str]  # role -> state, for the processes on the client's machine


class ProbeFailed(Event):
    probe: str
    problem: str
    node: str = ""


# ---------------------------------------------------------------- nodes


class Where(TypedDict):
    """The fields of a `NodeEvent`."""

    node: str
    node_name: str


class NodeEvent(Event):
    node: str
    node_name: str


class NodeJoined(NodeEvent):
    address: str


class NodeSilent(NodeEvent):
    since: float
    refused: bool  # the machine answered, and nothing listened
    state: str = ""  # of the raylet's process, where that can be seen


class NodeBack(NodeEvent):
    seconds: float


NodeReason = Literal["unexpected", "stopped", "preempted", "idle"]


class NodeDied(NodeEvent):
    reason: NodeReason
    detail: str = ""


class NodeLog(NodeEvent):
    """The last lines of a raylet in trouble."""

    log_name: str
    log: tuple[str, ...]


class Sample(NodeEvent):
    """A node's health. The open files are those of the process that is nearest its limit."""

    silent_for: float = 0
    cpu_percent: float | None = None
    gpu_percent: float | None = None
    raylet_cpu_percent: float | None = None
    memory_used: int | None = None
    memory_total: int | None = None
    open_files: int | None = None
    open_files_limit: int | None = None
    store_used: int | None = None
    store_total: int | None = None
    spilled: int | None = None
    gpus: dict[str, list[float | None]] = field(default_factory=dict)  # use, and memory used


class Pressure(NodeEvent):
    """Something is near its limit. For the store, `used` is what has been spilled."""

    resource: Literal["memory", "files", "store"]
    used: int
    limit: int
    pid: int = 0
    largest: tuple[Process, ...] = ()


# ---------------------------------------------------------------- processes and work


class KillAsked(Event):
    target: str
    why: str


class WorkerEnded(NodeEvent):
    worker: str
    pid: int
    exit_type: str  # Ray's WorkerExitType; empty if Ray has not said
    detail: str = ""
    subject: Subject | None = None  # what it ran last
    returncode: int | None = None
    peak_memory: int | None = None
    kernel_memory_kills: int = 0  # by Linux, on its machine, in its last second
    fatal: str = ""  # the signal that its log names
    stack: tuple[Frame, ...] = ()  # innermost first
    log: tuple[str, ...] = ()
    gaps: str = ""  # why evidence is missing


class MemoryKill(NodeEvent):
    """Ray's memory monitor chose a worker."""

    worker: str
    pid: int
    process_memory: int | None
    used: int | None
    total: int | None
    threshold: int | None
    others: tuple[Process, ...] = ()


class ActorStarted(NodeEvent):
    actor: str
    subject: Subject
    pid: int
    restarts: int = 0


Reason = Literal[
    "worker", "node", "owner", "asked", "unused", "startup", "gateway", "store", "files", ""
]


class Loss(NodeEvent):
    """Something of the user's is gone. `reason` is only as far as Ray could tell."""

    key: str
    subject: Subject
    reason: Reason = ""
    detail: str = ""
    worker: str = ""
    pid: int = 0
    owner_worker: str = ""
    maker: Subject | None = None  # the cell, trial or actor whose plain Ray code made it
    again: bool = False  # retried or restarted
    output: tuple[str, ...] = ()


class ActorEnded(Loss):
    pass


class RunLost(Loss):
    job: str
    actor: str = ""


class ValueLost(Loss):
    pass


class ValueKept(NodeEvent):
    key: str
    subject: Subject


class ValueReleased(Event):
    key: str
    subject: Subject


class RunFailed(NodeEvent):
    """A run ended in an error, and its process lived."""

    job: str
    subject: Subject
    error: str
    message: str
    pid: int = 0
    because_of: str = ""  # the key of the loss, or the worker, whose death the error reports


class GpuFailed(NodeEvent):
    """The state of a run's GPUs when it raised one of their errors. Sizes are 0 if unknown."""

    pid: int
    gpu: str
    total: int = 0
    allocated: int = 0  # by the run
    variables: dict[str, int] = field(default_factory=dict)
    others: tuple[Process, ...] = ()


class JobStarted(Event):
    """Only for work that can outlive its cell."""

    job: str
    subject: Subject


Outcome = Literal["done", "failed", "cancelled", "ended"]  # an open job, as of a sweep, just ends


class JobEnded(Event):
    job: str
    subject: Subject
    outcome: Outcome


class Looked(Event):
    """What live work was doing, when `%why` asked or it seemed stuck."""

    job: str
    subject: Subject
    state: Literal["queued", "running", "idle"]
    seconds: float
    silent_for: float = 0
    node_name: str = ""
    needs: dict[str, float] = field(default_factory=dict)
    holders: tuple[Holder, ...] = ()
    stack: tuple[Frame, ...] = ()
    gaps: str = ""
