"""What probes return: Ray's state in plain values, before it becomes events."""

from typing import Literal, NamedTuple

from ipyray_runtime.record.events import NodeReason, Reason

ActorState = Literal["starting", "alive", "restarting", "dead"]


class NoAnswer(Exception):
    """A probe could not get its evidence. `refused`: the machine answered, and nothing listened."""

    def __init__(self, problem: str, refused: bool = False) -> None:
        super().__init__(problem)
        self.refused = refused


class NodeFacts(NamedTuple):
    id: str
    alive: bool
    address: str
    raylet_port: int
    agent_port: int
    resources: dict[str, float]
    reason: NodeReason
    detail: str
    ended: float


class ActorFacts(NamedTuple):
    id: str
    state: ActorState = "starting"
    name: str = ""
    class_name: str = ""
    node: str = ""
    worker: str = ""
    pid: int = 0
    restarts: int = 0
    started: float = 0
    ended: float = 0
    owner_worker: str = ""
    reason: Reason = ""
    detail: str = ""


class WorkerGone(NamedTuple):
    worker: str
    node: str


class WorkerExit(NamedTuple):
    node: str
    pid: int
    exit_type: str
    detail: str
    memory: int | None


class UsageReport(NamedTuple):
    node: str
    json: str


class RayletDied(NamedTuple):
    """An agent's report that its raylet has gone, with the end of the raylet's log."""

    text: str
