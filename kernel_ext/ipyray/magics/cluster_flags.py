"""The verbs of `%cluster` and their flags, which the `ipyray` command has too."""

from pathlib import Path

from ipyray.magics.flags import Flag, Grammar
from ipyray.magics.run_flags import resources
from ipyray.text import quantities

NAME = Flag("--name", "The cluster's name.", str, "NAME")
FORCE = Flag("-f --force", "Even while other notebooks have work there.")
PER_NODE = [
    Flag("--cpus --num-cpus", "CPUs of each node.", quantities.count, "N"),
    Flag("--gpus --num-gpus", "GPUs of each node.", quantities.count, "N"),
    Flag("--memory", "Memory that each node offers to --memory.", quantities.size, "SIZE", "unit"),
    Flag("--resources", "Custom resources of each node.", resources, "name=1", "list"),
    Flag(
        "--object-store --object-store-memory",
        "Each node's object store.",
        quantities.store_size,
        "SIZE",
        "unit",
    ),
]
IDLE_TIMEOUT = Flag(
    "--idle-timeout",
    "Stop after this long with no kernel and no work.",
    quantities.duration,
    "T",
    "unit",
)
START = [
    NAME,
    Flag("--nodes --num-nodes", "How many nodes.", quantities.node_count, "N"),
    *PER_NODE,
    IDLE_TIMEOUT,
]


def _port(value: object) -> int:
    if (port := quantities.positive_count(value)) > 65535:
        raise ValueError("a port is at most 65535")
    return port


TOKEN_FILE = Flag("--token-file", "A file that holds the gateway's token.", Path, "FILE")
NO_TLS = Flag("--no-tls", "Leave the token and all data unencrypted.")
ATTACH = [
    NAME,
    Flag("--fingerprint", "Of the gateway's certificate, as `ipyray serve` printed.", str, "HASH"),
    TOKEN_FILE,
    NO_TLS,
    IDLE_TIMEOUT,
]
# Only the command has this verb.
SERVE = [
    Flag("--host --ip", "The address to listen on: 127.0.0.1, or 0.0.0.0 for all.", str, "HOST"),
    Flag("--port", "The port to listen on, in place of 8790.", _port, "N"),
    Flag("--certificate --cert", "A certificate of your own, as PEM.", Path, "FILE"),
    Flag("--key", "Its private key.", Path, "FILE"),
    TOKEN_FILE,
    NO_TLS,
    Flag("--background", "Return once it serves; `ipyray stop NAME` ends it."),
    *START,
]
LINES = Flag("-n --lines", "How many lines of each log.", quantities.positive_count, "N")

_FLAGS_AND_WORDS = {
    "start": (START, 1),
    "attach": (ATTACH, 1),
    "status": ([], 0),
    "list": ([], 0),
    "logs": ([LINES], 1),
    "stop": ([NAME, FORCE], 1),
    "restart": ([*START, FORCE], 1),
    "detach": ([], 0),
    "add-node": (PER_NODE, 0),
    "kill-node": ([], 1),
    "nodes": ([], 0),
    "actors": ([], 0),
    "memory": ([], 0),
}
VERBS = {
    verb: Grammar(f"%cluster {verb}", flags, words=words)
    for verb, (flags, words) in _FLAGS_AND_WORDS.items()
}
