"""What the reducers of one value share, and the markers that they put into a pickle."""

import operator
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ipyray_runtime.shipping.lookup import forget_answers

Namespace: TypeAlias = dict[str, Any]
Reduction: TypeAlias = tuple[Any, ...]
Reducers: TypeAlias = Mapping[type, Callable[[Any], Reduction]]


class KeptHandle:
    """The base of handles to values that stay on the cluster. Only the key travels."""

    _key: str


class Refusal(Exception):
    """Raised by a reducer. The message completes "X cannot travel: ..." and gives the fix."""


class Marker:
    """An object that pickles as a persistent id."""

    def __init__(self, name: str) -> None:
        self.name = name


READER = Marker("reader")  # loads as the Receiver
SEAL = Marker("seal")
UNSEAL = Marker("unseal")


class Call:
    """Pickles as the given reduction, so it loads as a new object."""

    def __init__(self, make: Any, arguments: tuple[Any, ...], *rest: Any) -> None:
        # Pickle checks the arguments of `__newobj__` against the object that it is saving.
        if getattr(make, "__name__", "").startswith("__newobj"):
            make, arguments = operator.call, (make, *arguments)
        self._parts = (make, arguments, *rest)

    def __reduce__(self) -> Reduction:
        """Items and pairs may be given as lists, for a call that is pickled more than once."""
        parts = self._parts
        return (*parts[:3], *(it if it is None else iter(it) for it in parts[3:5]), *parts[5:])


class NotKept:
    """Loads as `value` in a cell's inputs and outputs, and as None in a value that is stored."""

    def __init__(self, value: Any) -> None:
        self.value = value


def sealed(value: Any) -> Call:
    """Loads as `value`, whose arrays share memory with nothing and get no patches of their own."""
    return Call(operator.getitem, ((SEAL, value, UNSEAL), 1))


@dataclass
class Sender:
    """The settings for pickling one value, and what was learnt on the way."""

    namespace: Namespace
    reducers: Reducers
    numbered: Container[int] = ()
    handles: Container[int] = ()
    # Whether a view brings the small array that it was cut from.
    with_bases: bool = False
    # For a stored digest, which must not change: objects are taken apart as in the first release.
    as_released: bool = False
    # The ids of the objects that stay behind.
    left: Container[int] = ()
    # Whether it is only hashed, to see what a cell changes.
    watching: bool = False
    seals: int = 0
    globals: dict[str, None] = field(default_factory=dict)
    attributes: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)
    # The modules that were met as values.
    packages: set[str] = field(default_factory=set)
    sources: dict[str, list[str]] = field(default_factory=dict)
    has_generator: bool = False

    def __post_init__(self) -> None:
        forget_answers()


@dataclass
class Receiver:
    """The settings for loading one payload."""

    namespace: Namespace
    # The globals of notebook functions.
    scope: Namespace
    # Whether a class that is already here takes the body that was sent.
    refresh_classes: bool = False
    # Whether a class that was defined again, with the same code, stands for the one that was sent.
    match_classes: bool = False
    # Sets and mappings whose keys hash by their own state: (container, built-in base, items).
    keyed: list[tuple[Any, Any, list[Any]]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
