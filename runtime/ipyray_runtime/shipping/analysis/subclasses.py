"""The notebook's classes that a cell can reach only through `__subclasses__()`."""

from collections.abc import Container, Iterable
from typing import Any

from ipyray_runtime.shipping.context import Namespace
from ipyray_runtime.shipping.lookup import travels_by_value
from ipyray_runtime.shipping.reducing import in_library

METHOD = "__subclasses__"
SEGMENT = "__ipyray_subclass__"  # and a number


def reachable_subclasses(
    sent: Iterable[Any], namespace: Namespace, mentioned: Container[str]
) -> list[type]:
    """In the order in which a worker must make them, for each base to list them as it does here.

    Of a library's classes, only one that the code names counts as a base.
    """
    bases = [base for obj in sent if issubclass(type(obj), type) for base in obj.__mro__]
    bases = [base for base in bases if travels_by_value(base)]
    for value in list(namespace.values()):
        if issubclass(type(value), type) and travels_by_value(value):
            importable = (base for base in value.__mro__[:-1] if not travels_by_value(base))
            bases += (
                base
                for base in importable
                if base.__name__ in mentioned or not in_library(str(base.__module__))
            )
    found: dict[type, None] = {}
    waiting = sorted(dict.fromkeys(bases), key=lambda base: len(base.__mro__))
    for base in waiting:
        for subclass in type.__subclasses__(base):
            if subclass not in found and subclass.__module__ == "__main__":
                found[subclass] = None
                waiting.append(subclass)
    return list(found)
