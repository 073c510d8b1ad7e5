"""The live widget, and the rows that a kernel sends it when the Jupyter server cannot."""

import contextvars
import os
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from IPython.core.interactiveshell import InteractiveShell

from ipyray.widgets import wire
from ipyray.widgets.sources import SavedTables, TableSource
from ipyray_runtime import registry
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol.rows import Changes

# A view that is in sight asks for rows three times in this long.
LEASE_SECONDS = 30.0
_HOLD_SECONDS = 4.0
_PACE_SECONDS = 0.2
# With no browser open, the Jupyter server keeps every message for the next one. So rows slow
# down once a cell has kept the browser from being heard for this long.
_UNHEARD_SECONDS = 1800.0
_SLOW_PACE_SECONDS = 3.0


class _Widget(anywidget.AnyWidget):  # type: ignore[misc]
    _esm = (Path(__file__).parent / "static" / "widget.js").read_text(encoding="utf-8")
    subject = traitlets.Dict().tag(sync=True)


class _Cells:
    """Whether a cell is running. While one is, the browser's messages wait unread."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._ended: float | None = None
        shell.events.register("pre_run_cell", self._begin)
        shell.events.register("post_run_cell", self._end)

    def listening_for(self) -> float:
        ended = self._ended
        return 0.0 if ended is None else time.monotonic() - ended

    def _begin(self, _info: object) -> None:
        self._ended = None

    def _end(self, _result: object) -> None:
        self._ended = time.monotonic()


class RowSender:
    """Rows go as messages and never into the widget's state, which a notebook may save."""

    _cells: _Cells | None = None
    _bokeh_sent = False

    def __init__(
        self,
        shell: InteractiveShell,
        source: TableSource,
        tables: Sequence[str],
        subject: dict[str, Any],
    ) -> None:
        self._listening = RowSender._cells = RowSender._cells or _Cells(shell)
        self._source = source
        self._tables = list(tables)
        self._context = contextvars.copy_context()
        self._lock = threading.Lock()  # guards the next four, between the kernel and the sender
        self._asked = time.monotonic()
        self._restart = False
        self._sending = False
        self._closed = False
        self._pressed = threading.Event()
        self._sweep = subject.get("sweep", "")
        self._on_cluster = bool(subject["cluster"])
        self._cursor, self._at_rest = "", False  # the sender's own
        self._widget = _Widget(subject=subject)
        self._widget.on_msg(self._receive)

    @property
    def mimebundle(self) -> dict[str, Any]:
        view = {"version_major": 2, "version_minor": 1, "model_id": self._widget.model_id}
        # Where there are no widgets this output is empty, and the next holds the static view.
        return {"application/vnd.jupyter.widget-view+json": view, "text/plain": ""}

    def begin(self) -> None:
        """Send what the browser may be unable to ask for, because this cell goes on running."""
        served = os.environ.get(wire.SERVED_HOME)
        if not self._on_cluster or served != str(registry.home()):
            self._watch(everything=True)
        if not served and not RowSender._bokeh_sent:
            RowSender._bokeh_sent = True
            self._send_bokeh()

    def close(self) -> None:
        self._closed = True
        self._widget.close()

    def _receive(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        match message.get("kind"):
            case "watch":
                self._watch(bool(message.get("everything")))
            case "bokeh":
                self._send_bokeh()
            case "act":
                self._in_thread(lambda: self._answer(message))

    def _watch(self, everything: bool) -> None:
        with self._lock:
            self._asked = time.monotonic()
            self._restart |= everything
            if everything:
                self._pressed.set()
            idle, self._sending = not self._sending, True
        if idle:
            self._in_thread(self._send_rows)

    def _in_thread(self, work: Callable[[], None]) -> None:
        run = self._context.copy().run
        threading.Thread(target=run, args=(work,), name="ipyray-view", daemon=True).start()

    def _send_rows(self) -> None:
        more = True
        while self._is_wanted(more):
            try:
                changes = self._source.changes(self._tables, self._cursor, _HOLD_SECONDS)
            except IpyrayError as error:
                self._send(kind="problem", problem=wire.problem_of(error))
                more = False
                continue
            self._cursor = changes["cursor"]
            pages = list(wire.pages(changes))
            for page in pages:
                self._send(kind="changes", tables=self._tables, page=page, last=page is pages[-1])
            more = not isinstance(self._source, SavedTables)
            unheard = time.monotonic() - self._asked > _UNHEARD_SECONDS
            time.sleep(_PACE_SECONDS)
            self._note_rest(changes)
            # Every running sweep wakes the views of all the ended ones.
            if (unheard or self._at_rest) and self._pressed.wait(_SLOW_PACE_SECONDS):
                self._pressed.clear()

    def _note_rest(self, changes: Changes) -> None:
        sweeps = changes["tables"].get("sweeps")
        if sweeps and (row := sweeps["put"].get(self._sweep)):
            self._at_rest = row["state"] in ("done", "stopped", "failed")

    def _is_wanted(self, more: bool) -> bool:
        with self._lock:
            ignored = min(time.monotonic() - self._asked, self._listening.listening_for())
            self._sending = not self._closed and (
                self._restart or (more and ignored < LEASE_SECONDS)
            )
            if self._restart:
                self._restart, self._cursor = False, ""
            return self._sending

    def _answer(self, request: dict[str, Any]) -> None:
        ticket = request.get("ticket")
        try:
            result = wire.press(self._source, *map(request.get, wire.PRESS_FIELDS))
        except IpyrayError as error:
            self._send(kind="answer", ticket=ticket, problem=wire.problem_of(error))
        else:
            self._send(kind="answer", ticket=ticket, result=result)
            self._pressed.set()

    def _send_bokeh(self) -> None:
        self._widget.send({"kind": "bokeh"}, [wire.bokeh_script().read_bytes()])

    def _send(self, **message: object) -> None:
        self._widget.send(message)
