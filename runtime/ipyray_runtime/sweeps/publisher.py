"""Sends a run's changed rows to the gateway, a few times a second."""

import time

from ipyray_runtime.sweeps import tables
from ipyray_runtime.sweeps.host import Link
from ipyray_runtime.sweeps.journal import Writer

PAUSE_SECONDS = 0.15
_ROWS_PER_LINE = 250


class Publisher:
    def __init__(self, writer: Writer, link: Link) -> None:
        self.waiting_for = ""
        self._writer = writer
        self._link = link
        self._next = 0.0
        self._running: set[int] = set()
        self._began = time.monotonic()
        self._finished_before = self._finished()
        writer.changed.update(range(len(writer.ledger.trials)))

    def publish(self, *, at_once: bool = False) -> None:
        """Call it only straight after a commit."""
        now, ledger = time.monotonic(), self._writer.ledger
        if now < self._next and not at_once:
            return
        if not (at_once or self._writer.changed or now > self._next + 1):
            return
        self._next = now + PAUSE_SECONDS
        numbers = sorted(self._writer.changed | self._running)  # A running trial's time goes on.
        self._writer.changed.clear()
        self._running = {n for n in numbers if ledger.trials[n].state == "running"}
        rows = [tables.trial_row(ledger.trials[n], ledger, live=True) for n in numbers]
        while len(rows) > _ROWS_PER_LINE:
            self._link.send(trials=rows[-_ROWS_PER_LINE:])
            del rows[-_ROWS_PER_LINE:]
        row = tables.sweep_row(ledger, True, self._seconds_left(now))
        if row["state"] == "running" and not (self._running or row["detail"]):
            row["detail"] = self.waiting_for
        self._link.send(sweep=row, trials=rows)

    def _finished(self) -> int:
        return self._writer.ledger.total - tables.unfinished(self._writer.ledger)

    def _seconds_left(self, now: float) -> float | None:
        ledger = self._writer.ledger
        status = ledger.status
        estimates = [] if status.budget is None else [max(0.0, status.budget - status.spent)]
        if finished := self._finished() - self._finished_before:
            estimates.append((now - self._began) / finished * tables.unfinished(ledger))
        return min(estimates, default=None) if status.state == "running" else None
