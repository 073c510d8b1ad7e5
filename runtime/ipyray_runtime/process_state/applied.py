"""The worker's side: takes on the notebook's state for a run, and reports what the run changed."""

import contextlib
import functools
import os
import pickle
import sys
from collections.abc import Iterator
from typing import Any, Self

from ipyray_runtime.engine import private_exports
from ipyray_runtime.import_hooks import watch, when_imported
from ipyray_runtime.process_state import catalog, logs, registrations, threads
from ipyray_runtime.process_state.files import Mirror
from ipyray_runtime.process_state.generators import Generator
from ipyray_runtime.process_state.loader import LocalModules
from ipyray_runtime.process_state.notebook import ProcessState, StateChanges
from ipyray_runtime.process_state.pieces import Flat, flatten, piece_of, restore
from ipyray_runtime.process_state.process import working_directory
from ipyray_runtime.process_state.setting import Setting
from ipyray_runtime.shipping import Payload, begin_run
from ipyray_runtime.shipping.types.classes import forget_classes

# Ray keeps what is exported in its control store, for as long as the cluster lives.
_ESCORTED_FILE_BYTES = 4 << 20


class _Worker:
    """What outlives a run."""

    def __init__(self) -> None:
        self.applied: AppliedState | None = None  # the latest
        self.exported: tuple[Flat, bytes] = ([], b"")
        self.modules = LocalModules()
        self.mirror: Mirror | None = None
        self.own: dict[str, Any] = {}  # each loaded setting as it is with no notebook
        self.unpacked: dict[str, tuple[bytes, Any]] = {}
        for setting in catalog.SETTINGS:
            when_imported(setting.module, functools.partial(self._adopt, setting))
        watch.around_outermost = self._importing
        when_imported("ray", lambda _: private_exports.wrap_exports(_escort))

    def _adopt(self, setting: Setting, _: object) -> None:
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
            notebook = None if applied is None else applied.notebook_value(setting)
            self.own[setting.name] = setting.settle(self.own[setting.name], before, notebook)
            # Not a change to send back: the kernel's own import would make it a second time.
            if applied is not None and setting.name in applied.entered:
                change = setting.diff(before, setting.read())
                applied.entered[setting.name] = setting.patch(applied.entered[setting.name], change)


@functools.cache
def _worker() -> _Worker:
    return _Worker()


class AppliedState:
    """One run's stay in the notebook's process state."""

    def __init__(
        self,
        payload: Payload,
        namespace: dict[str, Any],
        cpus: float | None,
        seed: int | None,
        lasting: bool,
    ) -> None:
        self.payload = payload
        self.occupied = False
        self.entered: dict[str, Any] = {}  # each loaded setting as the run found it
        self._snapshot: ProcessState = pickle.loads(payload[0].data)
        self._namespace = namespace
        self._cpus = cpus
        self._seed = seed
        self._late_seed = seed  # for a generator whose library is imported later
        self._lasting = lasting
        self._directory = ""

    def __enter__(self) -> Self:
        worker = _worker()
        previous = (
            worker.applied if self._lasting and worker.applied and worker.applied._lasting else None
        )
        worker.applied = self
        self.occupied = True
        if previous is None and self._cpus is not None:
            threads.follow(self._cpus)
        if previous is not None and self._seed is None:
            self._late_seed = previous._late_seed
        self._change_directory(previous)
        for setting in catalog.SETTINGS:
            if setting is registrations.GYMNASIUM:
                # Here `sys.path` is in place, and nothing has yet been loaded that needs it.
                worker.modules.refresh(
                    self.payload[1], shared_disk=self._snapshot.shared_disk, lasting=bool(previous)
                )
            if setting.name not in worker.own:
                continue
            if previous is None or setting.name not in previous.entered:
                self.take(setting)
            else:
                self._refresh(setting, previous)
        logs.forget_warnings()
        return self

    def __exit__(self, *_: object) -> None:
        self.occupied = self._lasting

    def changes(self) -> Payload:
        """What the run has changed so far, for `apply_changes` in the kernel."""
        worker = _worker()
        settings = {}
        draws_return = self._snapshot.random and self._seed is None
        for name, before in list(self.entered.items()):
            setting = catalog.BY_NAME[name]
            wanted = draws_return if isinstance(setting, Generator) else setting.returns
            if wanted and (change := setting.diff(before, setting.read())):
                settings[name] = catalog.pack(setting, change, self._namespace)
        directory = None
        if (now := working_directory()) and now != self._directory:
            directory = now if worker.mirror is None else worker.mirror.in_notebook(now)
        if not settings and directory is None and not worker.modules.reloaded:
            return []
        changes = StateChanges(settings, directory, worker.modules.reloaded)
        return [piece_of(pickle.dumps(changes), "settings")]

    def notebook_value(self, setting: Setting) -> Any:
        """None if the notebook has not imported the setting's library."""
        data = self._snapshot.settings.get(setting.name)
        if data is None:
            return None
        unpacked = _worker().unpacked
        last = unpacked.get(setting.name)
        if last is None or last[0] != data or registrations.holds_objects(data):
            if registrations.holds_objects(data):
                begin_run(self._namespace)  # so that the inputs find the same classes
            last = unpacked[setting.name] = data, catalog.unpack(setting, data, self._namespace)
        return last[1]

    def take(self, setting: Setting) -> None:
        """Make a setting the notebook's, whatever earlier runs did to it."""
        if isinstance(setting, Generator) and self._late_seed is not None:
            setting.seed(self._late_seed)
            self.entered[setting.name] = setting.read() if self._seed is None else None
        else:
            own = _worker().own[setting.name]
            self.entered[setting.name] = setting.become(own, self.notebook_value(setting))

    def _refresh(self, setting: Setting, previous: "AppliedState") -> None:
        """Apply only what the notebook has changed since an actor's last cell."""
        data = self._snapshot.settings.get(setting.name)
        if isinstance(setting, Generator) and self._seed is not None:
            setting.seed(self._seed)
        elif data is not None and data != previous._snapshot.settings.get(setting.name):
            old, new = previous.notebook_value(setting), self.notebook_value(setting)
            if old is None:
                old = _worker().own[setting.name]
                new = setting.patch(old, new)
            if change := setting.diff(old, new):
                setting.apply(change)
        self.entered[setting.name] = setting.read()

    def _change_directory(self, previous: "AppliedState | None") -> None:
        snapshot, worker = self._snapshot, _worker()
        moved = previous is None or previous._snapshot.directory != snapshot.directory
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


def enter(
    payload: Payload,
    namespace: dict[str, Any],
    *,
    cpus: float,
    seed: int | None,
    lasting: bool = False,
) -> AppliedState:
    """A context manager that gives this process the process state that `capture` took.

    With `lasting`, for an actor, a later entry refreshes only what the notebook has changed.
    """
    return AppliedState(payload, namespace, cpus, seed, lasting)


def sees_notebook_disk() -> bool:
    """Whether this worker runs in the notebook's own directory."""
    return _worker().mirror is None


class _Escorted:
    """A plain Ray function or actor class that a run exports. Its worker takes our state first."""

    def __init__(self, applied: AppliedState, pickled: bytes) -> None:
        self._applied = applied
        self._pickled = pickled

    def __reduce__(self) -> tuple[Any, ...]:
        snapshot: ProcessState = pickle.loads(self._applied.payload[0].data)
        settings = {
            name: data
            for name, data in snapshot.settings.items()
            if not isinstance(catalog.BY_NAME[name], Generator)
        }
        files = self._applied.payload[2:]
        if sum(piece.data.nbytes for piece in files) > _ESCORTED_FILE_BYTES:
            snapshot, files = snapshot._replace(files=[]), []
        first = pickle.dumps(snapshot._replace(settings=settings, random=False))
        process_state = flatten([piece_of(first, "settings"), self._applied.payload[1], *files])
        # Ray loads equal bytes only once in a worker, which must not miss a return to an old state.
        worker = _worker()
        if process_state != worker.exported[0]:
            worker.exported = process_state, os.urandom(8)
        return _arrive, (*worker.exported, self._pickled)


def _escort(pickled: bytes) -> bytes:
    applied = _worker().applied
    return pickled if applied is None else pickle.dumps(_Escorted(applied, pickled))


def _arrive(process_state: Flat, _: bytes, pickled: bytes) -> object:
    applied = _worker().applied
    # A process that is running a cell, or is one of our actors, has a process state already.
    if applied is None or not applied.occupied:
        namespace = vars(sys.modules["__main__"])
        forget_classes(namespace)
        with AppliedState(restore(process_state), namespace, cpus=None, seed=None, lasting=False):
            pass  # the settings stay until the next run
    return pickle.loads(pickled)
