"""The interface by which one library is supported. docs/libraries.md explains it to users."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class LibrarySetting:
    """A table of a library's options, which travels with each cell."""

    # Unique among all libraries. Stored sweeps hold it, so it must never change.
    name: str
    # Called several times for each cell. The table that it returns must not change afterwards.
    read: Callable[[], dict[Any, Any]]
    # Called with each key whose value differs, and that value.
    write: Callable[[Any, Any], object]
    # Called with each key that the other side does not have.
    remove: Callable[[Any], object] | None = None
    # Whether a cell's changes come back to the notebook.
    returns: bool = True
    # For the state of a random generator: seeds it, for a run that has a seed of its own.
    seed: Callable[[int], object] | None = None


@dataclass(frozen=True)
class Library:
    """What ipyray must know of a library. It is loaded when the library has been imported."""

    settings: Sequence[LibrarySetting] = ()
    # For instances of each class and its subclasses: what `__reduce__` should return, or None.
    reducers: Mapping[type, Callable[[Any], tuple[Any, ...] | None]] = field(default_factory=dict)
    # Called on a worker after each run, to undo what the next must not meet. It is told whether the
    # run's settings go back to the notebook, and may return a note. Raising retires the worker.
    after_run: Callable[[bool], str | None] | None = None
    # The library's objects whose contents `settings` carry, and ipyray should not watch. A package
    # stands for all that its functions change, in itself and in other libraries. A dotted name
    # stands for that attribute of a module.
    covers: Sequence[object] = ()
