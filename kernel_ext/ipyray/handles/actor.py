"""Handles to actors. They work alike in the notebook and on workers."""

import functools
import json
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from ipyray import session
from ipyray.handles.job import Job
from ipyray_runtime.protocol import gateway_pb2 as pb

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Address(NamedTuple):
    """All that a handle is: never a socket or a token, so it can be stored and shared."""

    cluster: str
    notebook: str
    name: str
    ranks: tuple[int, ...]
    group: bool  # answers come as lists

    @property
    def target(self) -> pb.ActorTarget:
        return pb.ActorTarget(notebook=self.notebook, name=self.name, ranks=self.ranks)


# What reading an attribute gives when that is to be called in the actor.
METHOD = object()
# Packages that look an object over for help, completion or a variable list.
_INSPECTORS = ("jedi", "IPython", "inspect", "pydoc", "debugpy", "_pydev")

# What each actor last said of itself. All its handles share it, so none goes stale by itself.
_interfaces: dict[tuple[str, str, str], str] = {}
_NO_INTERFACE = json.dumps({"type": "", "doc": "", "methods": {}, "attributes": [], "owned": []})
_parsed = functools.lru_cache(maxsize=256)(json.loads)


def remember_interface(address: Address, interface: str) -> None:
    if interface:
        _interfaces[address[:3]] = interface


def interface_of(address: Address) -> dict[str, Any]:
    return dict(_parsed(_interfaces.get(address[:3], _NO_INTERFACE)))


def _send(address: Address, call: pb.Call, arguments: Arguments, *, wait: bool = True) -> Any:
    """The call's value, or without `wait` its Job. Only the notebook goes through the gateway."""
    if session.is_worker():
        from ipyray.handles import worker_calls

        return worker_calls.send(address, call, arguments, wait=wait)
    from ipyray.cells.request import Code
    from ipyray.flags.run import RunOptions
    from ipyray.handles.submission import RunTarget, Submission

    connection = session.current().connection_to(address.cluster, f"`{address.name}`")
    code = Code.of_method(call, arguments)
    target = RunTarget(on=address.target, group=address.group)
    submission = Submission(connection, code, RunOptions(cpus=0), target, background=not wait)
    if not wait:
        return submission.start()
    result = submission.wait()
    value = result.unwrap()
    return METHOD if result.endings[0].is_method else value


class ActorMethod:
    """A method of an actor. Calling it waits for the result."""

    def __init__(self, address: Address, name: str) -> None:
        self._address = address
        self.__name__ = name
        if known := interface_of(address)["methods"].get(name):
            self.__doc__ = f"{name}{known['signature']}\n\n{known['doc']}".strip()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _send(self._address, pb.Call(attribute=self.__name__), (args, kwargs))

    def remote(self, /, *args: Any, **kwargs: Any) -> Job[Any]:
        """Start the call, and return at once."""
        call = pb.Call(attribute=self.__name__)
        return cast(Job[Any], _send(self._address, call, (args, kwargs), wait=False))

    def __repr__(self) -> str:
        return f"<method `{self._address.name}.{self.__name__}` of an actor>"

    def __reduce__(self) -> tuple[Any, ...]:
        return ActorMethod, (self._address, self.__name__)


class Actor:
    """A handle to an actor: its methods are called there, and its attributes read and set there.

    It has no public names of its own, so that none can hide one of the actor's.
    """

    __slots__ = ("__weakref__", "_ipyray_address")
    _ipyray_address: Address

    def __init__(self) -> None:
        raise TypeError("an Actor is made by `%%actor NAME` or `ipyray.actor`")

    def __getattr__(self, name: str) -> Any:
        # Pickle, IPython and NumPy all probe for such names, and must not wait for a busy actor.
        if name.startswith(("__", "_ipyray_")):
            raise AttributeError(name)
        address = self._ipyray_address
        interface = interface_of(address)
        if name in interface["methods"]:
            return ActorMethod(address, name)
        if name not in interface["attributes"] and name.startswith(("_repr_", "_ipython_")):
            raise AttributeError(name)
        if sys._getframe(1).f_globals.get("__name__", "").startswith(_INSPECTORS):
            if name in interface["attributes"]:
                return _Unread(name)
            raise AttributeError(name)
        value = _send(address, pb.Call(operation=pb.Call.GET, attribute=name), ((), {}))
        return ActorMethod(address, name) if value is METHOD else value

    def __setattr__(self, name: str, value: object) -> None:
        call = pb.Call(operation=pb.Call.SET, attribute=name)
        _send(self._ipyray_address, call, ((value,), {}))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return ActorMethod(self._ipyray_address, "__call__")(*args, **kwargs)

    def __len__(self) -> int:
        return int(_pass_on(self._ipyray_address, "__len__"))

    def __getitem__(self, key: Any) -> Any:
        return _pass_on(self._ipyray_address, "__getitem__", key)

    def __setitem__(self, key: Any, value: Any) -> None:
        _pass_on(self._ipyray_address, "__setitem__", key, value)

    def __bool__(self) -> bool:
        return True

    # Python would loop through `__getitem__`, with a call for each item and perhaps no end.
    __iter__: Any = None

    def __dir__(self) -> list[str]:
        interface = interface_of(self._ipyray_address)
        names = [*interface["methods"], *interface["attributes"]]
        return [name for name in names if not name.startswith("__")]

    def getdoc(self) -> str:
        """What IPython's `?` shows."""
        interface = interface_of(self._ipyray_address)
        methods = [
            f"  {name}{method['signature']}"
            for name, method in interface["methods"].items()
            if not name.startswith("_")
        ]
        return "\n".join([interface["doc"], "", "Methods of the actor:", *methods]).strip()

    def __repr__(self) -> str:
        address = self._ipyray_address
        kind = interface_of(address)["type"]
        ranks = f", {len(address.ranks)} replicas" if address.group else ""
        return f"<Actor `{address.name}`{f': {kind}' if kind else ''}{ranks}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Actor) and self._ipyray_address == other._ipyray_address

    def __hash__(self) -> int:
        return hash(self._ipyray_address)

    def __reduce__(self) -> tuple[Any, ...]:
        address = self._ipyray_address
        methods = tuple(interface_of(address)["methods"])
        return _restore, (tuple(address), methods)


class ActorGroup(Actor):
    """A handle to replicas. A call goes to all and gives a list; `group[0]` is rank 0 alone."""

    __slots__ = ()

    def __len__(self) -> int:
        return len(self._ipyray_address.ranks)

    def __iter__(self) -> Iterator[Actor]:
        return (self[rank] for rank in range(len(self)))

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("a group's items are its replicas: choose one, as in group[0][key] = value")

    def __getitem__(self, rank: int | slice) -> Actor:
        address = self._ipyray_address
        if isinstance(rank, slice):
            if not address.ranks[rank]:
                raise IndexError(f"{rank} holds no rank of `{address.name}`")
            return handle_to(address._replace(ranks=address.ranks[rank]))
        return handle_to(address._replace(ranks=(address.ranks[rank],), group=False))


def _pass_on(address: Address, method: str, *args: Any) -> Any:
    inspected = sys._getframe(2).f_globals.get("__name__", "").startswith(_INSPECTORS)
    if inspected or method not in interface_of(address)["methods"]:
        raise TypeError(f"the object in the actor `{address.name}` has no {method}")
    return ActorMethod(address, method)(*args)


class _Unread:
    """An attribute of an actor. Evaluate it to fetch a copy."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"<attribute `{self._name}` of an actor>"


def handle_to(address: Address) -> Actor:
    handle = object.__new__(ActorGroup if address.group else Actor)
    object.__setattr__(handle, "_ipyray_address", address)
    return handle


def address_of(cluster: str, notebook: str, name: str, replicas: int) -> Address:
    return Address(cluster, notebook, name, tuple(range(replicas or 1)), replicas > 0)


def _restore(fields: tuple[Any, ...], methods: tuple[str, ...]) -> Actor:
    address = Address(*fields)
    # A warm worker may know an earlier actor of this name; the notebook knows better than a file.
    if session.is_worker() or address[:3] not in _interfaces:
        described = {name: {"signature": "(...)", "doc": ""} for name in methods}
        remember_interface(address, json.dumps({**_parsed(_NO_INTERFACE), "methods": described}))
    return handle_to(address)
