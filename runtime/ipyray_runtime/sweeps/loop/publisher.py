"""Sends a run's changed rows to the gateway, a few times a second."""

import json
import time

from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.sweeps.loop.pipe import GatewayPipe
from ipyray_runtime.sweeps.store import tables
from ipyray_runtime.sweeps.store.journal import JournalWriter

PAUSE_SECONDS = 0.15
_ROWS_PER_MESSAGE = 250


class Publisher:
    def __init__(self, writer: JournalWriter, pipe: GatewayPipe) -> None:
        self.waiting_for = ""
        self._writer = writer
        self._pipe = pipe
        self._next = 0.0
        self._running: set[int] = set()
        self._began = time.monotonic()
        self._finished_before = self._finished()
        writer.changed.update(range(len(writer.run_state.trials)))

    def publish(self, *, at_once: bool = False) -> None:
        """Call it only straight after a commit."""
        now, run_state = time.monotonic(), self._writer.run_state
        if now < self._next and not at_once:
            return
        if not (at_once or self._writer.changed or now > self._next + 1):
            return
        self._next = now + PAUSE_SECONDS
        # A running trial's time goes on, and a seed's row depends on its config's other seeds.
        configs = {number // run_state.size for number in self._writer.changed | self._running}
        numbers = [t.number for config in sorted(configs) for t in run_state.trials_of(config)]
        self._writer.changed.clear()
        self._running = {n for n in numbers if run_state.trials[n].state == "running"}
        rows = [tables.trial_row(run_state.trials[n], run_state, live=True) for n in numbers]
        while len(rows) > _ROWS_PER_MESSAGE:
            self._send(trials=rows[-_ROWS_PER_MESSAGE:])
            del rows[-_ROWS_PER_MESSAGE:]
        row = tables.sweep_row(run_state, True, self._seconds_left(now))
        if row["state"] == "running" and not (self._running or row["detail"]):
            row["detail"] = self.waiting_for
        self._send(sweep=row, trials=rows)

    def _send(self, **rows: object) -> None:
        self._pipe.send(spb.LoopMessage(rows=json.dumps(rows, allow_nan=False)))

    def _finished(self) -> int:
        run_state = self._writer.run_state
        return run_state.ended - run_state.inherited * run_state.size

    def _seconds_left(self, now: float) -> float | None:
        run_state = self._writer.run_state
        status = run_state.status
        estimates = [] if status.budget is None else [max(0.0, status.budget - status.spent)]
        if not status.unlimited and (finished := self._finished() - self._finished_before) > 0:
            estimates.append((now - self._began) / finished * (run_state.total - run_state.ended))
        return min(estimates, default=None) if status.state == "running" else None
