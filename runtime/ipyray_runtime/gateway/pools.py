"""Worker pools. Ray reuses a worker only for the same runtime environment, so each kernel's
module state stays its own."""

import asyncio
import json
import uuid
from collections.abc import Sequence
from typing import Any

from ipyray_runtime.engine.interface import Engine, EngineError, Placement
from ipyray_runtime.engine.resources import Demand
from ipyray_runtime.errors import ClusterLost
from ipyray_runtime.gateway.event_loop import spawn
from ipyray_runtime.gateway.kernels import Kernels
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.record.worker_notes import worker_runtime_env


class Pools:
    def __init__(self, engine: Engine, kernels: Kernels) -> None:
        self._engine = engine
        self._warming: dict[str, asyncio.Task[None]] = {}
        # What every worker's runtime environment holds.
        self.base: dict[str, Any] = worker_runtime_env()
        self._of_kernel: dict[str, str] = {}
        self._spare = ""  # a pool that has run nothing, and whose first worker has started
        kernels.on_gone.append(self._prepare_for_successor)

    def placement(
        self, spec: pb.JobSpec, demand: Demand, node: str, gpu_slots: Sequence[int] = ()
    ) -> Placement:
        """With `gpu_slots`, a GPU run's worker stays, in a pool for those GPUs."""
        single_use = spec.isolate or ("GPU" in demand and not gpu_slots)
        pool = spec.worker_pool or spec.origin.kernel
        if single_use or spec.HasField("define_actor"):
            pool = "single-use"
        elif gpu_slots:
            # A process that has used CUDA can take neither other devices nor other settings.
            pool = f"{pool} gpus={list(gpu_slots)} {spec.gpu_settings}"
        if spec.work.setups and pool != "single-use":
            # What a setup did to a process cannot be undone, so another takes other workers.
            pool += "".join(f" {setup.version}" for setup in spec.work.setups)
        environment = self._runtime_env(pool, dict(spec.env), list(spec.pip))
        return Placement(tuple(demand.items()), environment, node, single_use)

    def on_node(self, pool: str, node: str) -> Placement:
        """For ipyray's own question to a node. The worker then stays warm for the pool."""
        return Placement((), self._runtime_env(pool, {}, []), node)

    def prepare_for(self, kernel: str) -> None:
        """Start a worker now, while the user is still typing the first cell."""
        if kernel not in self._of_kernel:
            self._of_kernel[kernel], self._spare = self._spare or kernel, ""
        self._warm_up(kernel)

    def _prepare_for_successor(self, kernel: str) -> None:
        """A kernel that goes is usually being restarted."""
        if self._of_kernel.pop(kernel, None) and not self._spare:
            self._spare = uuid.uuid4().hex
            self._warm_up(self._spare)

    def _warm_up(self, pool: str) -> None:
        environment = self._runtime_env(pool, {}, [])

        async def warm() -> None:
            with suppress(EngineError, ClusterLost):
                await self._engine.warm_up(environment)
            self._warming.pop(environment, None)

        if environment not in self._warming:
            self._warming[environment] = spawn(warm())

    async def warmed(self, placement: Placement) -> None:
        """Wait for a worker that is on its way, rather than have Ray start a second."""
        if warming := self._warming.get(placement.runtime_env):
            await asyncio.wait([warming], timeout=10)

    def _runtime_env(self, pool: str, variables: dict[str, str], pip: list[str]) -> str:
        pool = self._of_kernel.get(pool, pool)
        variables = {**self.base.get("env_vars", {}), **variables, "IPYRAY_POOL": pool}
        packages = {"pip": {"packages": pip, "pip_check": False}} if pip else {}
        return json.dumps({**self.base, **packages, "env_vars": variables}, sort_keys=True)
