"""Names the evidence that the installed Ray cannot give, one piece a line.

It is a program, because `ipyray doctor` never imports Ray.
"""

import importlib
import operator

from ipyray_runtime.log import suppress

# For each piece: a module of Ray's protocol, and a service's stub or a message's field there.
_NEEDED = {
    "a worker's memory at the moment that Ray killed it": (
        "gcs_pb2",
        "WorkerTableData.memory_used_bytes_at_death",
    ),
    "which workers are busy": ("common_pb2", "CoreWorkerStats.num_running_tasks"),
    "whether a raylet answers": ("node_manager_pb2", "GetWorkerPIDsReply.pids"),
    "why a node was drained": ("gcs_pb2", "GcsNodeInfo.death_info"),
    "the logs of other machines": ("reporter_pb2_grpc", "LogServiceStub"),
    "live stacks on other machines": ("reporter_pb2", "GetTracebackRequest.pid"),
}


def has(module: str, name: str) -> bool:
    owner, _, field = name.partition(".")
    with suppress(ImportError, AttributeError):
        found = operator.attrgetter(owner)(importlib.import_module(f"ray.core.generated.{module}"))
        return not field or field in found.DESCRIPTOR.fields_by_name
    return False


if __name__ == "__main__":
    for evidence, place in _NEEDED.items():
        if not has(*place):
            print(evidence)
