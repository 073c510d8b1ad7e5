"""The `ipyray` command."""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import ipyray
from ipyray import session
from ipyray.flags import Flag, ValueType
from ipyray.flags import cluster as cluster_flags
from ipyray.flags.slurm import slurm_options
from ipyray.session import attaching, log_file, on_hosts, on_slurm
from ipyray.session.asking import PresentUser
from ipyray.text import cluster_status
from ipyray.text.forcing import forced_by
from ipyray_runtime import registry
from ipyray_runtime.client.history import gather_folder, last_record
from ipyray_runtime.cluster import control, logs
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.explain.explainer import explain
from ipyray_runtime.explain.report import write_report
from ipyray_runtime.hosts import launcher
from ipyray_runtime.protocol import actions
from ipyray_runtime.registry import ClusterOptions, ClusterRecord
from ipyray_runtime.registry.launch import SshOptions

_NODE_SECONDS = 60
_HOW_MANY = {"ID": None, "ADDRESS": None, "PATH": "+"}
_CLUSTER = Flag(
    "--name --cluster", "By default, the cluster that was active last.", ValueType(str, "CLUSTER")
)
_FLAGS = {
    **{verb: [cluster_flags.NAME, *flags] for verb, (flags, _) in cluster_flags.VERBS.items()},
    "serve": [cluster_flags.NAME, *cluster_flags.SERVE],
    "why": [_CLUSTER, cluster_flags.REPORT],
    "doctor": [],
}


class _TerminalUser(PresentUser):
    """Each step gets a line, but not each count within it."""

    _step = ""

    def status(self, text: str) -> None:
        if self._step != (step := re.sub(r"[\d.]+", "", text)):
            self._step = step
            self.note(text)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="ipyray", description="Manage ipyray's clusters.")
    parser.add_argument("--version", action="version", version=ipyray.__version__)
    parser.set_defaults(run=_status, name="default", verb="status")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for verb, (run, summary, word) in _COMMANDS.items():
        command = commands.add_parser(
            verb, help=summary, description=summary, allow_abbrev=verb == "why"
        )
        command.set_defaults(run=run, verb=verb)
        if word:
            command.add_argument("word", metavar=word, nargs=_HOW_MANY.get(word, "?"))
        for flag in dict.fromkeys(_FLAGS[verb]):
            _add_flag(command, flag)
    words = list(sys.argv[1:] if argv is None else argv)
    if "--sbatch" in words[:-1]:  # argparse would take its value for a flag
        at = words.index("--sbatch")
        words[at : at + 2] = ["=".join(words[at : at + 2])]
    arguments = parser.parse_args(words)
    log_file.start()
    try:
        with forced_by("-f"):
            return int(arguments.run(arguments) or 0)
    except IpyrayError as error:
        print(f"ipyray: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _add_flag(parser: argparse.ArgumentParser, flag: Flag) -> None:
    def read(text: str) -> Any:
        try:
            return flag.read and flag.read.check(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    how: dict[str, Any] = (
        {"type": read, "metavar": flag.read.metavar} if flag.read else {"action": "store_true"}
    )
    parser.add_argument(*flag.names.split(), dest=flag.key, help=flag.help, **how)


def _name(arguments: argparse.Namespace) -> str:
    worded = arguments.verb in ("start", "stop", "restart", "detach") and arguments.word
    if named := arguments.name or worded:
        return str(named)
    names = [record.name for record in registry.all_clusters()]
    # An attached cluster's name is long, and needless while it is the only one.
    only = len(names) == 1 and arguments.verb not in ("start", "restart", "stop")
    return names[0] if only else "default"


def _options(arguments: argparse.Namespace) -> ClusterOptions:
    return ClusterOptions(
        **{it.key: getattr(arguments, it.key, None) for it in cluster_flags.OPTIONS}
    )


def _ssh_options(arguments: argparse.Namespace) -> SshOptions:
    given = {it.key: getattr(arguments, it.key) for it in cluster_flags.SSH}
    return SshOptions(**{key: value for key, value in given.items() if value})


def _start_on_slurm(arguments: argparse.Namespace) -> bool:
    """Or again. False if the cluster is not Slurm's."""
    given, ssh = vars(arguments), _ssh_options(arguments)
    name = on_slurm.name_of(arguments.name or arguments.word, ssh, arguments.slurm, "default")
    job = slurm_options(_start_on_slurm, {k: it for k, it in given.items() if it is not None})
    switches = {key: given[key] for key in ("slurm", "bg", "dry_run")}
    plan = on_slurm.plan(name, _options(arguments), ssh, job, **switches, restart="force" in given)
    if plan:
        caller, force = on_slurm.SlurmCaller(), given.get("force", False)
        record, is_new = plan.run(_TerminalUser(), caller, force=force)
        if record:
            _announce("Started" if is_new else "Found", record)
    return plan is not None


def _start(arguments: argparse.Namespace, options: ClusterOptions | None = None) -> None:
    if arguments.verb == "start" and _start_on_slurm(arguments):
        return
    options, named = options or _options(arguments), arguments.name or arguments.word
    name, ssh = on_hosts.complete(named, "default", _ssh_options(arguments))
    if ssh.ssh:
        record, started = launcher.start(name, options, ssh, _TerminalUser())
    else:
        record, started = control.start(name, options)
    _announce("Started" if started else "Found", record)
    if not started and (differences := cluster_status.differences(record, options, ssh)):
        print(f"{differences} `ipyray restart` with these options applies them.")


def _announce(verb: str, record: ClusterRecord) -> None:
    with control.connect(record.name) as client:
        print(cluster_status.headline(verb, client))


def _attach(arguments: argparse.Namespace) -> None:
    record = attaching.attach(
        arguments.word,
        arguments.name,
        _options(arguments),
        arguments.fingerprint,
        arguments.token_file,
        tls=not arguments.no_tls,
    )
    _announce("Attached to", record)
    print(f"In a notebook, `%cluster start {record.name}` joins it.")


def _serve(arguments: argparse.Namespace) -> None:
    from ipyray.cli import serve

    serve.serve(arguments, _options(arguments))


def _stop(arguments: argparse.Namespace) -> None:
    """Or `detach`: the command has no connection to give up, only a gateway's address and token."""
    name, detach = _name(arguments), arguments.verb == "detach"
    record = registry.find(name)
    if not detach and (cancelled := on_slurm.stop(name, _TerminalUser(), force=arguments.force)):
        print(cancelled)
    elif record is None:
        print(f"No cluster named `{name}` is running.")
    elif detach and (record.launch or record.kind != "remote"):
        print(f"Cluster `{name}` goes on, and so does its gateway: see `ipyray stop {name}`.")
    else:
        force = not detach and arguments.force
        control.stop(record, force=force, even_if_served=not detach, user=_TerminalUser())
        print(cluster_status.stopped(record))


def _restart(arguments: argparse.Namespace) -> None:
    if _start_on_slurm(arguments):
        return
    record, options = registry.find(_name(arguments)), _options(arguments)
    if record and record.launch:
        _restart_on_hosts(record, options, _ssh_options(arguments), arguments.force)
        return
    if record and record.kind != "local":
        raise IpyrayError(f"ipyray did not start `{record.name}`, so it cannot restart it")
    if record:
        control.stop(record, force=arguments.force)
    _start(arguments, record.options.but(options) if record else options)


def _restart_on_hosts(
    old: ClusterRecord, options: ClusterOptions, ssh: SshOptions, force: bool = False
) -> None:
    record = launcher.restart(old, options, ssh, _TerminalUser(), force=force, notebook="")
    _announce("Started", record)


def _status(arguments: argparse.Namespace) -> None:
    from ipyray.widgets import cluster_view

    verb = arguments.verb
    sections: Any = ("nodes", "actors", "memory") if verb == "status" else (verb,)
    with control.connect(_name(arguments)) as client:
        if verb == "status":
            print(cluster_status.headline("Running", client))
        print(cluster_view(client, sections).text())


def _list(_: argparse.Namespace) -> None:
    print(cluster_status.listing())


def _logs(arguments: argparse.Namespace) -> None:
    of, lines = arguments.word or "", arguments.lines or 40
    text = logs.tail_by_name(registry.find(_name(arguments)), of, lines)
    if text is None:
        with control.connect(_name(arguments)) as client:
            text = client.act(actions.cluster_logs(name=of, lines=lines))
    print(text.rstrip("\n"))


def _add_node(arguments: argparse.Namespace) -> None:
    with control.connect(_name(arguments)) as client:
        record, options = client.cluster, _options(arguments)

        def restart(hosts: list[str]) -> None:
            _restart_on_hosts(record, options, SshOptions(hosts))

        if added := on_slurm.add_node(record, arguments.word, options, _TerminalUser()):
            pass
        elif arguments.word:
            added = on_hosts.add_host(record, arguments.word, options, _TerminalUser(), restart)
        else:
            added = client.act(actions.add_node(options=options.given()), _NODE_SECONDS)
    print(f"Added node {added}.")


def _kill_node(arguments: argparse.Namespace) -> None:
    with control.connect(_name(arguments)) as client:
        print(f"Killed node {client.act(actions.kill_node(node=arguments.word), _NODE_SECONDS)}.")


def _copy(arguments: argparse.Namespace) -> int:
    from ipyray.handles.copies import copy

    with control.connect(_name(arguments)) as client:
        joined = session.current().connection_to(client.cluster.id, "it")
    return int(not copy(joined, arguments.verb, arguments.word, force=arguments.force).complete)


def _why(arguments: argparse.Namespace) -> None:
    folder, subject = last_record(arguments.name or ""), arguments.word or ""
    if folder is None:
        named = f" named `{arguments.name}`" if arguments.name else ""
        raise IpyrayError(f"there is no record of a cluster{named} under IPYRAY_HOME")
    history = gather_folder(folder, subject)
    explanation = explain(history, subject)
    print(explanation)
    if arguments.report:
        print(f"Wrote {write_report(arguments.report, folder.parent.name, explanation, history)}")


def _doctor(_: argparse.Namespace) -> int:
    from ipyray.cli.doctor import examine

    findings = examine()
    for level, topic, text, fix in findings:
        print(f"{level:<8} {topic:<14} {text}" + (fix and f"\n{'':<23} fix: {fix}"))
    return int(any(finding.level == "problem" for finding in findings))


_COMMANDS: dict[str, tuple[Callable[[argparse.Namespace], int | None], str, str]] = {
    "start": (
        _start,
        "start a cluster, here, on other machines (--ssh) or as a job (--slurm)",
        "NAME",
    ),
    "attach": (_attach, "use a Ray cluster that is running, or a served gateway", "ADDRESS"),
    "serve": (_serve, "let other machines use Ray's cluster: auto, HOST:PORT or local", "RAY"),
    "status": (_status, "show a cluster's nodes, actors and memory", ""),
    "nodes": (_status, "show its nodes", ""),
    "actors": (_status, "show its actors and their deaths", ""),
    "memory": (_status, "show its object store", ""),
    "list": (_list, "list the clusters", ""),
    "logs": (_logs, "show the logs of the gateway, a node or an actor", "OF"),
    "stop": (_stop, "stop a cluster", "NAME"),
    "restart": (_restart, "stop a cluster and start it again", "NAME"),
    "detach": (_stop, "forget a served gateway and its token; nothing is stopped", "NAME"),
    "add-node": (_add_node, "add a node, on the head's machine or on a host", "HOST"),
    "kill-node": (_kill_node, "kill a node of a local cluster", "ID"),
    "put": (_copy, "copy files and folders to a cluster's hosts", "PATH"),
    "get": (_copy, "copy files and folders from them", "PATH"),
    "why": (_why, "explain the last failure, also after its cluster has gone", "NAME"),
    "doctor": (_doctor, "check versions, limits, shared memory, stale clusters and the panel", ""),
}
