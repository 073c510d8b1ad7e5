"""Putting runs and actors on Ray."""

import asyncio
import functools
import itertools
import json
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from ipyray_runtime.engine import tasks
from ipyray_runtime.engine.driver import Engine, Stored
from ipyray_runtime.engine.failures import EngineError, RayFailure

Demand = dict[str, float]
Arguments = tuple[bytes, bytes | Stored, dict[Any, Any]]


@dataclass(frozen=True)
class Placement:
    """Where a run may go. It is hashable, because Ray is slow to digest options."""

    demand: tuple[tuple[str, float], ...]
    runtime_env: str  # JSON
    node: str = ""
    single_use: bool = False

    def options(self) -> dict[str, Any]:
        custom = dict(self.demand)
        options = {
            "num_cpus": custom.pop("CPU", 0),
            "num_gpus": custom.pop("GPU", 0),
            "memory": int(custom.pop("memory", 0)) or None,
            "resources": custom,
            "runtime_env": json.loads(self.runtime_env),
            "enable_task_events": False,
        }
        if self.node:
            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(self.node, soft=False)
        return options


class Task:
    """A submitted run. `on_failure` is called on the loop if Ray ends it with an error."""

    def __init__(
        self, engine: Engine, generator: Any, on_failure: Callable[[RayFailure], None]
    ) -> None:
        self._engine = engine
        self._generator = generator
        self._items: list[Stored] = []
        self._reading = threading.Lock()
        loop = asyncio.get_running_loop()

        def completed(future: "Future[Any]") -> None:  # on a thread of Ray's
            if error := future.exception():
                loop.call_soon_threadsafe(on_failure, RayFailure.of(error))

        # This makes the first item ours before it exists, which `Attachments.to_yield` relies on.
        generator.next_ready()
        self._completion = generator.completed().future()
        self._completion.add_done_callback(completed)

    @property
    def completed(self) -> bool:
        return bool(self._completion.done() and not self._completion.exception())

    async def yielded(self, count: int) -> list[Stored]:
        """The first `count` things that the run has yielded."""
        return await self._engine.call(self._read, count, timeout=120)

    async def hidden_failure(self) -> RayFailure | None:
        """An error raised between two yields is the last item of a task that Ray calls done."""
        try:
            await self._engine.call(lambda: ray.get(self._read(None)[-1:], timeout=5))
        except EngineError as error:
            return error.failure
        return None

    def _read(self, count: int | None) -> list[Stored]:
        with self._reading:
            wanted = None if count is None else max(0, count - len(self._items))
            self._items += itertools.islice(self._generator, wanted)
            return self._items[:count]

    def cancel(self, *, force: bool) -> None:
        """Also cancels the tasks that the run has started. `force` kills its worker."""
        cancel = functools.partial(ray.cancel, self._generator, force=force, recursive=True)
        self._engine.call_and_forget(cancel)


class PlacementGroup:
    """Resources reserved together. Removing it kills the actors that were placed in it."""

    def __init__(self, engine: Engine, group: Any) -> None:
        self._engine = engine
        self.group = group

    async def ready(self) -> None:
        while not await self._engine.call(self.group.wait, 1):
            pass

    def remove(self) -> None:
        self._engine.call_and_forget(ray.util.remove_placement_group, self.group)


class RayActor:
    def __init__(self, engine: Engine, handle: Any) -> None:
        self._engine = engine
        self._handle = handle
        self.id: str = handle._actor_id.hex()

    def submit(self, arguments: Arguments, on_failure: Callable[[RayFailure], None]) -> Task:
        return Task(self._engine, self._handle.run.remote(*arguments), on_failure)

    async def rendezvous(self) -> tuple[str, int]:
        try:
            address, port = await self._handle.rendezvous.remote()
        except ray.exceptions.RayError as error:
            raise EngineError(RayFailure.of(error)) from None
        return address, port

    async def kill(self) -> None:
        await self._engine.call(ray.kill, self._handle)


@functools.lru_cache(maxsize=128)
def _function_for(placement: Placement) -> Any:
    function = tasks.run_on_single_use_worker if placement.single_use else tasks.run_on_warm_worker
    return function.options(**placement.options())


class Launcher:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._exported: set[bool] = set()

    async def submit(
        self,
        placement: Placement,
        group: PlacementGroup | None,
        arguments: Arguments,
        on_failure: Callable[[RayFailure], None],
    ) -> Task:
        def submit() -> Any:
            if group is None:
                return _function_for(placement).remote(*arguments)
            strategy = PlacementGroupSchedulingStrategy(group.group, 0, True)
            options = {**placement.options(), "scheduling_strategy": strategy}
            return tasks.run_on_single_use_worker.options(**options).remote(*arguments)

        # Submitting blocks only to export the function, or to store a large argument.
        if group is None and placement.single_use in self._exported and is_small(arguments):
            return Task(self._engine, submit(), on_failure)
        generator = await self._engine.call(submit, timeout=120)
        if group is None:
            self._exported.add(placement.single_use)
        return Task(self._engine, generator, on_failure)

    async def warm_up(self, runtime_env: str) -> None:
        function = tasks.warm_up_worker.options(runtime_env=json.loads(runtime_env))
        await self._engine.call(lambda: ray.get(function.remote(), timeout=30), timeout=35)

    async def describe_node(
        self, placement: Placement, marker: str, timeout: float
    ) -> tuple[bool, dict[str, str]]:
        function = tasks.describe_node.options(**placement.options())
        described: tuple[bool, dict[str, str]] = await self._engine.call(
            lambda: ray.get(function.remote(marker), timeout=timeout), timeout=timeout + 5
        )
        return described

    async def reserve(self, bundles: Sequence[Demand]) -> PlacementGroup:
        return PlacementGroup(
            self._engine, await self._engine.call(ray.util.placement_group, list(bundles))
        )

    async def create_actor(self, name: str, placement: Placement, concurrency: int) -> RayActor:
        actor = tasks.RemoteActorProcess.options(
            name=name, lifetime="detached", max_concurrency=concurrency, **placement.options()
        )
        return RayActor(self._engine, await self._engine.call(actor.remote))

    async def find_actor(self, name: str) -> RayActor | None:
        try:
            return RayActor(self._engine, await self._engine.call(ray.get_actor, name))
        except ValueError:
            return None


def is_small(arguments: Arguments) -> bool:
    assignment, work, beside = arguments
    inline = len(assignment) + (len(work) if isinstance(work, bytes) else 0)
    return inline < 80_000 and len(beside) < 20
