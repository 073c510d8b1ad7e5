"""The kernel's side: captures its process state, and takes on what a cell changed."""

import functools
import importlib
import os
import pickle
import sys
import threading
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ipyray_runtime.errors import NotSerializable
from ipyray_runtime.log import suppress
from ipyray_runtime.process_state import catalog, process, registrations, sources
from ipyray_runtime.process_state import files as sending
from ipyray_runtime.process_state.edits.in_kernel import IMPORTS, KernelEdits
from ipyray_runtime.process_state.generators import is_generator
from ipyray_runtime.process_state.pieces import Flat, flatten, piece_of
from ipyray_runtime.process_state.secrets import is_credential, stand_in
from ipyray_runtime.process_state.setting import Absent, Setting, Values, same
from ipyray_runtime.process_state.workdir import Workdir
from ipyray_runtime.shipping import Payload, Piece, dumps


class ProcessState(NamedTuple):
    """A payload's first piece. The table of local modules follows, and then each file."""

    settings: dict[str, bytes]
    directory: str
    shared_disk: bool
    random: bool
    files: list[sending.SentFile]
    workdir: Workdir | None = None


class StateChanges(NamedTuple):
    """What a run changed: settings, the working directory, and the modules that it reloaded."""

    settings: dict[str, bytes]
    directory: str | None
    reloaded: list[str]


class Credentials(NamedTuple):
    """What goes beside the process state, since a sweep writes that to disk."""

    settings: dict[str, bytes]  # whole, in place of those without their credentials
    edits: list[Flat]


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
        self.secret: dict[str, bytes] = {}
        catalog.get().on_added.append(self._catch_up)
        self.edits = KernelEdits()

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
            public = _without_credentials(name, value)
            last = self._packed[name] = value, catalog.pack(name, public, namespace)
            self.secret.pop(name, None)
            if public is not value:
                self.secret[name] = catalog.pack(name, value, namespace)
        return last[1]

    def modules(self, table: dict[str, sources.LocalModule]) -> Piece:
        if self._modules is None or self._modules[0] is not table:
            self._modules = table, piece_of(pickle.dumps(table), "local modules")
        return self._modules[1]

    def _catch_up(self, setting: Setting) -> None:
        if change := self.pending.pop(setting.name, None):
            setting.apply(change)


def _without_credentials(name: str, value: Any) -> Any:
    """A sweep's identity has the environment's variables, and it needs them to go on."""
    if type(value) is not dict or name == process.ENVIRONMENT.name or is_generator(name):
        return value
    secret = {key: stand_in(f"`{key}`") for key in value if is_credential(key, value[key])}
    return value | secret if secret else value


_notebook = functools.cache(_Notebook)


def remember_start() -> None:
    """Begin to follow the kernel's imports, so that local modules travel as they were loaded."""
    _notebook()


def edits_for(source: str) -> dict[str, Any]:
    """The keywords by which `shipping.pack` sends what the notebook has changed in modules."""
    edits = _notebook().edits
    catalog.get().current()
    edits.words.add_source(source)
    edits.settle()
    return {"edits": edits.extras, "with_subclasses": edits.lists_subclasses}


def deliberate_edits(packages: Container[str]) -> dict[str, Any]:
    """What the notebook has set in these packages, but for credentials, under names for people."""
    return _notebook().edits.deliberate(packages)


def credentials(namespace: dict[str, Any]) -> bytes:
    """What the last `capture` and the cell's edits have left out. Empty if that is nothing."""
    notebook = _notebook()
    edits: list[Flat] = []
    for edit in notebook.edits.credentials():
        with suppress(NotSerializable):  # the stand-in stays
            edits.append(flatten(dumps(edit, namespace, label="a credential")))
    if not edits and not notebook.secret:
        return b""
    return pickle.dumps(Credentials(notebook.secret, edits))


def capture(
    namespace: dict[str, Any],
    *,
    modules: set[str],
    source: str,
    random: bool,
    shared_disk: bool = True,
    files: Sequence[str] = (),
    pinned: Iterable[str] = (),
    workdir: Workdir | None = None,
    cd: bool = True,
) -> Payload:
    """The process state for one cell, whose inputs refer to `modules`.

    `files` are names, directories or patterns to send where the disk is not shared. `pinned`
    names the environment variables that the job sets itself, and which therefore stay behind.
    Without `cd`, the run needs no folder of the notebook's.
    """
    notebook = _notebook()
    sent = sending.collect(files)
    if shared_disk:
        sent = []
    elif workdir:
        for file in sent:
            workdir.relative(file.path)  # which refuses what lies outside it
    with notebook.lock:
        values = {
            setting.name: setting.read()
            for setting in catalog.get().current()
            if random or not is_generator(setting.name)
        }
        values[process.ENVIRONMENT.name] = notebook.environment(pinned)
        values |= {k: it for k, it in notebook.pending.items() if random or not is_generator(k)}
        values[IMPORTS] = imports = notebook.edits.imports()
        settings = {name: notebook.pack(name, value, namespace) for name, value in values.items()}
        table = notebook.sources.snapshot()
        if not shared_disk:
            modules = modules.union(registrations.modules(), *imports.following.values())
            table = sources.needed(table, modules, source)
        directory = process.working_directory() if cd or shared_disk else "/"
        snapshot = ProcessState(settings, directory, shared_disk or not cd, random, sent, workdir)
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


def apply_edits(edits: list[Any]) -> list[str]:
    """Make in the kernel what a cell changed in modules. Returns notes."""
    return _notebook().edits.apply(edits)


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
