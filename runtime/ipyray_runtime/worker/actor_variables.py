"""An actor's one namespace: its own variables, which all runs share, and each run's inputs.

An input is a global while the runs that have it agree on its value. Otherwise it is taken out of
the globals, and Python goes on to the namespace's builtins, which give each run its own. Code of
every kind looks names up that way, and what it assigns is at once a global that all runs see.
"""

import builtins
import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ipyray_runtime import references, shipping
from ipyray_runtime.shipping.analysis.inputs import is_output
from ipyray_runtime.shipping.context import Namespace
from ipyray_runtime.worker.runner import CellRun

_ABSENT = object()


@dataclass(eq=False)
class _RunInputs:
    """The notebook's variables as one run was sent them."""

    is_cell: bool
    values: Namespace = field(default_factory=dict)
    # Names that the cell reads and the notebook lacks, for which no earlier input may stand in.
    missing: frozenset[str] = frozenset()


_current: ContextVar[_RunInputs | None] = ContextVar("ipyray_inputs", default=None)
_OF_THREAD = "_ipyray_inputs"


def _current_inputs() -> _RunInputs | None:
    return _current.get() or getattr(threading.current_thread(), _OF_THREAD, None)


@functools.cache
def _pass_inputs_to_threads() -> None:
    start = threading.Thread.start

    @functools.wraps(start)
    def start_with_inputs(thread: threading.Thread) -> None:
        setattr(thread, _OF_THREAD, _current_inputs())
        start(thread)

    threading.Thread.start = start_with_inputs  # type: ignore[method-assign,assignment]


class _Builtins(dict[str, Any]):
    """Python's builtins, and the inputs that are not among the globals."""

    def __init__(self, latest: Namespace) -> None:
        super().__init__(vars(builtins))
        self._latest = latest

    def __missing__(self, name: str) -> Any:
        inputs = _current_inputs()
        value = inputs.values.get(name, _ABSENT) if inputs else _ABSENT
        if value is _ABSENT and not (inputs and name in inputs.missing):
            value = self._latest.get(name, _ABSENT)
        return vars(builtins)[name] if value is _ABSENT else value


class ActorVariables:
    """Binds each run's inputs, and keeps track of the names that are the actor's own."""

    def __init__(self, namespace: Namespace, *, concurrent: bool) -> None:
        # Names that the actor's cells assigned or changed, which the notebook's never replace.
        self.owned: set[str] = set()
        self._namespace = namespace
        self._concurrent = concurrent
        self._lock = threading.RLock()
        self._running: list[_RunInputs] = []
        self._lasting: set[str] = set()  # the inputs of the actor's own cell, which stay globals
        # The last value sent, for the actor's functions that read a name which their run lacks.
        self._latest: Namespace = {}
        self._accounted: Namespace = {}  # the namespace as it would be had no run assigned since
        self._builtins = _Builtins(self._latest)
        if concurrent:
            namespace["__builtins__"] = self._builtins
            _pass_inputs_to_threads()

    @contextlib.contextmanager
    def bound(self, run: CellRun, *, is_cell: bool) -> Iterator[shipping.LoadedInputs]:
        """Around a run, with its inputs. What a cell assigns or changes becomes the actor's."""
        inputs = _RunInputs(is_cell)
        bind = functools.partial(self._bind, inputs, run)
        try:
            with references.meanwhile(_current, inputs):
                with self._lock:
                    loaded = run.unpack(track=is_cell, protected=self.owned, bind=bind)
                yield loaded
                if is_cell:
                    run.ending.notes.extend(self._adopt(inputs, loaded))
        finally:
            self._unbind(inputs)

    def shared(self) -> Namespace:
        """The actor's variables, with those that are out of the globals for the moment."""
        apart = {name: value for name, value in self._latest.copy().items() if self._stays(name)}
        return apart | self._namespace

    def _bind(self, inputs: _RunInputs, run: CellRun, values: Namespace) -> Callable[[], Namespace]:
        if values or inputs.is_cell:
            self._note_assignments()
            inputs.values = {name: it for name, it in values.items() if name not in self.owned}
            if run.assignment.define_actor:
                self._lasting.update(inputs.values)
            if self._concurrent and run.work.source:
                reads = shipping.analyse(run.work.source).reads
                inputs.missing = frozenset(reads) - values.keys() - self._lasting - self.owned
            self._latest.update(inputs.values)
            self._running.append(inputs)
            self._place(inputs.values)
        return lambda: self.shared() | inputs.values | self._namespace

    def _adopt(self, inputs: _RunInputs, loaded: shipping.LoadedInputs) -> list[str]:
        """Make the inputs that a cell changed in place the actor's own. Returns notes."""
        with self._lock:  # another run's arrival refreshes the classes that are being compared
            changed = loaded.changed_in_place()
            self._note_assignments()
            own_copies = changed & inputs.values.keys()
            late = [n for n in own_copies & self.owned if self._latest[n] is not inputs.values[n]]
            self._latest.update((name, inputs.values[name]) for name in own_copies - self.owned)
            self.owned |= changed
        return [
            f"Another cell changed its copy of `{name}` at the same time, and the actor keeps that "
            f"one. To share it, assign `{name}` in the actor first."
            for name in sorted(late)
        ]

    def _unbind(self, inputs: _RunInputs) -> None:
        with self._lock:
            if inputs in self._running:
                self._note_assignments()
                self._running.remove(inputs)
                self._place(inputs.values)
                if not self._running:
                    self._accounted = {}
            inputs.values, inputs.missing = {}, frozenset()  # its threads may outlive it

    def _note_assignments(self) -> None:
        """A name that has been assigned or deleted is no run's input any more."""
        before, now = self._accounted, dict(self._namespace)
        self._accounted = now
        if not self._running:
            return
        by_cell = any(inputs.is_cell for inputs in self._running)
        for name, value in (before | now).items():
            if before.get(name, _ABSENT) is not now.get(name, _ABSENT):
                for values in (self._latest, *(inputs.values for inputs in self._running)):
                    values.pop(name, None)
                if by_cell and is_output(name, value):
                    self.owned.add(name)

    def _place(self, names: Iterable[str]) -> None:
        """Put each of these inputs among the globals, or take it out."""
        for name in names:
            values = [inputs.values[name] for inputs in self._running if name in inputs.values]
            if values and name in self.owned:
                values.append(self._latest[name])
            elif not values and self._stays(name):
                values = [self._latest.pop(name)]
            self._builtins.pop(name, None)  # as when a variable is named `input`
            if values and all(value is values[0] for value in values):
                self._namespace[name] = self._accounted[name] = values[0]
            else:
                self._namespace.pop(name, None)
                self._accounted.pop(name, None)

    def _stays(self, name: str) -> bool:
        return not self._concurrent or name in self.owned or name in self._lasting
