"""Causes that a process names itself, in its log or in the error that it raises."""

from collections.abc import Callable
from typing import NamedTuple

from ipyray_runtime.explain.history import History
from ipyray_runtime.record import events as ev
from ipyray_runtime.record import logs


class ReportedCause(NamedTuple):
    kind: str  # a key of `logs.REPORTED`, which has the text that gives it away
    phrase: str  # follows "its process"
    advice: str
    figures: Callable[[History, str, int, float], str] | None = None

    def clause(self, history: History, node: str, pid: int, moment: float) -> str:
        figures = f" ({self.figures(history, node, pid, moment)})" if self.figures else ""
        return self.phrase + figures


def _open_files(history: History, node: str, pid: int, moment: float) -> str:
    seen = history.last(ev.Pressure, moment + 5, pid=pid, node=node, resource="files")
    return f"{seen.used} open, of a limit of {seen.limit}" if seen else "its limit is unknown"


FILES = ReportedCause(
    "files",
    "ran out of open files",
    "close files and sockets when done (`with open(...)`), or raise `ulimit -n`",
    _open_files,
)
_CAUSES = [FILES]


def reported_cause(*texts: str) -> ReportedCause | None:
    return next((one for one in _CAUSES if logs.REPORTED[one.kind] in "".join(texts)), None)
