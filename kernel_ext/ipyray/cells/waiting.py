"""Waiting for a job in the foreground, where an interrupt stops the remote work."""

import contextlib
import signal
import threading

from ipyray.cells import prompts
from ipyray.cells.progress import Progress
from ipyray_runtime import sigint
from ipyray_runtime.client.gateway import Client, Events
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import ignored, suppress
from ipyray_runtime.protocol import SILENCE_SECONDS
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.ssh import tunnel

_CANCEL_SECONDS = 1.5
_UNANSWERED = (
    "The cluster did not answer, so the work may still be running. It is cancelled within 30 s of "
    "the {}'s return."
)


class _Interrupt:
    """Turns the first SIGINT into a cancellation, so that no event is torn or lost."""

    def __init__(self, client: Client, job: str, events: Events) -> None:
        self._client = client
        self._job = job
        self._events = events
        self.pressed = False

    def listening(self) -> contextlib.AbstractContextManager[None]:
        is_default = sigint.handler() is signal.default_int_handler
        return sigint.handled_by(self._on_signal) if is_default else contextlib.nullcontext()

    def relay(self, question: pb.Message, progress: Progress) -> None:
        """Prompt for a worker. Only an exception ends a prompt, so SIGINT raises meanwhile."""
        if self.pressed or question.part in progress.endings:
            return
        progress.output.prepare_for_prompt()
        with sigint.handled_by(signal.default_int_handler):
            try:
                answer = prompts.answer(question, progress.label(question.part))
            except KeyboardInterrupt:
                ignored()
                self.pressed = True
                self.cancel()
                return
        with suppress(IpyrayError):  # the job has ended meanwhile, and its events say how
            self._client.steer(pb.Steering(job=self._job, tell=[answer]))

    def cancel(self) -> None:
        def send() -> None:
            # A link that works may be slow.
            slow = not self._client.local and self._client.is_heard()
            steering = pb.Steering(job=self._job, cancel=True)
            try:
                self._client.steer(steering, SILENCE_SECONDS if slow else _CANCEL_SECONDS)
            except IpyrayError:
                ignored()
                self._events.close()

        threading.Thread(target=send, name="ipyray-cancel", daemon=True).start()

    def _on_signal(self, _number: int, _frame: object) -> None:
        if self._events.is_uploading:
            raise KeyboardInterrupt
        if tunnel.outage(self._client.cluster) and not self._client.is_heard():
            raise KeyboardInterrupt(_UNANSWERED.format("link"))  # also from a password's prompt
        if self.pressed:
            raise KeyboardInterrupt("Stopped waiting. None of the cell's changes came back.")
        self.pressed = True
        self.cancel()


def wait_for(client: Client, events: Events, progress: Progress) -> None:
    """Show the job's output until it has finished."""
    interrupt = _Interrupt(client, progress.job, events)
    try:
        with interrupt.listening(), progress.link.shown():
            for batch in events:
                progress.take(batch)
                while progress.questions:
                    interrupt.relay(progress.questions.pop(0), progress)
                if not progress.finished or progress.items:
                    progress.show_status(progress.output)
    except BaseException:
        events.close()
        interrupt.cancel()
        raise
    finally:
        if not progress.items:
            progress.output.clear_status()
    if progress.finished is None:
        raise KeyboardInterrupt(_UNANSWERED.format("cluster"))
    progress.interrupted = interrupt.pressed
