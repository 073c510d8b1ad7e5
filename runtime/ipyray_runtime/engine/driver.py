"""The gateway's connection to Ray: nodes, objects and the means to call it without blocking."""

import asyncio
import logging
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import ray

from ipyray_runtime.engine import private_locations
from ipyray_runtime.engine.failures import failure_of
from ipyray_runtime.engine.interface import EngineError, RayNode, Result, Stored
from ipyray_runtime.errors import ClusterLost
from ipyray_runtime.protocol import SILENCE_SECONDS


class Driver:
    """This process as a driver of Ray. RayEngine adds the tasks and the actors."""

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
            raise EngineError(failure_of(error)) from None
        except TimeoutError:
            raise ClusterLost(f"Ray has not answered for {timeout:.0f} s") from None

    def call_and_forget(self, function: Callable[..., object], *args: Any) -> None:
        # The executor logs what a callback raises.
        self._threads.submit(function, *args).add_done_callback(Future.result)

    async def survey(self) -> tuple[list[RayNode], dict[str, float]]:
        return await self.call(_survey, timeout=None)

    async def growth(self) -> tuple[list[dict[str, float]], bool]:
        from ipyray_runtime.engine.private_autoscaler import find_growth

        return await self.call(find_growth, self.address)

    async def nodes_holding(self, objects: list[Stored]) -> list[list[str]]:
        return await self.call(private_locations.nodes_holding, objects)

    async def put(self, data: bytes | memoryview, timeout: float) -> Stored:
        return await self.call(ray.put, pickle.PickleBuffer(data), timeout=timeout)

    async def put_argument(self, value: bytes) -> Stored:
        return await self.call(ray.put, value, timeout=120)

    async def read(
        self, stored: Stored, use: Callable[[memoryview], Result], timeout: float
    ) -> Result:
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
