"""Sends all that a run prints or displays to the cell that started it."""

import contextlib
import functools
import json
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, NamedTuple

from ipyray_runtime import log, references
from ipyray_runtime.log import suppress
from ipyray_runtime.output.flood import Item
from ipyray_runtime.output.outbox import Outbox
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.widgets import as_json
from ipyray_runtime.worker.capture.descriptors import Descriptors
from ipyray_runtime.worker.capture.streams import OutputStream, write_to

Emit = Callable[[pb.Output], None]
Divert = Callable[[pb.Output.Kind.ValueType, str], None]

HEAD_BYTES = 500_000
TAIL_BYTES = 100_000
_PUMP_SECONDS = 0.1
_RAY_MARKERS = (":task_name:", ":actor_name:", ":job_id:")


class Audience(NamedTuple):
    """Who sees a run's output."""

    in_jupyter: bool = False
    live_widgets: bool = False
    # Shows a prompt in the notebook and returns the answer, which may be a password.
    ask: Callable[[str, bool], str] | None = None
    # The run and its link, for the plain Ray tasks that it starts.
    origin: pb.Assignment | None = None


_NOBODY = Audience()


class Capture:
    """A context manager that gives `emit` a run's output, in order, before its exit returns."""

    def __init__(self, emit: Emit, audience: Audience = _NOBODY) -> None:
        self.emit, self.audience = emit, audience
        self._later: dict[str, Callable[[], None]] = {}
        self.active = False
        self.spare_displays: list[str] = []  # of progress bars that have gone

    @functools.cached_property
    def outbox(self) -> Outbox:
        # Made on first use, since most actor calls print nothing.
        return Outbox(self._send, head=HEAD_BYTES, tail=TAIL_BYTES)

    @property
    def busy(self) -> bool:
        return bool(self._later) or ("outbox" in vars(self) and self.outbox.busy)

    def send_later(self, key: str, send: Callable[[], None] | None) -> None:
        """Have `send` called with the next batch, in place of what else had this key."""
        if send is None:
            self._later.pop(key, None)
        else:
            self._later[key] = send

    def flush(self) -> None:
        with _router().lock:
            for key in list(self._later):
                with suppress(Exception):  # a widget's own code runs
                    self._later.pop(key)()
            self.outbox.flush()

    def __enter__(self) -> None:
        try:
            _own.set(self)
            with _creating:
                router = _router()
            router.begin(self)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            _router().end(self)
        except KeyboardInterrupt:
            _router().end(self)
            raise

    def _send(self, item: Item) -> None:
        text = item.text
        if not text.isascii():  # protobuf refuses the lone surrogates of undecodable file names
            text = text.encode(errors="backslashreplace").decode()
        self.emit(pb.Output(kind=item.kind, text=text))


_own: ContextVar[Capture | None] = ContextVar("ipyray_capture", default=None)
_diversion: ContextVar[Divert | None] = ContextVar("ipyray_diversion", default=None)


def diverted(divert: Divert | None) -> contextlib.AbstractContextManager[object]:
    """Meanwhile `divert` gets what this thread prints and displays, and the cell does not."""
    return references.meanwhile(_diversion, divert)


class _Router:
    """Decides whose each piece of output is. Any thread calls it; one lock keeps the order."""

    def __init__(self) -> None:
        # Reentrant, since a finalizer or a signal handler may print in the middle of a print.
        self.lock = threading.RLock()
        self.forked = False
        self.idle: Capture | None = None
        self._captures: list[Capture] = []
        self._descriptors = Descriptors()
        self._draining = False
        self._stdout = OutputStream(pb.Output.STDOUT, self.write, self.hurry)
        self._stderr = OutputStream(pb.Output.STDERR, self.write, self.hurry)
        # Ray's log file of this worker. Unbuffered, since a fork may copy a buffer's held lock.
        log_file = SimpleNamespace(write=functools.partial(write_to, self._descriptors.stdout_log))
        logging.getLogger("ray").handlers = [logging.StreamHandler(log_file)]
        log.send_to(logging.StreamHandler(log_file))
        os.register_at_fork(after_in_child=self._after_fork)
        threading.Thread(target=self._pump, name="ipyray-output", daemon=True).start()

    def current(self) -> Capture | None:
        own = _own.get()
        if own is not None and own.active:
            return own
        return self._captures[-1] if self._captures else self.idle

    def take_streams(self) -> None:
        if not self._captures:  # else another call may be inside `redirect_stdout`
            sys.stdout, sys.stderr = self._stdout, self._stderr

    def begin(self, capture: Capture) -> None:
        with self.lock:
            self.drain()
            self.take_streams()
            capture.active = True
            self._captures.append(capture)

    def end(self, capture: Capture) -> None:
        if self.forked:
            return
        with self.lock:
            try:
                if sys.__stdout__ is not None and not sys.__stdout__.closed:
                    sys.__stdout__.flush()
                self.drain()
            finally:
                capture.active = False
                if capture in self._captures:
                    self._captures.remove(capture)
            if capture.busy:
                capture.flush()
                capture.outbox.finish()

    def write(self, kind: pb.Output.Kind.ValueType, text: str) -> None:
        if divert := _diversion.get():
            divert(kind, text)
            return
        with self.lock:
            capture = _own.get()
            if capture is None or not capture.active:
                if text.startswith(_RAY_MARKERS):
                    if kind == pb.Output.STDOUT:
                        write_to(self._descriptors.stdout_log, text)
                    return
                capture = self.current()
            if capture is None:
                logs = self._descriptors
                write_to(logs.stdout_log if kind == pb.Output.STDOUT else logs.stderr_log, text)
                return
            outbox = capture.outbox
            # What a subprocess wrote before this comes first. `print` adds the two separators.
            if text != "\n" and text != " " and not outbox.flooded:
                self.drain()
            outbox.write(kind, text)

    def hurry(self) -> None:
        with self.lock:
            capture = self.current()
            if capture is not None and capture.busy:
                capture.outbox.hurry()

    def drain(self) -> None:
        if self._draining:
            return
        try:
            self._draining = True
            for kind, text in self._descriptors.read():
                capture = self.current()
                if capture is not None:
                    capture.outbox.write(kind, text)
                elif kind == pb.Output.STDOUT:
                    write_to(self._descriptors.stdout_log, text)
                elif self._descriptors.stderr_log != 2:
                    write_to(self._descriptors.stderr_log, text)
        finally:
            self._draining = False

    def _pump(self) -> None:
        due = 0.0
        while True:
            self._descriptors.wait(_PUMP_SECONDS)
            # If this thread ended on a failed send, writers would block on a full pipe.
            with self.lock, suppress(Exception):
                self.drain()
                if time.monotonic() < due:
                    continue
                due = time.monotonic() + _PUMP_SECONDS / 2
                for capture in (*self._captures, self.idle):
                    if capture is not None and capture.busy:
                        capture.flush()

    def _after_fork(self) -> None:
        self.forked = log.logger.disabled = True
        self.lock = threading.RLock()
        self._stdout.after_fork()
        self._stderr.after_fork()


_router = functools.cache(_Router)
_creating = threading.Lock()  # two first runs must not both take the descriptors


def set_idle_sink(emit: Emit | None, audience: Audience = _NOBODY) -> None:
    """Give `emit` what is printed while no capture is active. Without it, that goes to the log."""
    router = _router()
    with router.lock:
        router.drain()
        router.take_streams()
        if router.idle is not None and router.idle.busy:
            router.idle.outbox.finish()
        router.idle = None if emit is None else Capture(emit, audience)


def current_capture() -> Capture | None:
    router = _router()
    return None if router.forked else router.current()


def audience() -> Audience:
    """It does not take over the streams of a process that captures nothing."""
    capture = current_capture() if _router.cache_info().currsize else None
    return _NOBODY if capture is None else capture.audience


def write_to_log(text: str) -> None:
    write_to(_router()._descriptors.stdout_log, text)


def publish(kind: pb.Output.Kind.ValueType, content: dict[str, Any]) -> None:
    """Send the content of one of Jupyter's display messages."""
    display_id = str(content.get("transient", {}).get("display_id", ""))
    item = Item(kind, json.dumps(content, default=as_json), display_id)
    if divert := _diversion.get():
        divert(kind, item.text)
        return
    router = _router()
    with router.lock:
        capture = current_capture()
        if capture is not None:
            router.drain()
            capture.outbox.show(item)
        elif kind == pb.Output.DISPLAY:
            print(content["data"].get("text/plain", ""))
