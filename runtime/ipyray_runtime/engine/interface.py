"""What a gateway needs of Ray. Importing this imports none of it, so a test can stand in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from ipyray_runtime.engine.resources import Demand

Result = TypeVar("Result")
# A reference to an object in Ray's store; the object lives as long as the reference.
Stored = Any
# A serialized Assignment, its Work, and the chunks and references that travel beside them.
Arguments = tuple[bytes, bytes | Stored, dict[Any, Any]]
FailureKind = Literal[
    "cancelled", "out of memory", "node died", "worker died", "store full", "object lost",
    "environment", "unschedulable", "other",
]  # fmt: skip


@dataclass(frozen=True)
class RayFailure:
    """What Ray said. Its text often lists guesses, so it is evidence and not a message."""

    kind: FailureKind
    text: str


# Called on the event loop if Ray ends a task with an error.
OnFailure = Callable[[RayFailure], None]


class EngineError(Exception):
    def __init__(self, failure: RayFailure) -> None:
        super().__init__(failure.text)
        self.failure = failure


@dataclass(frozen=True)
class RayNode:
    id: str
    name: str
    hostname: str
    address: str
    alive: bool
    resources: dict[str, float]
    death_message: str


class Placement(NamedTuple):
    """Where a run may go. It is hashable, because Ray is slow to digest options."""

    demand: tuple[tuple[str, float], ...]
    runtime_env: str  # JSON
    node: str = ""
    single_use: bool = False


class Seat(NamedTuple):
    """Where Ray has put an actor."""

    node: str
    gpus: list[str]


class Task(Protocol):
    """A submitted run. It is `completed` once Ray has ended it without an error."""

    @property
    def completed(self) -> bool: ...
    async def yielded(self, count: int) -> list[Stored]:
        """The first `count` things that the run has yielded."""

    async def hidden_failure(self) -> RayFailure | None:
        """An error raised between two yields is the last item of a task that Ray calls done."""

    def cancel(self, *, force: bool) -> None:
        """Also cancels the tasks that the run has started. `force` kills its worker."""


class PlacementGroup(Protocol):
    """Resources reserved together. Removing it kills the actors that were placed in it."""

    async def ready(self) -> None: ...
    def remove(self) -> None: ...


class ActorHandle(Protocol):
    id: str

    def submit(self, arguments: Arguments, on_failure: OnFailure) -> Task: ...
    async def kill(self) -> None: ...
    async def rendezvous(self) -> tuple[str, int]:
        """An address and a free port at which a group's ranks can meet."""

    async def seat(self) -> Seat: ...


class Engine(Protocol):
    """Ray's errors come as EngineError, and its silence as ClusterLost."""

    address: str
    own_node: str
    own_ip: str
    ray_version: str

    async def survey(self) -> tuple[list[RayNode], Demand]:
        """Every node, and the free resources. It waits for as long as Ray takes."""

    async def growth(self) -> tuple[list[Demand], bool]:
        """The nodes that an autoscaler may add, and whether it has others that are not known."""

    async def put(self, data: bytes | memoryview, timeout: float) -> Stored: ...
    async def put_argument(self, value: bytes) -> Stored:
        """For a task's argument, which Ray hands to the task as the value itself."""

    async def read(
        self, stored: Stored, use: Callable[[memoryview], Result], timeout: float
    ) -> Result:
        """Give a chunk to `use`, off the loop and without a copy."""

    async def nodes_holding(self, objects: list[Stored]) -> list[list[str]]: ...
    async def submit(
        self, placement: Placement, group: Any, arguments: Arguments, on_failure: OnFailure
    ) -> Task:
        """`group` is None, or what `reserve` gave."""

    async def reserve(self, bundles: Sequence[Demand]) -> PlacementGroup: ...
    async def warm_up(self, runtime_env: str) -> None: ...
    async def describe_node(
        self, placement: Placement, marker: str, timeout: float
    ) -> tuple[bool, dict[str, str]]:
        """Whether a worker there sees the file `marker`, and its libraries' versions."""

    async def process_has_ended(self, node: str, pid: int) -> bool:
        """Asks a task on that node. Ray misses a death while a forked child holds its sockets."""

    async def create_actor(
        self, name: str, placement: Placement, concurrency: int
    ) -> ActorHandle: ...
    async def find_actor(self, name: str) -> ActorHandle | None: ...
