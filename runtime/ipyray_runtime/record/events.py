"""What the record holds. Times are seconds since the epoch, on the clock of the writer.

An event carries the names that it needs, so it stays readable when older ones have been dropped.
Nodes, workers and actors are given by Ray's ids, in hex.
"""

from dataclasses import dataclass, field
from time import time as now
from typing import Literal, NamedTuple, TypeVar, dataclass_transform

_E = TypeVar("_E", bound="Event")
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
    subject: Subject
    resources: dict[str, float]
    idle: bool


@dataclass(frozen=True, kw_only=True)
class Event:
    time: float = field(default_factory=now)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
def _event(kind: type[_E]) -> type[_E]:
    KINDS[kind.__name__] = kind
    return dataclass(frozen=True, kw_only=True)(kind)


# ---------------------------------------------------------------- the cluster


@_event
class GatewayStarted(Event):
    pid: int
    versions: dict[str, str]


@_event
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


@_event
class ClusterStopped(Event):
    reason: str


@_event
class ControlSilent(Event):
    """The GCS has stopped answering the gateway."""

    since: float
    refused: bool
    state: str = ""  # of its process, where that can be seen: "stopped", "gone" or "running"


@_event
class ControlBack(Event):
    pass


@_event
class ContactLost(Event):
    """A client gave the cluster up."""

    cluster: str
    symptom: str
    processes: dict[str, str]  # role -> state, for the processes on the client's machine


@_event
class ProbeFailed(Event):
    probe: str
    problem: str
    node: str = ""


# ---------------------------------------------------------------- nodes


@_event
class NodeEvent(Event):
    node: str
    node_name: str


@_event
class NodeJoined(NodeEvent):
    address: str


@_event
class NodeSilent(NodeEvent):
    since: float
    refused: bool  # the machine answered, and nothing listened
    state: str = ""  # of the raylet's process, where that can be seen


@_event
class NodeBack(NodeEvent):
    seconds: float


NodeReason = Literal["unexpected", "stopped", "preempted", "idle"]


@_event
class NodeDied(NodeEvent):
    reason: NodeReason
    detail: str = ""


@_event
class NodeLog(NodeEvent):
    """The last lines of a raylet in trouble."""

    log_name: str
    log: tuple[str, ...]


@_event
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


@_event
class Pressure(NodeEvent):
    """Something is near its limit. For the store, `used` is what has been spilled."""

    resource: Literal["memory", "files", "store"]
    used: int
    limit: int
    pid: int = 0
    largest: tuple[Process, ...] = ()


# ---------------------------------------------------------------- processes and work


@_event
class KillAsked(Event):
    target: str
    why: str


@_event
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


@_event
class MemoryKill(NodeEvent):
    """Ray's memory monitor chose a worker."""

    worker: str
    pid: int
    process_memory: int | None
    used: int | None
    total: int | None
    threshold: int | None
    others: tuple[Process, ...] = ()


@_event
class ActorStarted(NodeEvent):
    actor: str
    subject: Subject
    pid: int
    restarts: int = 0


Reason = Literal[
    "worker", "node", "owner", "asked", "unused", "startup", "gateway", "store", "files", ""
]


@_event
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


@_event
class ActorEnded(Loss):
    pass


@_event
class RunLost(Loss):
    job: str
    actor: str = ""


@_event
class ValueLost(Loss):
    pass


@_event
class ValueKept(NodeEvent):
    key: str
    subject: Subject


@_event
class ValueReleased(Event):
    key: str
    subject: Subject


@_event
class RunFailed(NodeEvent):
    """A run ended in an error, and its process lived."""

    job: str
    subject: Subject
    error: str
    message: str
    pid: int = 0
    because_of: str = ""  # the key of the loss, or the worker, whose death the error reports


@_event
class JobStarted(Event):
    """Only for work that can outlive its cell."""

    job: str
    subject: Subject


@_event
class JobEnded(Event):
    job: str
    subject: Subject
    outcome: str


@_event
class Looked(Event):
    """What live work was doing, at a moment when someone wondered."""

    job: str
    subject: Subject
    state: Literal["queued", "running", "idle"]
    seconds: float
    silent_for: float = 0
    node_name: str = ""
    worker: str = ""
    needs: dict[str, float] = field(default_factory=dict)
    holders: tuple[Holder, ...] = ()
    stack: tuple[Frame, ...] = ()
    gaps: str = ""
