"""The worker's side: takes on the notebook's state for a run, and reports what the run changed."""

import contextlib
import functools
import math
import os
import pickle
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from ipyray_runtime.engine import private_exports
from ipyray_runtime.errors import NotSerializable
from ipyray_runtime.import_hooks import watch, when_imported
from ipyray_runtime.log import suppress
from ipyray_runtime.process_state import catalog, logs, registrations, threads, workdir
from ipyray_runtime.process_state.edits.in_kernel import IMPORTS
from ipyray_runtime.process_state.edits.in_worker import WorkerEdits
from ipyray_runtime.process_state.files import Mirror
from ipyray_runtime.process_state.generators import Generator, is_generator
from ipyray_runtime.process_state.loader import LocalModules
from ipyray_runtime.process_state.notebook import Credentials, ProcessState, StateChanges
from ipyray_runtime.process_state.pieces import Flat, flatten, piece_of, restore
from ipyray_runtime.process_state.process import working_directory
from ipyray_runtime.process_state.setting import Setting
from ipyray_runtime.shipping import Payload, begin_run, dumps, loads
from ipyray_runtime.shipping.context import Call
from ipyray_runtime.shipping.extras import FindExtras
from ipyray_runtime.shipping.types.classes import forget_classes

# Ray keeps what is exported in its control store, for as long as the cluster lives.
_EXPORTED_FILE_BYTES = 4 << 20
# Among the settings of a process that gets no inputs, with which edits otherwise come.
_EDITS = "edits"


class _Worker:
    """What outlives a run."""

    def __init__(self) -> None:
        self.applied: AppliedState | None = None  # the latest
        self.exported: tuple[Flat, bytes] = ([], b"")
        self.modules = LocalModules()
        self.edits = WorkerEdits()
        self.is_clean = True  # of edits
        self.mirror: Mirror | None = None
        self.own: dict[str, Any] = {}  # each loaded setting as it is with no notebook
        self.unpacked: dict[str, tuple[bytes, Any]] = {}
        for setting in catalog.get().current():
            self._adopt(setting)
        catalog.get().on_added.append(self._adopt)
        watch.around_outermost = self._importing
        when_imported("ray", lambda _: private_exports.wrap_exports(_export_with_state))

    def _adopt(self, setting: Setting) -> None:
        self.own[setting.name] = setting.read()
        if self.applied is not None:
            self.applied.take(setting)

    @contextlib.contextmanager
    def _importing(self) -> Iterator[None]:
        befores = [(setting, setting.read()) for setting in catalog.SET_BY_IMPORTS]
        yield
        applied = self.applied
        for setting, before in befores:
            if setting.read() == before:
                continue
            notebook = None if applied is None else applied.notebook_value(setting.name)
            self.own[setting.name] = setting.settle(self.own[setting.name], before, notebook)
            # Not a change to send back: the kernel's own import would make it a second time.
            if applied is not None and setting.name in applied.entered:
                change = setting.diff(before, setting.read())
                applied.entered[setting.name] = setting.patch(applied.entered[setting.name], change)


_worker = functools.cache(_Worker)


@dataclass(eq=False, repr=False)
class AppliedState:
    """A context manager that gives this process, for one run, the state that `capture` took."""

    payload: Payload
    _namespace: dict[str, Any]
    cpus: float | None
    seed: int | None
    # For an actor: a later entry refreshes only what the notebook has changed.
    lasting: bool = False
    credentials: bytes = b""

    def __post_init__(self) -> None:
        self.occupied = False
        self.entered: dict[str, Any] = {}  # each loaded setting as the run found it
        self._snapshot: ProcessState = pickle.loads(self.payload[0].data)
        secret = pickle.loads(self.credentials) if self.credentials else Credentials({}, [])
        self._snapshot.settings.update(secret.settings)
        self._edits_apart = secret.edits
        self._settled = False
        self._late_seed = self.seed  # for a generator whose library is imported later
        self._directory = ""
        self._began = 0.0
        self.notes: list[str] = []  # on entering it

    def __enter__(self) -> Self:
        worker = _worker()
        last = worker.applied
        previous = last if self.lasting and last and last.lasting else None
        if previous is None and not worker.is_clean:
            self.undo_edits()
        worker.applied, worker.is_clean = self, False
        self.occupied = True
        if previous is None and self.cpus is not None:
            threads.follow(self.cpus)
        if previous is not None and self.seed is None:
            self._late_seed = previous._late_seed
        self._change_directory(previous)
        self._take_all(catalog.OF_PYTHON, previous)
        # Here `sys.path` is in place, and nothing has yet been loaded that needs it.
        worker.modules.refresh(
            self.payload[1], shared_disk=self._snapshot.shared_disk, lasting=bool(previous)
        )
        if imports := self.notebook_value(IMPORTS):
            worker.edits.follow(imports)
        of_libraries = catalog.get().current()[len(catalog.OF_PYTHON) :]
        # Generators last, since loading another setting may draw from them.
        self._take_all(sorted(of_libraries, key=lambda it: is_generator(it.name)), previous)
        if _EDITS in self._snapshot.settings:
            self._edits_apart = pickle.loads(self._snapshot.settings[_EDITS])
            self.take_edits([])
        logs.forget_warnings()
        return self

    def _take_all(self, settings: Iterable[Setting], previous: "AppliedState | None") -> None:
        for setting in settings:
            if previous is None or setting.name not in previous.entered:
                self.take(setting)
            else:
                self._refresh(setting, previous)

    def __exit__(self, *_: object) -> None:
        self.occupied = self.lasting

    def take_edits(self, arrived: list[Any]) -> None:
        """Make the notebook's changes to modules, which have come with the inputs."""
        edits = [edit for _, group in arrived for edit in group]
        for flat in self._edits_apart:
            with suppress(NotSerializable):
                edits.append(loads(restore(flat), self._namespace))
        _worker().edits.receive(edits, lasting=self.lasting)

    def edits_to_return(self) -> FindExtras:
        _worker().edits.settle()
        self._settled = True
        return _worker().edits.made_by_run

    def undo_edits(self) -> None:
        """Leave modules as they were imported, but for what libraries keep for themselves."""
        worker = _worker()
        if not self._settled:
            worker.edits.settle()
        worker.edits.undo_all()
        worker.is_clean = True

    def take_notes(self) -> list[str]:
        edits = _worker().edits
        notes, edits.notes = edits.notes, []
        return notes

    def for_another_process(self, *, random: bool, max_file_bytes: float = math.inf) -> Flat:
        """This state with the edits that are in force, for a process that the run starts."""
        snapshot, modules, files = self._snapshot, self.payload[1], self.payload[2:]
        settings = {k: it for k, it in snapshot.settings.items() if random or not is_generator(k)}
        edits = []
        for edit in _worker().edits.in_force():
            with suppress(NotSerializable):
                edits.append(flatten(dumps(edit, self._namespace, label="an edit")))
        settings[_EDITS] = pickle.dumps(edits)
        if sum(piece.data.nbytes for piece in files) > max_file_bytes:
            snapshot, files = snapshot._replace(files=[]), []
        snapshot = snapshot._replace(settings=settings, random=random and snapshot.random)
        return flatten([piece_of(pickle.dumps(snapshot), "settings"), modules, *files])

    def changes(self) -> Payload:
        """What the run has changed so far, for `apply_changes` in the kernel."""
        worker = _worker()
        settings = {}
        draws_return = self._snapshot.random and self.seed is None
        for name, before in list(self.entered.items()):
            setting = catalog.get().settings[name]
            wanted = draws_return if isinstance(setting, Generator) else setting.returns
            if wanted and (change := setting.diff(before, setting.read())):
                settings[name] = catalog.pack(name, change, self._namespace)
        directory = None
        if (now := working_directory()) and now != self._directory:
            stand_in = self._snapshot.workdir or worker.mirror
            directory = now if stand_in is None else stand_in.in_notebook(now)
        if not settings and directory is None and not worker.modules.reloaded:
            return []
        changes = StateChanges(settings, directory, worker.modules.reloaded)
        return [piece_of(pickle.dumps(changes), "settings")]

    def written(self) -> list[str]:
        """What the run has written in a lasting directory, by the notebook's paths."""
        if (lasting := self._snapshot.workdir) is None:
            return []
        found = map(lasting.in_notebook, workdir.written_since(self._began, self._directory))
        sent = {file.path for file in self._snapshot.files}
        return [workdir.as_text(path) for path in found if path not in sent]

    def notebook_value(self, name: str) -> Any:
        """None if the notebook has not imported the setting's library."""
        data = self._snapshot.settings.get(name)
        if data is None:
            return None
        unpacked = _worker().unpacked
        last = unpacked.get(name)
        if last is None or last[0] != data or registrations.holds_objects(data):
            if registrations.holds_objects(data):
                begin_run(self._namespace)  # so that the inputs find the same classes
            last = unpacked[name] = data, catalog.unpack(name, data, self._namespace)
        return last[1]

    def take(self, setting: Setting) -> None:
        """Make a setting the notebook's, whatever earlier runs did to it."""
        if isinstance(setting, Generator) and self._late_seed is not None:
            setting.seed(self._late_seed)
            self.entered[setting.name] = setting.read() if self.seed is None else None
        else:
            own = _worker().own[setting.name]
            self.entered[setting.name] = setting.become(own, self.notebook_value(setting.name))

    def _refresh(self, setting: Setting, previous: "AppliedState") -> None:
        """Apply only what the notebook has changed since an actor's last cell."""
        data = self._snapshot.settings.get(setting.name)
        if isinstance(setting, Generator):
            if self.seed is not None:
                setting.seed(self.seed)
        elif data is not None and data != previous._snapshot.settings.get(setting.name):
            old, new = previous.notebook_value(setting.name), self.notebook_value(setting.name)
            if old is None:
                old = _worker().own[setting.name]
                new = setting.patch(old, new)
            if change := setting.diff(old, new):
                setting.apply(change)
        self.entered[setting.name] = setting.read()

    def _change_directory(self, previous: "AppliedState | None") -> None:
        snapshot, worker = self._snapshot, _worker()
        moved = previous is None or previous._snapshot.directory != snapshot.directory
        if lasting := snapshot.workdir:
            if moved:
                (directory := lasting.local(snapshot.directory)).mkdir(parents=True, exist_ok=True)
                os.chdir(directory)
            self.notes = lasting.fill(snapshot.files, self.payload[2:])
            self._directory, self._began = working_directory(), workdir.moment()
            return
        mirrored = not snapshot.shared_disk
        if moved and not mirrored:
            try:
                os.chdir(snapshot.directory)
            except OSError:
                mirrored = True
        if mirrored:
            mirror = worker.mirror = worker.mirror or Mirror()
            mirror.fill(snapshot.files, self.payload[2:], lasting=previous is not None)
            if moved:
                mirror.local(snapshot.directory).mkdir(parents=True, exist_ok=True)
                os.chdir(mirror.local(snapshot.directory))
        self._directory = working_directory()


def sees_notebook_disk() -> bool:
    """Whether this worker runs in the notebook's own directory."""
    return _worker().mirror is None and not in_lasting_directory()


def in_lasting_directory() -> bool:
    """Whether it runs in a directory that stands for the notebook's, and that other runs share."""
    applied = _worker().applied
    return bool(applied and applied._snapshot.workdir)


def _export_with_state(pickled: bytes) -> bytes:
    """Makes the worker of a plain Ray function or actor class take on this run's state first."""
    worker = _worker()
    if (applied := worker.applied) is None:
        return pickled
    state = applied.for_another_process(random=False, max_file_bytes=_EXPORTED_FILE_BYTES)
    # Ray loads equal bytes only once in a worker, which must not miss a return to an old state.
    if state != worker.exported[0]:
        worker.exported = state, os.urandom(8)
    return pickle.dumps(Call(_load_export, (*worker.exported, pickled)))


def _load_export(process_state: Flat, _: bytes, pickled: bytes) -> object:
    applied = _worker().applied
    # A process that is running a cell, or is one of our actors, has the notebook's state already.
    if applied is None or not applied.occupied:
        namespace = vars(sys.modules["__main__"])
        forget_classes(namespace)
        with AppliedState(restore(process_state), namespace, cpus=None, seed=None):
            pass  # the settings stay until the next run
    return pickle.loads(pickled)
