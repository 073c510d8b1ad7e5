"""Making, listing, killing and restarting actors."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

from ipyray import session
from ipyray.cells.output import CellOutput
from ipyray.cells.progress import Progress
from ipyray.cells.request import Code
from ipyray.cells.results import Results
from ipyray.cells.waiting import wait_for
from ipyray.flags.run import ActorOptions, RunOptions
from ipyray.handles import actor as handles
from ipyray.handles.actor import Actor, Address
from ipyray.handles.submission import RunTarget, Submission
from ipyray.session.connection import Connection
from ipyray_runtime.errors import ActorDied, IpyrayError
from ipyray_runtime.protocol import actions
from ipyray_runtime.protocol import gateway_pb2 as pb


def kill_actor(actor: Actor | str) -> None:
    """End an actor, given its handle or its name."""
    connection, located = _locate(actor)
    connection.client.act(actions.kill_actor(**located))


def restart_actor(actor: Actor | str) -> None:
    """Run an actor's cell again in a new process, with the inputs that it first had."""
    connection, located = _locate(actor)
    job = connection.client.act(actions.restart_actor(**located))
    with contextlib.closing(CellOutput()) as output:
        progress = Progress(pb.JobSpec(id=job), output)
        wait_for(connection.client, connection.client.watch(job), progress)
        if error := Results(connection, progress, output).failure():
            raise error


def actor_logs(actor: Actor | str) -> str:
    """The last 2,000 lines that an actor has printed."""
    connection, located = _locate(actor)
    return str(connection.client.act(actions.actor_logs(**located)))


def define(name: str, code: Code, run_options: RunOptions, options: ActorOptions) -> Actor:
    if options.torchrun and not options.replicas:
        raise IpyrayError("--torchrun is for a group: add --replicas N")
    if options.torchrun and run_options.gpus % 1:
        raise IpyrayError("--torchrun needs whole GPUs: NCCL refuses two ranks on one device")
    connection = session.current().connection()
    address = handles.address_of(connection.cluster.id, connection.notebook, name, options.replicas)
    run_options = dataclasses.replace(run_options, cpus=run_options.cpus or 0)
    target = RunTarget(defines=pb.ActorSpec(**vars(options)), group=address.group)
    result = Submission(connection, code, run_options, target, name=name).wait()
    result.unwrap()
    handles.remember_interface(address, result.endings[0].interface)
    return handles.handle_to(address)


def target_in(
    actor: Actor | str, ranks: Sequence[int] = ()
) -> tuple[Connection, Address, RunTarget]:
    """How to run code in an actor, as it is now."""
    connection, located = _locate(actor)
    name, notebook = located["actor"], located["notebook"]
    found = connection.find(name, notebook)
    holding = next((holding for holding in found if holding.kind == pb.Holding.ACTOR), None)
    if holding is None:
        connection.client.act(actions.actor_logs(**located))  # raises, with the nearest name
        raise ActorDied(f"`{name}` has gone")
    address = handles.address_of(connection.cluster.id, notebook, name, holding.replicas)
    if isinstance(actor, Actor):
        address = actor._ipyray_address  # which may be some ranks of a group
    address = address._replace(ranks=tuple(ranks) or address.ranks)
    handles.remember_interface(address, holding.interface)
    owned = handles.interface_of(address)["owned"]
    return connection, address, RunTarget(on=address.target, group=address.group, owned=owned)


def _locate(actor: Actor | str) -> tuple[Connection, dict[str, Any]]:
    if isinstance(actor, str):
        connection = session.current().connection()
        return connection, {"actor": actor, "notebook": connection.notebook}
    address = actor._ipyray_address
    connection = session.current().connection_to(address.cluster, f"`{address.name}`")
    return connection, {"actor": address.name, "notebook": address.notebook}
