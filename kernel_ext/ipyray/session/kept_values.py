"""Whether a kept value is still on its cluster. A view's button can release it at any time."""

import threading
import time
from collections.abc import Iterable
from typing import Literal, NamedTuple

from cachetools import LRUCache

from ipyray import session
from ipyray.session import lifetime
from ipyray.session.connection import Connection, in_thread
from ipyray_runtime.protocol import gateway_pb2 as pb

# A cell that shows a thousand Refs asks once, and a frozen cluster holds it up only once.
_FRESH_SECONDS = 2.0
_ANSWER_SECONDS = 1.0


class _Answer(NamedTuple):
    cell: int
    time: float
    asked: set[str]
    gone: set[str]


_answers: dict[str, _Answer] = {}
_outlines: LRUCache[str, str] = LRUCache(20_000)
_outlines_lock = threading.Lock()


def note_outlines(values: Iterable[pb.KeptValue]) -> None:
    for value in values:
        with _outlines_lock:
            _outlines[value.key] = value.outline


def outline_of(key: str) -> str:
    with _outlines_lock:
        return _outlines.get(key, "")


def state_of(cluster: str, key: str) -> Literal["kept", "released", "left"]:
    """A cluster that does not answer is taken to have it still."""
    current = session.current()
    connection = current.joined(cluster)
    if connection is None or not connection.cluster.is_running():
        _answers.pop(cluster, None)
        return "left"
    cell, answer = current.shell.execution_count if current.shell else 0, _answers.get(cluster)
    fresh = answer and answer.cell == cell and time.monotonic() - answer.time < _FRESH_SECONDS
    if not (answer and fresh and key in answer.asked):
        answer = _answers[cluster] = _ask(connection, cell)
    return "released" if key in answer.gone else "kept"


def _ask(connection: Connection, cell: int) -> _Answer:
    asked, gone = lifetime.tracked_keys(), set[str]()

    def ask() -> None:
        gone.update(asked - {row["id"] for row in connection.client.rows("objects")})

    in_thread(ask).join(_ANSWER_SECONDS)
    return _Answer(cell, time.monotonic(), asked, gone)
