"""The real engine: it puts runs and actors on Ray. interface.py says what each call means."""

import asyncio
import functools
import itertools
import json
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from ipyray_runtime.engine import inside, tasks
from ipyray_runtime.engine.driver import Driver
from ipyray_runtime.engine.failures import failure_of
from ipyray_runtime.engine.interface import (
    Arguments,
    EngineError,
    OnFailure,
    Placement,
    RayFailure,
    Seat,
    Stored,
)
from ipyray_runtime.engine.resources import Demand


def _options(placement: Placement) -> dict[str, Any]:
    custom = dict(placement.demand)
    options = {
        "num_cpus": custom.pop("CPU", 0),
        "num_gpus": custom.pop("GPU", 0),
        "memory": int(custom.pop("memory", 0)) or None,
        "resources": custom,
        "runtime_env": json.loads(placement.runtime_env),
        "enable_task_events": False,
    }
    if placement.node:
        options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(placement.node, soft=False)
    return options


async def _answer(reference: Any) -> Any:
    try:
        return await reference
    except ray.exceptions.RayError as error:
        raise EngineError(failure_of(error)) from None


class _Task:
    def __init__(self, driver: Driver, generator: Any, on_failure: OnFailure) -> None:
        self._driver, self._generator = driver, generator
        self._items: list[Stored] = []
        self._reading = threading.Lock()
        loop = asyncio.get_running_loop()

        def completed(future: "Future[Any]") -> None:  # on a thread of Ray's
            if error := future.exception():
                loop.call_soon_threadsafe(on_failure, failure_of(error))

        # This makes the first item ours before it exists, which `Attachments.to_yield` relies on.
        generator.next_ready()
        self._completion = generator.completed().future()
        self._completion.add_done_callback(completed)

    @property
    def completed(self) -> bool:
        return bool(self._completion.done() and not self._completion.exception())

    async def yielded(self, count: int) -> list[Stored]:
        return await self._driver.call(self._read, count, timeout=120)

    async def hidden_failure(self) -> RayFailure | None:
        try:
            await self._driver.call(lambda: ray.get(self._read(None)[-1:], timeout=5))
        except EngineError as error:
            return error.failure
        return None

    def _read(self, count: int | None) -> list[Stored]:
        with self._reading:
            wanted = None if count is None else max(0, count - len(self._items))
            self._items += itertools.islice(self._generator, wanted)
            return self._items[:count]

    def cancel(self, *, force: bool) -> None:
        cancel = functools.partial(ray.cancel, self._generator, force=force, recursive=True)
        self._driver.call_and_forget(cancel)


class _PlacementGroup(NamedTuple):
    driver: Driver
    group: Any

    async def ready(self) -> None:
        while not await self.driver.call(self.group.wait, 1):
            pass

    def remove(self) -> None:
        self.driver.call_and_forget(ray.util.remove_placement_group, self.group)


class _Actor:
    def __init__(self, driver: Driver, handle: Any) -> None:
        self._driver, self._handle = driver, handle
        self.id: str = handle._actor_id.hex()

    def submit(self, arguments: Arguments, on_failure: OnFailure) -> _Task:
        return _Task(self._driver, self._handle.run.remote(*arguments), on_failure)

    async def rendezvous(self) -> tuple[str, int]:
        address, port = await _answer(self._handle.rendezvous.remote())
        return address, port

    async def seat(self) -> Seat:
        return Seat(*await _answer(self._handle.seat.remote()))

    async def kill(self) -> None:
        await self._driver.call(ray.kill, self._handle)


_process_has_ended = ray.remote(max_retries=0)(inside.process_has_ended)

# Which of the two functions Ray has exported, by whether it is the single-use one.
_exported: set[bool] = set()


@functools.lru_cache(maxsize=128)
def _function_for(placement: Placement) -> Any:
    function = tasks.run_on_single_use_worker if placement.single_use else tasks.run_on_warm_worker
    return function.options(**_options(placement))


class RayEngine(Driver):
    async def submit(
        self,
        placement: Placement,
        group: _PlacementGroup | None,
        arguments: Arguments,
        on_failure: OnFailure,
    ) -> _Task:
        def submit() -> Any:
            if group is None:
                return _function_for(placement).remote(*arguments)
            strategy = PlacementGroupSchedulingStrategy(group.group, 0, True)
            options = {**_options(placement), "scheduling_strategy": strategy}
            return tasks.run_on_single_use_worker.options(**options).remote(*arguments)

        # Submitting blocks only to export the function, or to store a large argument.
        if group is None and placement.single_use in _exported and _is_small(arguments):
            return _Task(self, submit(), on_failure)
        generator = await self.call(submit, timeout=120)
        if group is None:
            _exported.add(placement.single_use)
        return _Task(self, generator, on_failure)

    async def warm_up(self, runtime_env: str) -> None:
        function = tasks.warm_up_worker.options(runtime_env=json.loads(runtime_env))
        await self.call(lambda: ray.get(function.remote(), timeout=30), timeout=35)

    async def describe_node(
        self, placement: Placement, marker: str, timeout: float
    ) -> tuple[bool, dict[str, str]]:
        function = tasks.describe_node.options(**_options(placement))
        described: tuple[bool, dict[str, str]] = await self.call(
            lambda: ray.get(function.remote(marker), timeout=timeout), timeout=timeout + 5
        )
        return described

    async def process_has_ended(self, node: str, pid: int) -> bool:
        function = _process_has_ended.options(**_options(Placement((), "{}", node)))
        answer = await self.call(function.remote, pid)
        # On the loop: a silent node's many workers would take all the threads. Ray ends the wait
        # when it gives the node up.
        return bool(await _answer(answer))

    async def reserve(self, bundles: Sequence[Demand]) -> _PlacementGroup:
        return _PlacementGroup(self, await self.call(ray.util.placement_group, list(bundles)))

    async def create_actor(self, name: str, placement: Placement, concurrency: int) -> _Actor:
        actor = tasks.RemoteActorProcess.options(
            name=name, lifetime="detached", max_concurrency=concurrency, **_options(placement)
        )
        return _Actor(self, await self.call(actor.remote))

    async def find_actor(self, name: str) -> _Actor | None:
        try:
            return _Actor(self, await self.call(ray.get_actor, name))
        except ValueError:  # how Ray says that there is none
            return None


def _is_small(arguments: Arguments) -> bool:
    assignment, work, beside = arguments
    inline = len(assignment) + (len(work) if isinstance(work, bytes) else 0)
    return inline < 80_000 and len(beside) < 20
