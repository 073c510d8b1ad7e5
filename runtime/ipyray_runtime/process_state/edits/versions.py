"""Finds which of thousands of containers may have changed, in far less time than comparing them."""

import ctypes
import itertools
import operator
import sys
import sysconfig
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# Until Python 3.14 a dict has a number that each change raises (PEP 509). It follows its length.
_OFFSET = object.__basicsize__ + ctypes.sizeof(ctypes.c_ssize_t)
HAS_VERSIONS = (
    sys.implementation.name == "cpython"
    and sys.version_info < (3, 14)
    and not sysconfig.get_config_var("Py_GIL_DISABLED")
)


class Versions(Generic[T]):
    """Dicts by their versions, and other containers by their lengths."""

    def __init__(self) -> None:
        self._dicts: list[T] = []
        self._numbers: list[ctypes.c_uint64] = []
        self._seen = bytearray()
        self._others: list[T] = []
        self._containers: list[Any] = []
        self._lengths: list[int] = []
        self._unversioned: list[T] = []

    def add(self, item: T, container: Any) -> None:
        """`item` must keep the container alive."""
        if not isinstance(container, dict):
            self._others.append(item)
            self._containers.append(container)
            self._lengths.append(len(container))
        elif HAS_VERSIONS:
            self._dicts.append(item)
            self._numbers.append(ctypes.c_uint64.from_address(id(container) + _OFFSET))
            self._seen += self._numbers[-1]
        else:
            self._unversioned.append(item)

    def changed(self) -> list[T]:
        """The items whose containers may have changed since the last call."""
        found = self._unversioned.copy()
        if (now := bytearray().join(self._numbers)) != self._seen:
            pairs = memoryview(now).cast("Q"), memoryview(self._seen).cast("Q")
            found += itertools.compress(self._dicts, map(operator.ne, *pairs))
            self._seen = now
        if (lengths := [*map(len, self._containers)]) != self._lengths:
            found += itertools.compress(self._others, map(operator.ne, lengths, self._lengths))
            self._lengths = lengths
        return found
