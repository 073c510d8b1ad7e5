"""What `-h` says of each verb, above its flags: how it is written, what it does, and an example."""


def _about(usage: str, does: str, *examples: str) -> str:
    parts = [does, f"    {usage}", "For example:", "\n".join(f"    {it}" for it in examples)]
    return "\n\n".join(parts)


CLUSTER = {
    "start": _about(
        "%cluster start [NAME] [flags]",
        "Start a cluster, or rejoin the running one of that name, which keeps its options.\n"
        "It runs on this machine, on the hosts of --ssh, or as a job with --slurm.",
        "%cluster start --nodes 2 --cpus 4",
        "%cluster start --ssh gpu-box",
        "%cluster start --slurm --ssh login --gpus 1 --time 4h",
    ),
    "attach": _about(
        "%cluster attach ADDRESS [flags]",
        "Use a Ray cluster that is running already.\n"
        "ADDRESS is HOST:PORT or auto if this machine is one of its nodes, and otherwise the\n"
        "ipyray://HOST:PORT that `ipyray serve` printed.",
        "%cluster attach auto",
        "%cluster attach ipyray://gpu-box:8790 --fingerprint $fingerprint --token-file ~/token",
    ),
    "status": _about(
        "%cluster [status]",
        "Show the cluster's nodes, actors and memory, live. It starts no cluster.",
        "%cluster status",
    ),
    "list": _about(
        "%cluster list",
        "List the clusters that this machine knows. `*` marks this notebook's.",
        "%cluster list",
    ),
    "logs": _about(
        "%cluster logs [NAME] [-n N]",
        "Print the last 40 lines of the gateway's logs, or of the node or actor called NAME.",
        "%cluster logs worker-1 -n 100",
    ),
    "stop": _about(
        "%cluster stop [NAME] [-f]",
        "End a cluster with its actors, jobs and kept values. Sweeps stay on disk.\n"
        "It is refused while another notebook has work there. A Ray cluster that you attached\n"
        "to goes on, without ipyray's gateway and actors.",
        "%cluster stop",
    ),
    "restart": _about(
        "%cluster restart [NAME] [flags]",
        "Stop a cluster, and start it with its old options as these flags change them.",
        "%cluster restart --cpus 8",
    ),
    "detach": _about(
        "%cluster detach",
        "Leave the cluster, which goes on with its actors, jobs and sweeps.",
        "%cluster detach",
    ),
    "add-node": _about(
        "%cluster add-node [HOST] [flags]",
        "Add a node on the head's machine, or on HOST for a cluster that --ssh started.\n"
        "It is like the others, but for the flags that you give.",
        "%cluster add-node --cpus 2",
        "%cluster add-node second-box",
    ),
    "kill-node": _about(
        "%cluster kill-node ID",
        "Kill a local cluster's node, by name or id, to rehearse a failure. It refuses the head.",
        "%cluster kill-node worker-1",
    ),
    "put": _about(
        "%cluster put PATH... [-f]",
        "Copy files, folders or patterns to the hosts of --ssh, into the folder that cells run in.",
        "%cluster put data config.yaml",
    ),
    "get": _about(
        "%cluster get PATH... [-f]",
        "Copy files, folders or patterns from the hosts of --ssh to the notebook's folder.",
        "%cluster get model.pt",
    ),
    "nodes": _about(
        "%cluster nodes",
        "Show each node's CPUs, GPUs, memory and open files, live.",
        "%cluster nodes",
    ),
    "actors": _about(
        "%cluster actors",
        "Show every actor on the cluster, and why those that have died did, live.",
        "%cluster actors",
    ),
    "memory": _about(
        "%cluster memory",
        "Show what the object store holds, and for which notebook, live.",
        "%cluster memory",
    ),
}

ACTOR = {
    "list": _about("%actor [list]", "List this notebook's actors.", "%actor list"),
    "kill": _about(
        "%actor kill NAME", "End an actor, and free what it has reserved.", "%actor kill counter"
    ),
    "restart": _about(
        "%actor restart NAME",
        "Run an actor's cell again in a new process, with the inputs that it had.\n"
        "Its state is reset, and its handles go on working.",
        "%actor restart counter",
    ),
    "logs": _about(
        "%actor logs NAME",
        "Print the last 2,000 lines that an actor has printed.",
        "%actor logs counter",
    ),
}

TUNE_DELETE = _about(
    "%tune delete NAME [--run N]",
    "Remove a sweep's runs from disk, with their trials and kept values.\n"
    "`%tune NAME` lists the runs with their numbers.",
    "%tune delete sweep --run 1",
)
