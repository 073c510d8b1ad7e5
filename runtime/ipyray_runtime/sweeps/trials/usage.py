"""Tells the loop which environment variables a trial reads, and which files it replaces."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ipyray_runtime.log import suppress
from ipyray_runtime.sweeps.trial_spec import TrialSpec
from ipyray_runtime.sweeps.trials import file_writes
from ipyray_runtime.sweeps.trials.environment_reads import EnvironmentReads

Send = Callable[[dict[str, list[str]]], None]

_STARTS_PROGRAM = frozenset({"subprocess.Popen", "os.system", "os.posix_spawn", "os.forkpty"})
_EVENTS = _STARTS_PROGRAM | file_writes.EVENTS
_SEND_SECONDS = 0.5
_MOST_OF_A_KIND = 1_000
_running: list["_Usage"] = []


@contextlib.contextmanager
def watching(spec: TrialSpec, source: str, directory: str, send: Send) -> Iterator[None]:
    """`directory` is the one that trials share. If it is empty, no file is told of."""
    _install()
    usage = _Usage(spec, source, directory, send)
    _running[:] = [usage]
    try:
        with usage.reads.watching():
            yield
    finally:
        if usage in _running:
            _running.remove(usage)
            usage.flush()


class _Usage:
    """Sends from a timer, as the code that it watches may hold any lock, the link's too."""

    def __init__(self, spec: TrialSpec, source: str, directory: str, send: Send) -> None:
        self.reads = EnvironmentReads(source, functools.partial(self._add, "read"))
        self._send = send
        self._directory = directory
        self._known = {"read": set(spec.variables_read), "wrote": set[str]()}
        self._unsent: list[tuple[str, str]] = []
        self._sending = threading.Lock()
        self._timer: threading.Timer | None = None

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _STARTS_PROGRAM:
            self.reads.handed_on()
        elif self._directory and (file := file_writes.replaced(event, arguments, self._directory)):
            self._add("wrote", file)

    def flush(self) -> None:
        with self._sending:
            timer, self._timer = self._timer, None
            if timer:
                timer.cancel()
            news: dict[str, list[str]] = {}
            while self._unsent:
                kind, name = self._unsent.pop(0)
                news.setdefault(kind, []).append(name)
            if news:
                self._send(news)

    def _add(self, kind: str, name: str) -> None:
        known = self._known[kind]
        if name in known or len(known) >= _MOST_OF_A_KIND or self not in _running:
            return
        known.add(name)
        self._unsent.append((kind, name))
        if self._timer is None:
            timer = self._timer = threading.Timer(_SEND_SECONDS, self.flush)
            timer.start()


@functools.cache
def _install() -> None:
    sys.addaudithook(_audit)
    file_writes.audit_native_writers()
    os.register_at_fork(after_in_child=_running.clear)  # A child must not write to the link.


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _running and event in _EVENTS:
        with suppress(Exception):  # It would fail the user's own call.
            _running[-1].hear(event, arguments)
