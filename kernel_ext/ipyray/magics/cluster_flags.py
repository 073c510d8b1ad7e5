"""The verbs of `%cluster` and their flags, which the `ipyray` command has too."""

from ipyray import quantities
from ipyray.magics.flags import Flag, Grammar
from ipyray.magics.placing_flags import resources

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
LINES = Flag("-n --lines", "How many lines of each log.", quantities.positive_count, "N")

_FLAGS_AND_WORDS = {
    "start": (START, 1),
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
