"""The gateway's connection to Ray: nodes, objects and the means to call it without blocking."""

import asyncio
import logging
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import ray

from ipyray_runtime.engine.failures import EngineError, RayFailure
from ipyray_runtime.errors import ClusterLost
from ipyray_runtime.protocol import SILENCE_SECONDS

Result = TypeVar("Result")

# A reference to an object in Ray's store; the object lives as long as the reference.
Stored = Any


@dataclass(frozen=True)
class RayNode:
    id: str
    name: str
    hostname: str
    address: str
    alive: bool
    resources: dict[str, float]
    death_message: str


class Engine:
    def __init__(
        self, address: str, namespace: str, temp_dir: str | None, packages: Sequence[str] = ()
    ) -> None:
        """Blocks until this process is a driver there. Every worker gets `packages`."""
        ray.init(
            address=address,
            namespace=namespace,
            log_to_driver=False,
            logging_level=logging.WARNING,
            runtime_env={"py_modules": list(packages)} if packages else None,
            _temp_dir=temp_dir,
        )
        context = ray.get_runtime_context()
        self.address: str = context.gcs_address
        self.own_node: str = context.get_node_id()
        self.own_ip: str = ray.util.get_node_ip_address()
        self.ray_version: str = ray.__version__
        self._threads = ThreadPoolExecutor(32, thread_name_prefix="ray-call")

    async def call(
        self, function: Callable[..., Result], *args: Any, timeout: float | None = SILENCE_SECONDS
    ) -> Result:
        """Run a blocking call off the loop. Ray's errors come as EngineError."""
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(timeout):
                return await loop.run_in_executor(self._threads, function, *args)
        except ray.exceptions.RayError as error:
            raise EngineError(RayFailure.of(error)) from None
        except TimeoutError:
            raise ClusterLost(f"Ray has not answered for {timeout:.0f} s") from None

    def call_and_forget(self, function: Callable[..., object], *args: Any) -> None:
        self._threads.submit(function, *args)

    async def survey(self) -> tuple[list[RayNode], dict[str, float]]:
        """Every node, and the free resources. It waits for as long as Ray takes."""
        return await self.call(_survey, timeout=None)

    async def put(self, data: bytes | memoryview, timeout: float) -> Stored:
        return await self.call(ray.put, pickle.PickleBuffer(data), timeout=timeout)

    async def put_argument(self, value: bytes) -> Stored:
        """For a task's argument, which Ray hands to the task as the value itself."""
        return await self.call(ray.put, value, timeout=120)

    async def read(
        self, stored: Stored, use: Callable[[memoryview], Result], timeout: float
    ) -> Result:
        """Give a chunk to `use`, off the loop and without a copy."""

        def get() -> Result:
            return use(memoryview(ray.get(stored, timeout=timeout)).cast("B"))

        return await self.call(get, timeout=timeout + 1)


def _survey() -> tuple[list[RayNode], dict[str, float]]:
    nodes = [
        RayNode(
            id=node["NodeID"],
            name=node["NodeName"],
            hostname=node["NodeManagerHostname"],
            address=node["NodeManagerAddress"],
            alive=node["Alive"],
            resources=node["Resources"],
            death_message=node["DeathReasonMessage"],
        )
        for node in ray.nodes()
    ]
    return nodes, ray.available_resources()
