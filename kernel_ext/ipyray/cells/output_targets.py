"""Where a cell's output goes: Jupyter's messages, or plain text."""

import json
import sys
import threading
from collections.abc import Callable
from typing import Any, Protocol, TextIO

from ipyray.cells.transcripts import Transcript
from ipyray_runtime.ipython import running_shell
from ipyray_runtime.output.flood import STREAMS, Item
from ipyray_runtime.protocol import gateway_pb2 as pb

_MESSAGE_TYPES = {
    pb.Output.DISPLAY: "display_data",
    pb.Output.UPDATE_DISPLAY: "update_display_data",
    pb.Output.CLEAR: "clear_output",
}


class OutputTarget(Protocol):
    """Made on the cell's own thread. After that, its owner serializes the calls."""

    # The least time between two versions of a status line.
    status_seconds: float
    # Whether a later version takes the place of the first, and so splits no line.
    redraws: bool
    # Whether a browser shows it, and so can show HTML and widgets.
    is_page: bool

    def send(self, item: Item) -> None: ...

    def settle(self) -> None:
        """No more is expected for now."""

    def record(self, job: str, cell: str, execution_count: int) -> Transcript | None:
        """From now on keep what is sent, if a page may come to ask for it."""

    def after_cell(self, call: Callable[[], None]) -> None:
        """Call it once the running cell has shown its value; at once, where that has no meaning."""


def current_target() -> OutputTarget:
    publisher = getattr(running_shell(), "display_pub", None)
    if getattr(publisher, "session", None) is not None:
        return _Jupyter(publisher)
    # Under `%%capture` the publisher keeps a list.
    return _Plain(publisher if hasattr(publisher, "outputs") else None)


class _Jupyter:
    """Addresses each message itself: ipykernel would give a thread's output to the latest cell."""

    status_seconds = 0.1
    redraws = is_page = True

    def __init__(self, publisher: Any) -> None:
        self._events = publisher.shell.events
        self._transcript: Transcript | None = None
        self._session = publisher.session
        self._socket = publisher.pub_socket
        self._parent = dict(publisher.parent_header)
        self._streams = {pb.Output.STDOUT: sys.stdout, pb.Output.STDERR: sys.stderr}

    def send(self, item: Item) -> None:
        for stream in self._streams.values():
            # What the cell printed by itself comes first.
            if getattr(stream, "_flush_pending", False):
                stream.flush()
        if item.kind not in STREAMS:
            self._publish(_MESSAGE_TYPES[item.kind], json.loads(item.text))
        elif hasattr(self._streams[item.kind], "pub_thread"):
            name = "stdout" if item.kind == pb.Output.STDOUT else "stderr"
            self._publish("stream", {"name": name, "text": item.text})
        else:  # inside `redirect_stdout`
            self._streams[item.kind].write(item.text)

    def settle(self) -> None:
        pass

    def record(self, job: str, cell: str, execution_count: int) -> Transcript | None:
        self._transcript = Transcript(job, cell, execution_count, self._publish_as_is)
        return self._transcript

    def after_cell(self, call: Callable[[], None]) -> None:
        def once() -> None:
            self._events.unregister("post_execute", once)
            call()

        if threading.current_thread() is threading.main_thread():
            self._events.register("post_execute", once)
        else:
            call()

    def _publish(self, kind: str, content: dict[str, Any]) -> None:
        if self._transcript:
            self._transcript.send(kind, content)
        else:
            self._publish_as_is(kind, content, {})

    def _publish_as_is(self, kind: str, content: dict[str, Any], metadata: dict[str, Any]) -> None:
        self._session.send(
            self._socket, kind, content, self._parent, kind.encode(), metadata=metadata
        )


class _Plain:
    """A terminal, a pipe or a file. A display that is updated is one line of text."""

    is_page = False

    def __init__(self, publisher: Any) -> None:
        self._publisher = publisher
        self._stdout: TextIO = sys.stdout
        self._stderr: TextIO = sys.stderr
        self._terminal = getattr(self._stdout, "isatty", bool)()
        self.status_seconds = 0.1 if self._terminal else 10.0
        self.redraws = self._terminal
        self._live: dict[str, str] = {}  # the latest text of each display, until it is printed
        self._drawn = False
        self._mid_line = False

    def send(self, item: Item) -> None:
        if item.kind in STREAMS:
            self._write(self._stdout if item.kind == pb.Output.STDOUT else self._stderr, item.text)
        elif item.kind != pb.Output.CLEAR:
            self._display(item, json.loads(item.text))

    def settle(self) -> None:
        lines, self._live = self._live.values(), {}
        self._write(self._stdout, "".join(f"{line}\n" for line in lines if line))

    def record(self, job: str, cell: str, execution_count: int) -> None:
        pass

    def after_cell(self, call: Callable[[], None]) -> None:
        call()

    def _display(self, item: Item, content: dict[str, Any]) -> None:
        text = str(content["data"].get("text/plain", ""))
        status = "ipyray_status" in content["metadata"]
        if self._publisher is not None:
            if not status:
                self._publisher.publish(**content, update=item.kind == pb.Output.UPDATE_DISPLAY)
        elif not item.display_id or (status and not self._terminal):
            self._write(self._stdout, text and f"{text}\n")
        else:
            if not status:
                self._live[item.display_id] = text
            if self._terminal and not self._mid_line:
                # Wrapping is off meanwhile: a line that wrapped could not be erased.
                first_line = text.partition("\n")[0]
                self._write(self._stdout, f"\x1b[?7l{first_line}\x1b[?7h")
                self._drawn, self._mid_line = True, False

    def _write(self, stream: TextIO, text: str) -> None:
        if self._drawn:
            self._drawn = False
            self._stdout.write("\r\x1b[K")
            self._stdout.flush()
        if text:
            self._mid_line = not text.endswith("\n")
            stream.write(text)
            stream.flush()
