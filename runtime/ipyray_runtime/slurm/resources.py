"""What Slurm has given this process on its node."""

import ipaddress
import secrets
import socket
from collections.abc import Mapping
from dataclasses import replace

import psutil

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.registry import ClusterOptions, limits, node_memory

# Below the ports that Linux hands out, one of which Ray could take before the gateway listens.
_PORTS = range(20000, 32000)


def allocated(asked: ClusterOptions, variables: Mapping[str, str]) -> ClusterOptions:
    """For one Ray node. Its object store is a part of the allocation's memory."""
    cpus = int(variables.get("SLURM_CPUS_ON_NODE") or limits.cpus())
    mebibytes = int(variables.get("SLURM_MEM_PER_NODE", 0))
    mebibytes = mebibytes or cpus * int(variables.get("SLURM_MEM_PER_CPU", 0))
    listed = variables.get("SLURM_STEP_GPUS") or variables.get("SLURM_JOB_GPUS") or ""
    gpus = int(variables.get("SLURM_GPUS_ON_NODE") or len(listed and listed.split(",")))
    mebibytes = mebibytes or gpus * int(variables.get("SLURM_MEM_PER_GPU", 0))
    total = mebibytes * 2**20 or limits.memory().available
    memory = node_memory.divide(
        replace(asked, memory=None), total, limits.free_shared_memory(), sharers=1, promised=0
    )
    if not memory.for_work:
        raise IpyrayError("the object store would take all of the job's memory; raise --memory")
    return replace(
        asked, nodes=None, cpus=cpus, gpus=gpus, memory=memory.for_work, object_store=memory.store
    )


def node_address(variables: Mapping[str, str]) -> ipaddress.IPv4Address:
    """By which Slurm's other machines know this one."""
    found = []
    for name in filter(None, (variables.get("SLURMD_NODENAME"), socket.gethostname())):
        with suppress(OSError):
            found.append(socket.gethostbyname(name))
    interfaces = (one for each in psutil.net_if_addrs().values() for one in each)
    own = [one.address for one in interfaces if one.family == socket.AF_INET]
    for address in map(ipaddress.IPv4Address, (*(it for it in found if it in own), *own)):
        if not (address.is_loopback or address.is_link_local):
            return address
    raise IpyrayError(f"node {socket.gethostname()} has no IPv4 address on a network")


def free_port(address: str) -> int:
    for _ in range(100):
        with suppress(OSError), socket.create_server((address, port := secrets.choice(_PORTS))):
            return port
    raise IpyrayError(f"no port is free on {address}")
