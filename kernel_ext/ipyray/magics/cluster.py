"""`%cluster`."""

from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_magic, magics_class, no_var_expand

from ipyray import session
from ipyray.flags import cluster as cluster_flags
from ipyray.flags.values import nearest
from ipyray.magics.grammar import Grammar, HelpWanted, described, has_help
from ipyray.magics.verbs import CLUSTER
from ipyray.text import cluster_status
from ipyray.text.forcing import forced_by
from ipyray_runtime import registry

VERBS = {
    verb: Grammar(f"%cluster {verb}", flags, words=words, about=CLUSTER[verb])
    for verb, (flags, words) in cluster_flags.VERBS.items()
}
_WHOLE = Grammar("%cluster", [])
_NEEDS = {
    "attach": "an address: HOST:PORT, auto, or ipyray://HOST:PORT",
    "kill-node": "a node's name or id, as `%cluster nodes` shows them",
    **dict.fromkeys(("put", "get"), "a file, a folder or a pattern"),
}


@magics_class
class ClusterMagics(Magics):
    @no_var_expand
    @line_magic
    @described(VERBS["restart"])
    def cluster(self, line: str) -> None:
        """Start, join, inspect or stop a Ray cluster.

            %cluster start [flags]       start a local cluster, or rejoin the running one
            %cluster start --ssh HOST    start one on a machine that ssh reaches, or on several
            %cluster start --slurm --time T [--ssh LOGIN]    start one as a Slurm job
            %cluster attach ADDRESS      HOST:PORT, auto, or ipyray://HOST:PORT
                [--fingerprint HASH] [--token-file FILE] [--no-tls] [--name NAME]
            %cluster [status]            nodes, actors and memory, live
            %cluster nodes|actors|memory one of those
            %cluster list                the clusters on this machine
            %cluster logs [NAME]         of the gateway, a node or an actor
            %cluster stop [-f]           stop what ipyray started
            %cluster restart [flags]     stop it, and start it with these options
            %cluster detach              leave it running
            %cluster put|get PATH [-f]   copy files and folders to the hosts, or from them
            %cluster add-node [HOST]     add a host, or rehearse growth
            %cluster kill-node ID        rehearse a failure

        `%cluster VERB -h` says more of one. For example: %cluster start --nodes 2 --cpus 4
        """
        verb, *rest = ("" if line.lstrip().startswith("#") else line).split(maxsplit=1) or [
            "status"
        ]
        verb = verb.lower().replace("_", "-")
        if verb == "help" or (verb not in VERBS and has_help(line)):
            raise HelpWanted(VERBS.get("".join(rest).strip(), _WHOLE))
        if verb not in VERBS:
            hint = nearest(verb, VERBS) or f"; use one of {', '.join(VERBS)}"
            if verb.startswith("-"):
                hint = f"; did you mean `%cluster start {line.strip()}`?"
            raise UsageError(f"%cluster: unknown verb `{verb}`{hint}")
        words, given, _ = VERBS[verb].parse("".join(rest), session.current().namespace)
        if verb in _NEEDS and not words:
            VERBS[verb].refuse(f"it needs {_NEEDS[verb]}")
        with forced_by("-f"):
            _perform(verb, words, given)


def _perform(verb: str, words: list[str], given: dict[str, Any]) -> None:
    from ipyray.api import clusters

    if verb in ("start", "restart", "stop"):
        if words and given.setdefault("name", words[0]) != words[0]:
            VERBS[verb].refuse("it is given two names")
        getattr(clusters, verb)(**given)
    elif verb == "attach":
        clusters.attach(words[0], tls=not given.pop("no_tls", False), **given)
    elif verb == "detach":
        clusters.detach()
    elif verb == "list":
        current = session.current()
        print(cluster_status.listing(current.cluster if current.joined() else None))
    elif verb == "logs":
        print(_logs(words, given).rstrip("\n"))
    elif verb == "add-node":
        print(f"Added node {clusters.cluster().add_node(*words, **given)}.")
    elif verb in ("put", "get"):
        getattr(clusters.cluster(), verb)(*words, **given)
    elif verb == "kill-node":
        print(f"Killed node {clusters.cluster().kill_node(words[0])}.")
    else:
        _show(verb)


def _logs(words: list[str], given: dict[str, Any]) -> str:
    from ipyray.api import clusters
    from ipyray_runtime.cluster import logs

    # From disk where that will do, since logs are most wanted when the gateway does not answer.
    name, current = "".join(words), session.current()
    record = current.cluster or registry.find(current.cluster_name)
    from_disk = logs.tail_by_name(record, name, given.get("lines", 40))
    return from_disk if from_disk is not None else clusters.cluster().logs(name, **given)


def _show(verb: str) -> None:
    from ipyray.cells.cell_user import cell_user
    from ipyray.widgets import cluster_view
    from ipyray_runtime.slurm import launcher

    current = session.current()
    if (job := current.awaited_job()) and job.is_queued():
        with cell_user() as user:
            line = launcher.queue_line(job, user)
        if line:
            print(line)
            return
    elif current.cluster is None and not job:
        default = registry.find(current.cluster_name)
        if default is None or not default.is_running():
            print("This notebook is on no cluster. `%cluster start` starts one.")
            return
    client = current.connection().client
    if verb == "status":
        print(cluster_status.headline("On", client))
    sections: Any = ("nodes", "actors", "memory") if verb == "status" else (verb,)
    cluster_view(client, sections).show()
