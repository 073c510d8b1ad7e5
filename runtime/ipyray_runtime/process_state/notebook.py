"""The kernel's side: captures its process state, and takes on what a cell changed."""

import functools
import importlib
import os
import pickle
import sys
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ipyray_runtime.log import suppress
from ipyray_runtime.process_state import catalog, process, registrations, sources
from ipyray_runtime.process_state import files as sending
from ipyray_runtime.process_state.generators import is_generator
from ipyray_runtime.process_state.pieces import piece_of
from ipyray_runtime.process_state.setting import Absent, Setting, Values, same
from ipyray_runtime.shipping import Payload, Piece


class ProcessState(NamedTuple):
    """A payload's first piece. The table of local modules follows, and then each file."""

    settings: dict[str, bytes]
    directory: str
    shared_disk: bool
    random: bool
    files: list[sending.SentFile]


class StateChanges(NamedTuple):
    """What a run changed: settings, the working directory, and the modules that it reloaded."""

    settings: dict[str, bytes]
    directory: str | None
    reloaded: list[str]


class _Notebook:
    def __init__(self) -> None:
        import psutil

        self.lock = threading.RLock()
        # As the process was started, whatever `%env` has done since.
        original = psutil.Process().environ()
        self.original = {os.fsencode(name): os.fsencode(original[name]) for name in original}
        self.sources = sources.Sources()
        self.sources.snapshot()
        # What cells changed in libraries that only workers have imported so far.
        self.pending: dict[str, Values] = {}
        self._changed_variables: set[bytes] = set()
        self._environment: Values = {}
        self._packed: dict[str, tuple[object, bytes]] = {}
        self._modules: tuple[object, Piece] | None = None
        catalog.get().on_added.append(self._catch_up)

    def environment(self, pinned: Iterable[str]) -> Values:
        now = process.ENVIRONMENT.read()
        if now is not self._environment:
            self._environment = now
            # A name stays on the list, since a cluster may have inherited its earlier value.
            changed = process.ENVIRONMENT.diff(self.original, now)
            self._changed_variables.update(name for name in changed if not process.stays(name))
        names = self._changed_variables.difference(map(os.fsencode, pinned))
        return {name: now.get(name, Absent.KEY) for name in sorted(names)}

    def pack(self, name: str, value: object, namespace: dict[str, Any]) -> bytes:
        last = self._packed.get(name)
        if last is None or registrations.holds_objects(last[1]) or not same(last[0], value):
            last = self._packed[name] = value, catalog.pack(name, value, namespace)
        return last[1]

    def modules(self, table: dict[str, sources.LocalModule]) -> Piece:
        if self._modules is None or self._modules[0] is not table:
            self._modules = table, piece_of(pickle.dumps(table), "local modules")
        return self._modules[1]

    def _catch_up(self, setting: Setting) -> None:
        if change := self.pending.pop(setting.name, None):
            setting.apply(change)


_notebook = functools.cache(_Notebook)


def remember_start() -> None:
    """Begin to follow the kernel's imports, so that local modules travel as they were loaded."""
    _notebook()


def capture(
    namespace: dict[str, Any],
    *,
    modules: set[str],
    source: str,
    random: bool,
    shared_disk: bool = True,
    files: Sequence[str] = (),
    pinned: Iterable[str] = (),
) -> Payload:
    """The process state for one cell, whose inputs refer to `modules`.

    `files` are names, directories or patterns to send where the disk is not shared. `pinned`
    names the environment variables that the job sets itself, and which therefore stay behind.
    """
    notebook = _notebook()
    sent = sending.collect(files)
    if shared_disk:
        sent = []
    with notebook.lock:
        values = {
            setting.name: setting.read()
            for setting in catalog.get().current()
            if random or not is_generator(setting.name)
        }
        values[process.ENVIRONMENT.name] = notebook.environment(pinned)
        values |= {k: it for k, it in notebook.pending.items() if random or not is_generator(k)}
        settings = {name: notebook.pack(name, value, namespace) for name, value in values.items()}
        table = notebook.sources.snapshot()
        if not shared_disk:
            table = sources.needed(table, modules | registrations.modules(), source)
        snapshot = ProcessState(settings, process.working_directory(), shared_disk, random, sent)
        return [
            piece_of(pickle.dumps(snapshot), "settings"),
            notebook.modules(table),
            *(piece_of(Path(it.path).read_bytes(), Path(it.path).name) for it in sent),
        ]


def local_sources(modules: set[str], source: str) -> dict[str, bytes]:
    """The code of each local module that a cell can reach, as it would travel."""
    notebook = _notebook()
    with notebook.lock:
        reached = sources.needed(notebook.sources.snapshot(), modules, source)
    return {name: module.compiled or module.source for name, module in reached.items()}


def apply_changes(payload: Payload, namespace: dict[str, Any]) -> None:
    """Make in the kernel the changes that a cell made on its worker."""
    if not payload:
        return
    changes: StateChanges = pickle.loads(payload[0].data)
    notebook = _notebook()
    with notebook.lock:
        if changes.directory is not None:
            with suppress(OSError):  # it exists only on the worker's machine
                os.chdir(changes.directory)
        for name, data in changes.settings.items():
            change = catalog.unpack(name, data, namespace)
            if setting := catalog.get().settings.get(name):
                setting.apply(change)
            else:
                notebook.pending[name] = notebook.pending.get(name, {}) | change
    for name in changes.reloaded:
        if name in sys.modules:
            # The cell has already shown the error of a reload that fails.
            with suppress(Exception):
                importlib.reload(sys.modules[name])
