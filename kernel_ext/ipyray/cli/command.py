"""The `ipyray` command."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import Any

import ipyray
from ipyray.cli import diagnosis
from ipyray.magics import cluster_flags
from ipyray.magics.flags import Flag
from ipyray.text import cluster_status
from ipyray_runtime import registry
from ipyray_runtime.cluster import control, logs
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import actions
from ipyray_runtime.registry import ClusterOptions

_NODE_SECONDS = 60
_REQUIRED = ("ID", "ADDRESS")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="ipyray", description="Manage ipyray's clusters.")
    parser.add_argument("--version", action="version", version=ipyray.__version__)
    parser.set_defaults(run=_status, name="default", verb="status")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for verb, (run, summary, word) in _COMMANDS.items():
        command = commands.add_parser(verb, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(run=run, verb=verb)
        if word:
            command.add_argument("word", metavar=word, nargs=None if word in _REQUIRED else "?")
        flags = cluster_flags.SERVE if verb == "serve" else cluster_flags.VERBS[verb].flags
        for flag in dict.fromkeys([cluster_flags.NAME, *flags]):
            add_flag(command, flag)
    diagnosis.add_commands(commands)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments) or 0)
    except IpyrayError as error:
        print(f"ipyray: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def add_flag(parser: argparse.ArgumentParser, flag: Flag) -> None:
    def read(text: str) -> Any:
        try:
            return flag.read and flag.read(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    how: dict[str, Any] = (
        {"type": read, "metavar": flag.metavar} if flag.read else {"action": "store_true"}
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
        **{key: getattr(arguments, key, None) for key in ClusterOptions.__annotations__}
    )


def _start(arguments: argparse.Namespace, options: ClusterOptions | None = None) -> None:
    options = options or _options(arguments)
    record, started = control.start(_name(arguments), options)
    with control.connect(record.name) as client:
        print(cluster_status.headline("Started" if started else "Found", client))
    if not started and (differences := cluster_status.differences(record, options)):
        print(f"{differences} `ipyray restart` with these options applies them.")


def _attach(arguments: argparse.Namespace) -> None:
    from ipyray.session import attaching

    record = attaching.reach(
        arguments.word,
        arguments.name,
        _options(arguments),
        arguments.fingerprint,
        arguments.token_file,
        tls=not arguments.no_tls,
    )
    with control.connect(record.name) as client:
        print(cluster_status.headline("Attached to", client))
    print(f"In a notebook, `%cluster start {record.name}` joins it.")


def _serve(arguments: argparse.Namespace) -> None:
    from ipyray.cli import serve

    serve.serve(arguments, _options(arguments))


def _stop(arguments: argparse.Namespace) -> None:
    record = registry.find(_name(arguments))
    if record is None:
        print(f"No cluster named `{_name(arguments)}` is running.")
        return
    control.stop(record, force=arguments.force, even_if_served=True)
    print(cluster_status.stopped(record))


def _detach(arguments: argparse.Namespace) -> None:
    """The command holds no connection; all that it can give up is a gateway's address and token."""
    name = _name(arguments)
    record = registry.find(name)
    if record is None:
        print(f"No cluster named `{name}` is running.")
    elif record.kind == "remote":
        control.stop(record)
        print(cluster_status.stopped(record))
    else:
        print(f"Cluster `{name}` goes on, and so does its gateway here: see `ipyray stop {name}`.")


def _restart(arguments: argparse.Namespace) -> None:
    record, options = registry.find(_name(arguments)), _options(arguments)
    if record and record.kind != "local":
        raise IpyrayError(f"ipyray did not start `{record.name}`, so it cannot restart it")
    if record:
        control.stop(record, force=arguments.force)
    _start(arguments, record.options.but(options) if record else options)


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
        added = client.act(actions.add_node(options=_options(arguments).given()), _NODE_SECONDS)
    print(f"Added node {added}.")


def _kill_node(arguments: argparse.Namespace) -> None:
    with control.connect(_name(arguments)) as client:
        print(f"Killed node {client.act(actions.kill_node(node=arguments.word), _NODE_SECONDS)}.")


_COMMANDS: dict[str, tuple[Callable[[argparse.Namespace], None], str, str]] = {
    "start": (_start, "start a local cluster", "NAME"),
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
    "detach": (_detach, "forget a served gateway and its token; nothing is stopped", "NAME"),
    "add-node": (_add_node, "add a node to a local cluster", ""),
    "kill-node": (_kill_node, "kill a node of a local cluster", "ID"),
}
