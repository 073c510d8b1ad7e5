"""The function and the actor class that Ray runs. They load the runner only on a worker."""

from collections.abc import Iterator
from typing import Any

import ray

from ipyray_runtime.engine.private_retire import NO_LIMIT


def run(assignment: bytes, work: bytes, beside: dict[Any, Any]) -> Iterator[object]:
    from ipyray_runtime.worker import runner

    yield from runner.run_task(assignment, work, beside)


def warm_up() -> None:
    import ipyray_runtime.worker.runner  # noqa: F401


def describe(marker: str) -> tuple[bool, dict[str, str]]:
    from ipyray_runtime.process_state import installed

    return installed.describe(marker)


class ActorProcess:
    def __init__(self) -> None:
        from ipyray_runtime.worker.actor import ActorHost

        self._host = ActorHost()

    def run(self, assignment: bytes, work: bytes, beside: dict[Any, Any]) -> Iterator[object]:
        yield from self._host.run(assignment, work, beside)

    def call(self, run: str, work: bytes, beside: dict[Any, Any]) -> tuple[bytes, dict[Any, Any]]:
        return self._host.call(run, work, beside)

    def rendezvous(self) -> tuple[str, int]:
        import socket

        address = ray.util.get_node_ip_address()
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        with socket.create_server((address, 0), family=family) as probe:
            return address, probe.getsockname()[1]

    def seat(self) -> tuple[str, list[str]]:
        from ipyray_runtime.engine import inside

        return inside.identity().node, inside.gpus()


run_on_warm_worker = ray.remote(max_retries=0, max_calls=NO_LIMIT)(run)
run_on_single_use_worker = ray.remote(max_retries=0, max_calls=1)(run)
warm_up_worker = ray.remote(max_retries=0, num_cpus=0)(warm_up)
describe_node = ray.remote(max_retries=0)(describe)
RemoteActorProcess = ray.remote(ActorProcess)
