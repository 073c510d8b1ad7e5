"""Whether a kept value is still on its cluster. A view's button can release it at any time."""

import time
from typing import Literal, NamedTuple

from ipyray import session
from ipyray.session import lifetime
from ipyray.session.connection import Connection, in_thread

# A cell that shows a thousand Refs asks once, and a frozen cluster holds it up only once.
_FRESH_SECONDS = 2.0
_ANSWER_SECONDS = 1.0


class _Answer(NamedTuple):
    cell: int
    time: float
    asked: set[str]
    gone: set[str]


_answers: dict[str, _Answer] = {}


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
