"""Shows a job's output, notes and status under the cell that started it."""

import html
import json
import threading
import time
import uuid

from ipyray.cells.output_labels import Labels
from ipyray.cells.output_targets import current_target
from ipyray.cells.transcripts import Transcript
from ipyray_runtime.log import ignored, suppress
from ipyray_runtime.output.flood import STREAMS, Item
from ipyray_runtime.output.outbox import Outbox
from ipyray_runtime.protocol import AFTER_VALUE
from ipyray_runtime.protocol import gateway_pb2 as pb

# More than one worker lets through, so that only many parts together are cut here.
_HEAD_BYTES = 720_000
_TAIL_BYTES = 100_000
_BATCH_SECONDS = 0.1


class CellOutput:
    """Create it while its cell runs, on that cell's thread. Then use it from any, at any time."""

    def __init__(self) -> None:
        self._target = current_target()
        self._lock = threading.RLock()
        self._outbox = Outbox(self._send, head=_HEAD_BYTES, tail=_TAIL_BYTES)
        self._labels = Labels(self._outbox)
        self._timer: threading.Timer | None = None
        self._mid_line = False
        self._status_id = ""  # empty while the cell has no status line
        self._status: tuple[str, float | None] = ("", None)
        self._status_shown: tuple[str, float | None] = ("", None)
        self._status_due = 0.0
        self._status_can_wait = False
        self._transcript: Transcript | None = None
        self._held: list[Item] | None = None

    def record(self, job: str, origin: pb.Origin) -> None:
        """Keep all that is shown, for a page that is reloaded. The job needs a status line."""
        if origin.cell_id:
            self._transcript = self._target.record(job, origin.cell_id, origin.cell_number)

    @property
    def in_jupyter(self) -> bool:
        return self._target.is_page

    def prepare_for_prompt(self) -> None:
        with self._lock:
            self.clear_status()
            self._outbox.flush()

    def hold_last_figures(self) -> None:
        """For a cell that waits: as in a local one, they then follow its value."""
        self._held = []

    def show(self, output: pb.Output, label: str = "") -> None:
        """Show a worker's output. A `label` goes before each of its lines."""
        with self._lock:
            if output.kind == pb.Output.WIDGET:
                _show_widget(output.text)
            elif output.kind not in STREAMS:
                self._display(output, label)
            elif label:
                self._labels.write(label, output.kind, output.text)
            else:
                self._outbox.write(output.kind, output.text)
            self._schedule()

    def note(self, text: str, kind: pb.Output.Kind.ValueType = pb.Output.STDOUT) -> None:
        """Show a line from ipyray."""
        with self._lock:
            self._outbox.flush()
            line = ("\n" if self._mid_line else "") + text.rstrip("\n") + "\n"
            self._outbox.announce(line, kind)
            self._schedule()

    def status(self, text: str, fraction: float | None = None, *, can_wait: bool = False) -> None:
        """Set the one line that says what is going on. With a `fraction` it is a progress bar.

        One that `can_wait` is not put in the middle of a line, such as a text progress bar.
        """
        with self._lock:
            self._status, self._status_can_wait = (text, fraction), can_wait
            self._draw_status()
            self._schedule()

    def clear_status(self) -> None:
        with self._lock:
            self._status, self._status_due, self._status_can_wait = ("", None), 0.0, False
            self._draw_status()

    def close(self) -> None:
        """Show all that is still held back. Anything that comes later is shown too."""
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None
            self._labels.finish()
            self._outbox.finish()
            if self._transcript:
                self._transcript.ended, self._status_shown = True, ("", None)
            self._status_due, self._status_can_wait = 0.0, False
            self._draw_status()
            held, self._held = self._held, None
            if held:
                self._target.after_cell(lambda: self._show_held(held))
            with suppress(Exception):
                self._target.settle()

    def _show_held(self, held: list[Item]) -> None:
        with self._lock:
            for item in held:
                self._send(item)

    def _display(self, output: pb.Output, label: str) -> None:
        if label and output.kind == pb.Output.CLEAR:
            return  # it would wipe the other parts' output too
        try:
            content = json.loads(output.text)
            display_id = str(content.get("transient", {}).get("display_id", ""))
            data = content.get("data", {})
            last = content.get("metadata", {}).pop(AFTER_VALUE, False)
        except (ValueError, AttributeError):
            ignored()
            return
        labelled = label and list(data) == ["text/plain"] and data["text/plain"]
        if labelled:
            data["text/plain"] = f"[{label}] {data['text/plain']}"
        item = Item(
            output.kind, json.dumps(content) if labelled or last else output.text, display_id
        )
        if last and not label and self._held is not None:
            self._held.append(item)
        else:
            self._outbox.show(item)

    def _send(self, item: Item) -> None:
        if item.kind == pb.Output.CLEAR:
            self._status_id, self._status_shown = "", ("", None)
        if self._transcript and item.display_id != self._status_id:
            self._status_shown = "", None  # it says how far a saved notebook has come
        if item.kind != pb.Output.UPDATE_DISPLAY:
            self._mid_line = item.kind in STREAMS and not item.text.endswith("\n")
        # A closed socket or stream must not cost the job its result.
        with suppress(Exception):
            self._target.send(item)

    def _draw_status(self) -> None:
        if self._status == self._status_shown or time.monotonic() < self._status_due:
            return
        self._outbox.flush()
        in_place = self._status_id and self._target.redraws
        if self._status_can_wait and self._mid_line and not in_place:
            return
        kind = pb.Output.UPDATE_DISPLAY if self._status_id else pb.Output.DISPLAY
        self._status_id = self._status_id or uuid.uuid4().hex
        self._status_shown = self._status
        self._status_due = time.monotonic() + self._target.status_seconds
        content = {
            "data": _status_bundle(*self._status),
            "metadata": {"ipyray_status": True},
            "transient": {"display_id": self._status_id},
        }
        self._send(Item(kind, json.dumps(content), self._status_id))

    def _schedule(self) -> None:
        if self._timer is None and (self._outbox.busy or self._status != self._status_shown):
            self._timer = threading.Timer(_BATCH_SECONDS, self._catch_up)
            self._timer.daemon = True
            self._timer.start()

    def _catch_up(self) -> None:
        with self._lock:
            if self._timer is threading.current_thread():
                self._timer = None
                self._outbox.flush()
                self._draw_status()
                self._schedule()


def _show_widget(text: str) -> None:
    with suppress(Exception):  # it must not cost the job its result
        from ipyray.cells import live_widgets

        live_widgets.show(text)


def _status_bundle(text: str, fraction: float | None) -> dict[str, str]:
    if fraction is None:
        return {"text/plain": text}
    share = min(1.0, max(0.0, fraction))
    bar = "#" * int(share * 20)
    return {
        "text/plain": f"[{bar:-<20}] {text}",
        "text/html": f'<label><progress value="{share:.4f}" max="1"></progress> '
        f'<code class="tex2jax_ignore mathjax_ignore">{html.escape(text)}</code></label>',
    }
