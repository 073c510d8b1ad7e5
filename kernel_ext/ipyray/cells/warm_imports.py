"""While the user types, a worker imports the slow libraries that the notebook has."""

import sys
import threading
import time
import uuid
from collections.abc import Callable, Container, Iterable
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from ipyray import session
from ipyray_runtime import process_state, shipping
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.shipping.wire import Outgoing

if TYPE_CHECKING:
    from ipyray.session.connection import Connection

# Between the cells of a notebook that is run from top to bottom, there is less.
IDLE_SECONDS = 1.0
_LIMIT_SECONDS = 60.0
_HARNESS = "ipyray_runtime.worker.importing"


class WarmImports:
    """A cell's end only notes the time. One thread waits for a pause, and does the rest."""

    def __init__(self) -> None:
        self._idle_since: float | None = None
        self._waiter: threading.Thread | None = None
        self._looked_at: object = None
        self._sent: dict[str, set[str]] = {}  # the modules, by cluster
        self._importing: set[str] = set()  # the packages

    def before_cell(self) -> None:
        self._idle_since = None

    def after_cell(self) -> None:
        self._idle_since = time.monotonic()
        if (connection := session.current().joined()) is None:
            return
        state = connection.cluster.id, len(sys.modules)
        if state != self._looked_at and not (self._waiter and self._waiter.is_alive()):
            self._looked_at = state
            self._waiter = threading.Thread(target=self._wait, name="ipyray-imports", daemon=True)
            self._waiter.start()

    def wait_for(self, modules: Callable[[], Iterable[str]], status: Callable[[str], None]) -> None:
        """For a cell that needs them, that worker is ready sooner than a new one."""
        importing, began = self._importing, time.monotonic()
        if not (self._waiter and importing) or importing.isdisjoint(map(_package, modules())):
            return
        while self._importing is importing:
            self._waiter.join(0.2)
            if time.monotonic() - began > session.current().settings.status_after:
                status(f"a worker is importing {', '.join(sorted(importing))}")

    def _wait(self) -> None:
        while (since := self._idle_since) is None or time.monotonic() < since + IDLE_SECONDS:
            time.sleep(IDLE_SECONDS / 4)
        from ipyray.cells import setups

        current = session.current()
        # With a setup, cells run in another pool, whose workers it prepares itself.
        if (connection := current.joined()) is None or setups.active:
            return
        self._looked_at = connection.cluster.id, len(sys.modules)
        sent = self._sent.setdefault(connection.cluster.id, set())
        if new := modules_in(current.namespace, current.settings.warm_imports) - sent:
            sent |= new
            self._importing = set(map(_package, new))
            try:
                with suppress(Exception):  # a cell imports them itself, and meets any error
                    _import_on_worker(connection, sorted(new))
            finally:
                self._importing = set()


def modules_in(namespace: dict[str, Any], packages: Container[str]) -> set[str]:
    """Those that the variables are or come from. No code of a value's own runs."""
    found = set()
    for value in list(namespace.values()):
        kind = type(value)
        if issubclass(kind, ModuleType):
            found.add(object.__getattribute__(value, "__dict__").get("__name__"))
        elif kind is FunctionType:
            found.add(value.__module__)
        else:
            owner = value if issubclass(kind, type) else kind
            found.add(type.__dict__["__module__"].__get__(owner))
    return {name for name in found if type(name) is str and _package(name) in packages}


def _package(module: str) -> str:
    return module.partition(".")[0]


def _import_on_worker(connection: "Connection", modules: list[str]) -> None:
    """As a cell would, since a library reads the environment as it is imported."""
    current, outgoing = session.current(), Outgoing()
    shared_disk = connection.node_survey.shared_disk
    state = process_state.capture(
        current.namespace, modules=set(), source="", random=False, shared_disk=shared_disk, cd=False
    )
    work = pb.Work(
        source=" ".join(modules),
        harness=_HARNESS,
        inputs=outgoing.add(shipping.pack((), {}).payload),
        process_state=outgoing.add(state),
    )
    spec = pb.JobSpec(
        id=uuid.uuid4().hex,
        name="warm imports",
        origin=current.origin(connection),
        work=work,
        parts=[pb.Part()],
        timeout=_LIMIT_SECONDS,
    )
    if outgoing.large:
        from ipyray_runtime.client.transfer import upload

        upload(connection.client, spec.id, spec.origin, outgoing, lambda *_: None)
    for _ in connection.client.submit(spec):
        pass


warming = WarmImports()
