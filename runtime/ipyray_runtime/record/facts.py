"""What probes return: Ray's state in plain values, before it becomes events."""

from typing import NamedTuple, Protocol

from ipyray_runtime.record.events import Frame, NodeReason, Reason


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
    state: str
    name: str
    class_name: str
    node: str
    worker: str
    pid: int
    restarts: int
    started: float
    ended: float
    owner_worker: str
    reason: Reason
    detail: str


class WorkerGone(NamedTuple):
    worker: str
    node: str


class WorkerExit(NamedTuple):
    node: str
    pid: int
    exit_type: str
    detail: str
    memory: int | None


class ObjectFacts(NamedTuple):
    id: str
    size: int


class WorkerFacts(NamedTuple):
    id: str
    pid: int
    actor: str
    resources: dict[str, float]
    busy: bool
    objects: list[ObjectFacts]


class RayletStats(NamedTuple):
    store_used: int
    store_total: int
    spilled: int  # since the raylet started
    overflow: int  # in files, because the store had no room and nothing could be spilled
    workers: list[WorkerFacts]


class UsageReport(NamedTuple):
    node: str
    json: str


class RayletDied(NamedTuple):
    """An agent's report that its raylet has gone, with the end of the raylet's log."""

    text: str


class ProcessUse(NamedTuple):
    memory: int
    open_files: int | None
    open_files_limit: int | None


class Usage(NamedTuple):
    cpu_percent: float | None
    gpu_percent: float | None
    memory_used: int
    memory_total: int
    raylet_pid: int
    raylet_cpu_percent: float | None
    processes: dict[int, ProcessUse]  # the raylet and its workers, by pid


class Machine(Protocol):
    """A way to look at a node's processes and logs. Its coroutines raise `NoAnswer`."""

    async def usage(self, pids: list[int]) -> Usage: ...

    async def read(self, name: str, offset: int) -> bytes:
        """A log, from `offset` on; nothing if there is no such file."""

    async def tail(self, pattern: str) -> str:
        """The end of the logs whose names match."""

    async def raylet_log(self) -> tuple[str, tuple[str, ...]]:
        """A name, and the last lines."""

    async def stacks(self, pid: int) -> list[tuple[Frame, ...]]: ...

    def raylet_state(self) -> str:
        """One of "running", "stopped" and "gone", or empty where it cannot be seen."""

    def process(self, pid: int) -> ProcessUse | None:
        """The latest that is known without waiting."""

    def memory_threshold(self) -> float | None:
        """Ray's, if the raylet's environment sets it and can be seen."""
