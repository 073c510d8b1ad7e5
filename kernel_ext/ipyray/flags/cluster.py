"""The verbs of `%cluster` and their flags, which the `ipyray` command has too."""

from collections.abc import Callable, Mapping
from typing import Any

from ipyray.flags import Flag, ValueType, check_keywords
from ipyray.flags.slurm import SLURM
from ipyray.flags.values import COUNT, DURATION, FILE, POSITIVE, RESOURCES, SIZE, one_line
from ipyray.text import quantities
from ipyray_runtime.registry import ClusterOptions
from ipyray_runtime.registry.launch import SshOptions

MAX_LOCAL_NODES = 64
_nodes = quantities.at_most(MAX_LOCAL_NODES, f"ipyray starts at most {MAX_LOCAL_NODES} nodes")
_port = quantities.at_most(65535, "a port is at most 65535")
_STORE = ValueType(quantities.store_size, "SIZE", "unit")
_HOST = ValueType(str, "HOST")
_HASH = ValueType(str, "HASH")


def _hosts(value: object) -> list[str]:
    hosts = quantities.words(value)
    if twice := [host for host in hosts if hosts.count(host) > 1]:
        raise ValueError(f"`{twice[0]}` is given twice")
    return [one_line(host) for host in hosts]


NAME = Flag("--name", "The cluster's name.", ValueType(str, "NAME"))
FORCE = Flag("-f --force", "Even while other notebooks have work there.")
REPLACE = Flag("-f --force", "Also replace a differing file that ipyray did not put there.")
PER_NODE = [
    Flag("--cpus --num-cpus --cpus-per-task", "CPUs of each node.", COUNT),
    Flag("--gpus --num-gpus --gpus-per-node", "GPUs of each node.", COUNT),
    Flag("--memory", "Memory that each node offers to --memory.", SIZE),
    Flag("--resources", "Custom resources of each node.", RESOURCES),
    Flag("--object-store --object-store-memory", "Each node's object store.", _STORE),
]
NODES = Flag("--nodes --num-nodes", "How many nodes.", ValueType(_nodes, "N"))
IDLE_TIMEOUT = Flag("--idle-timeout", "Stop after this long with no kernel and no work.", DURATION)
# The fields of a ClusterOptions.
OPTIONS = [NODES, *PER_NODE, IDLE_TIMEOUT]

HOSTS = ValueType(_hosts, "HOST,HOST", "list")
# The fields of an SshOptions.
SSH = [
    Flag("--ssh", "Start it on these hosts, as `ssh` names them. The first is the head.", HOSTS),
    Flag(
        "--python",
        "An environment on the hosts, in place of a new one.",
        ValueType(one_line, "PATH"),
    ),
    Flag("--allow-public", "Let the hosts talk, unencrypted, over public addresses."),
    Flag("--workdir", "The directory on the hosts that cells run in.", ValueType(one_line, "PATH")),
]

FINGERPRINT = Flag(
    "--fingerprint", "Of the gateway's certificate, as `ipyray serve` printed.", _HASH
)
TOKEN_FILE = Flag("--token-file", "A file that holds the gateway's token.", FILE)
NO_TLS = Flag("--no-tls", "Leave the token and all data unencrypted.")
LINES = Flag("-n --lines", "How many lines of each log.", POSITIVE)
REPORT = Flag("--report", "Also write one HTML file, with no secrets, for a bug report.", FILE)
# Only the command has this verb.
SERVE = [
    Flag("--host --ip", "The address to listen on: 127.0.0.1, or 0.0.0.0 for all.", _HOST),
    Flag("--port", "The port to listen on, in place of 8790.", ValueType(_port, "N")),
    Flag("--certificate --cert", "A certificate of your own, as PEM.", FILE),
    Flag("--key", "Its private key.", FILE),
    TOKEN_FILE,
    NO_TLS,
    Flag("--background", "Return once it serves; `ipyray stop NAME` ends it."),
    *OPTIONS,
]
# Each verb's flags, and how many other words it takes.
VERBS: dict[str, tuple[list[Flag], int]] = {
    "start": ([NAME, *SSH, *OPTIONS, *SLURM], 1),
    "attach": ([NAME, FINGERPRINT, TOKEN_FILE, NO_TLS, IDLE_TIMEOUT], 1),
    "status": ([], 0),
    "list": ([], 0),
    "logs": ([LINES], 1),
    "stop": ([NAME, FORCE], 1),
    "restart": ([NAME, *SSH, *OPTIONS, *SLURM, FORCE], 1),
    "detach": ([], 0),
    "add-node": (PER_NODE, 1),
    "kill-node": ([], 1),
    "put": ([REPLACE], 1000),
    "get": ([REPLACE], 1000),
    "nodes": ([], 0),
    "actors": ([], 0),
    "memory": ([], 0),
}


def cluster_options(function: Callable[..., Any], arguments: Mapping[str, Any]) -> ClusterOptions:
    """From a function's `locals()`."""
    return ClusterOptions(**check_keywords(OPTIONS, function, arguments))


def ssh_options(function: Callable[..., Any], arguments: Mapping[str, Any]) -> SshOptions:
    return SshOptions(**check_keywords(SSH, function, arguments))
