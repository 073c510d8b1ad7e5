"""Making, listing, killing and restarting actors."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec

from ipyray import session
from ipyray.api.options import run_options_of
from ipyray.cells.output import CellOutput
from ipyray.cells.request import Code, RunOptions
from ipyray.cells.results import Results
from ipyray.cells.running import Dispatch, Spread
from ipyray.cells.waiting import wait_for
from ipyray.handles import actor as handles
from ipyray.handles.actor import Actor, Address
from ipyray.session.connection import Connection
from ipyray.text import quantities
from ipyray_runtime.errors import ActorDied
from ipyray_runtime.protocol import CALL_ARGUMENTS, CALL_FUNCTION, actions
from ipyray_runtime.protocol import gateway_pb2 as pb

Parameters = ParamSpec("Parameters")


def actor(
    factory: Callable[Parameters, object],
    *,
    name: str | None = None,
    cpus: float = 0,
    gpus: float = 0,
    memory: quantities.Size = 0,
    resources: Mapping[str, float] | None = None,
    replicas: int | None = None,
    restarts: int = 0,
    concurrency: int = 1,
    keep_state: bool = False,
    timeout: quantities.Duration | None = None,
    node: str = "",
    pip: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    files: Sequence[str] = (),
) -> Callable[Parameters, Actor]:
    """The counterpart of `%%actor`: a class or function, made to build its object in an actor.

    The actor's name is the factory's unless given, and a second actor of one name replaces
    the first.

    >>> counter = ipyray.actor(Counter, name="counter")(start=10)
    >>> counter.add(2)
    12
    """
    run_options = run_options_of(
        cpus, gpus, memory, resources, timeout, 0, node, False, pip, env, files
    )
    shape = pb.ActorSpec(
        replicas=0 if replicas is None else quantities.positive_count(replicas),
        restarts=quantities.count(restarts),
        concurrency=quantities.positive_count(concurrency),
        keep_state=keep_state,
    )

    def create(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Actor:
        code = Code(call=pb.Call(), hidden={CALL_FUNCTION: factory, CALL_ARGUMENTS: (args, kwargs)})
        return define(name or getattr(factory, "__name__", "actor"), code, run_options, shape)

    return create


def kill_actor(actor: Actor | str) -> None:
    """End an actor, given its handle or its name."""
    connection, target = _locate(actor)
    connection.client.act(actions.kill_actor(**target))


def restart_actor(actor: Actor | str) -> None:
    """Run an actor's cell again in a new process, with the inputs that it first had."""
    connection, target = _locate(actor)
    job = connection.client.act(actions.restart_actor(**target))
    with contextlib.closing(CellOutput()) as output:
        progress = wait_for(connection.client, job, connection.client.watch(job), output)
        if error := Results(connection, progress, output).failure():
            raise error


def actor_logs(actor: Actor | str) -> str:
    """The last 2,000 lines that an actor has printed."""
    connection, target = _locate(actor)
    return str(connection.client.act(actions.actor_logs(**target)))


def define(name: str, code: Code, run_options: RunOptions, shape: pb.ActorSpec) -> Actor:
    connection = session.current().connection()
    address = handles.address_of(connection.cluster.id, connection.notebook, name, shape.replicas)
    run_options = dataclasses.replace(run_options, cpus=run_options.cpus or 0)
    spread = Spread(defines=shape, group=address.group)
    outcome = Dispatch(connection, code, run_options, spread, name=name).wait()
    outcome.unwrap()
    handles.learn(address, outcome.endings[0].interface)
    return handles.handle_to(address)


def spread_on(target: Actor | str, ranks: Sequence[int] = ()) -> tuple[Connection, Address, Spread]:
    """How to run code in an actor, as it is now."""
    connection, located = _locate(target)
    lookup = pb.Lookup(notebook=located["notebook"], name=located["actor"])
    found = connection.client.call("Gateway/Find", lookup, pb.Holdings).holdings
    holding = next((holding for holding in found if holding.kind == pb.Holding.ACTOR), None)
    if holding is None:
        connection.client.act(actions.actor_logs(**located))  # raises, with the nearest name
        raise ActorDied(f"`{lookup.name}` has gone")
    address = handles.address_of(
        connection.cluster.id, lookup.notebook, lookup.name, holding.replicas
    )
    if isinstance(target, Actor):
        address = target._ipyray_address  # which may be some ranks of a group
    address = address._replace(ranks=tuple(ranks) or address.ranks)
    handles.learn(address, holding.interface)
    owned = handles.interface_of(address)["owned"]
    return connection, address, Spread(on=address.target, group=address.group, owned=owned)


def _locate(actor: Actor | str) -> tuple[Connection, dict[str, Any]]:
    if isinstance(actor, str):
        connection = session.current().connection()
        return connection, {"actor": actor, "notebook": connection.notebook}
    address = actor._ipyray_address
    connection = session.current().connection_to(address.cluster, f"`{address.name}`")
    return connection, {"actor": address.name, "notebook": address.notebook}
