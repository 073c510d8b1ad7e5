"""What a job that asks for GPUs says besides their number."""

import hashlib
import os
import re

from ipyray import session
from ipyray.session.connection import Connection
from ipyray.session.settings import seconds_or_zero
from ipyray_runtime.engine.resources import GPU_TYPE
from ipyray_runtime.protocol import gateway_pb2 as pb

# A process reads such variables when it first uses a GPU, and never again.
_READ_ONCE = ("CUDA_", "CUBLAS_", "CUDNN_", "NCCL_", "NVIDIA_", "PYTORCH_", "TORCH_", "CUPY_")
_SHARE_OF_TYPE = 0.001  # as Ray's own `accelerator_type` asks


def complete(spec: pb.JobSpec, gpu_type: str, connection: Connection) -> None:
    if gpu_type:
        spec.resources.gpus = spec.resources.gpus or 1
        spec.resources.custom[_resource_for(gpu_type, connection)] = _SHARE_OF_TYPE
    if spec.resources.gpus:
        spec.gpu_idle = seconds_or_zero(session.current().settings.gpu_idle)
        variables = sorted(item for item in os.environ.items() if item[0].startswith(_READ_ONCE))
        spec.gpu_settings = hashlib.blake2b(ascii(variables).encode(), digest_size=4).hexdigest()


def _resource_for(gpu_type: str, connection: Connection) -> str:
    """Ray's spelling, if a node has the type. Another may yet come from an autoscaler."""

    def plain(name: str) -> str:
        return re.sub(r"nvidia|tesla|geforce|[\W_]", "", name.removeprefix(GPU_TYPE).lower())

    present = (name for node in connection.client.rows("nodes") for name in node["resources"])
    types = (name for name in present if name.startswith(GPU_TYPE))
    return next((name for name in types if plain(name) == plain(gpu_type)), GPU_TYPE + gpu_type)
