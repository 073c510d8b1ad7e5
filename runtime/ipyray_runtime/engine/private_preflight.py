"""Asks a Ray cluster, in seconds, whether this machine can drive it.

`ray.init()` would retry a wrong address for minutes. Kernels never import Ray, so this is also a
program: its argument is the address, or `auto` or `own` and the addresses to pass over. It prints
JSON.
"""

import json
import os
import platform
import sys
from pathlib import Path
from typing import Any

import grpc
import psutil
import ray
from ray._common.usage.usage_constants import CLUSTER_METADATA_KEY
from ray._private import ray_constants, services
from ray._private.authentication.authentication_utils import is_token_auth_enabled
from ray._private.grpc_utils import init_grpc_channel
from ray._raylet import AuthenticationTokenLoader
from ray.core.generated import gcs_service_pb2, gcs_service_pb2_grpc

from ipyray_runtime.errors import IpyrayError

_SECONDS = 5.0
_TOKEN_FIX = (
    "Copy what `ray get-auth-token` prints on the head node to ~/.ray/auth_token, or to a file "
    "that RAY_AUTH_TOKEN_PATH names."
)


def find_address(passed_over: list[str], *, only_own: bool = False) -> str:
    """This user's own Ray comes before any other user's."""
    everyones = services.find_gcs_addresses() - set(passed_over)
    own = {
        word.removeprefix("--gcs-address=")
        for process in psutil.process_iter(["cmdline", "uids"])
        if process.info["uids"] and process.info["uids"].real == os.getuid()
        for word in process.info["cmdline"] or ()
    }
    found = sorted(everyones & own or everyones)
    if found and only_own and found[0] not in own:
        raise IpyrayError(
            f"the Ray on this machine is another user's. `ipyray serve local` starts a cluster of "
            f"your own, and `ipyray serve {found[0]}` serves theirs."
        )
    if not found:
        raise IpyrayError(
            "no Ray node that `ray start` made runs on this machine. `%cluster start` starts a "
            "cluster here; for one elsewhere, run `ipyray serve` on its head node."
        )
    if len(found) > 1:
        raise IpyrayError(
            f"this machine is in several Ray clusters; name one of {', '.join(found)}"
        )
    return str(found[0])


def examine(address: str) -> str:
    """Ray's own id for the cluster, which changes when its head is restarted."""
    keyed = AuthenticationTokenLoader.instance().has_token(ignore_auth_mode=True)
    if is_token_auth_enabled() and not keyed:
        raise IpyrayError(
            f"this machine has no token for the Ray cluster at {address}. {_TOKEN_FIX} If the "
            "cluster runs without one, set RAY_AUTH_MODE=disabled here too."
        )
    try:
        with init_grpc_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            identity, nodes, metadata = _ask(channel)
    except grpc.RpcError as error:
        raise IpyrayError(_refusal(address, error)) from None
    _check_versions(address, metadata)
    here = services.find_node_ids()
    if not any(
        node.state == node.ALIVE
        and node.node_id.hex() in here
        and Path(node.raylet_socket_name).exists()
        for node in nodes
    ):
        raise IpyrayError(
            f"this machine is no node of the Ray cluster at {address}. Run `ipyray serve` on its "
            "head node and paste the line that it prints, or make this machine a node with "
            f"`ray start --address={address} --num-cpus=0`."
        )
    return identity


def _ask(channel: Any) -> tuple[str, list[Any], dict[str, str]]:
    info = gcs_service_pb2_grpc.NodeInfoGcsServiceStub(channel)
    identity = info.GetClusterId(gcs_service_pb2.GetClusterIdRequest(), timeout=_SECONDS)
    nodes = info.GetAllNodeInfo(gcs_service_pb2.GetAllNodeInfoRequest(), timeout=_SECONDS)
    wanted = gcs_service_pb2.InternalKVGetRequest(
        key=CLUSTER_METADATA_KEY, namespace=ray_constants.KV_NAMESPACE_CLUSTER
    )
    store = gcs_service_pb2_grpc.InternalKVGcsServiceStub(channel)
    metadata = json.loads(store.InternalKVGet(wanted, timeout=_SECONDS).value or "{}")
    return identity.cluster_id.hex(), nodes.node_info_list, metadata


def _refusal(address: str, error: Any) -> str:
    if error.code() == grpc.StatusCode.UNAUTHENTICATED:
        if not is_token_auth_enabled():
            return f"the Ray cluster at {address} wants a token: unset RAY_AUTH_MODE. {_TOKEN_FIX}"
        return (
            f"the Ray cluster at {address} refused this machine's Ray token. {_TOKEN_FIX} If the "
            "cluster runs without one, set RAY_AUTH_MODE=disabled here too."
        )
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return f"what listens at {address} did not answer as Ray's head does in {_SECONDS:.0f} s"
    return (
        f"what listens at {address} is not Ray's head ({error.code().name}). Give the address "
        f"that `ray start --head` printed; a gateway's is written ipyray://{address}."
    )


def _check_versions(address: str, metadata: dict[str, str]) -> None:
    python, theirs = platform.python_version(), metadata.get("python_version")
    if theirs and theirs.split(".")[:2] != python.split(".")[:2]:
        raise IpyrayError(
            f"the cluster at {address} runs Python {theirs}, and this is Python {python}. Use the "
            "same minor version."
        )
    if (theirs := metadata.get("ray_version")) and theirs != ray.__version__:
        raise IpyrayError(
            f"the cluster at {address} runs Ray {theirs}, and this Python has Ray "
            f"{ray.__version__}. Ray needs the very same version on every node."
        )


def main(address: str, *passed_over: str) -> dict[str, str]:
    try:
        if address in ("auto", "own"):
            address = find_address(list(passed_over), only_own=address == "own")
        return {"address": address, "identity": examine(address)}
    except (IpyrayError, ray.exceptions.AuthenticationError) as error:
        return {"error": str(error)}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
