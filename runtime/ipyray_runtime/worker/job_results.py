"""The result of a job that is among a run's inputs."""

import functools
from collections.abc import Callable
from typing import Any

from ipyray_runtime import shipping
from ipyray_runtime.errors import ObjectLost
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol import plain
from ipyray_runtime.worker.attachments import Attachments


def load(
    result: pb.JobResult,
    attachments: Attachments,
    namespace: dict[str, Any],
    _find: Callable[[str], Any],
) -> Any:
    """What `job.result()` gives in the notebook, but with kept values in place of their Refs."""
    kept = {value.key: value for value in result.kept}

    @functools.cache
    def value_of(key: str) -> Any:
        if key not in kept:
            raise ObjectLost("a job's result holds a kept value that has been released")
        return shipping.loads(attachments.open(kept[key].payload), namespace, make_ref=in_place)

    def in_place(key: str, *_: object) -> Any:
        return value_of(key)

    def read(reply: pb.Payload) -> Any:
        if reply.plain:
            return plain.load(reply)
        return shipping.Detached(attachments.open(reply), namespace, in_place).value

    values = [read(reply) for reply in result.replies]
    return values if result.many else values[0]
