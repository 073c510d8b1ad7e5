"""Events as flat rows, for a DataFrame or a table."""

from collections.abc import Callable
from typing import Any

from ipyray_runtime.explain.phrases import OUTCOMES, place, processes, short_name
from ipyray_runtime.record.events import Event, Subject
from ipyray_runtime.record.redaction import redact

_IN_COLUMNS = ("time", "node", "node_name", "subject", "pid")
_IDS = ("key", "worker", "owner_worker", "actor", "job", "target", "because_of")
_SPELLINGS: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(_IDS, lambda key: key[:12]),
    **dict.fromkeys(("others", "largest"), processes),
    **dict.fromkeys(("log", "output"), lambda lines: lines[-1]),
    "maker": short_name,
    "stack": lambda stack: " < ".join(map(place, stack[:4])),
    "holders": lambda holders: ", ".join(short_name(holder.subject) for holder in holders),
    "outcome": lambda outcome: OUTCOMES[outcome],
}


def flat(event: Event) -> dict[str, Any]:
    fields = vars(event)
    subject: Subject | None = fields.get("subject")
    details = {
        name: _SPELLINGS.get(name, _plain)(value)
        for name, value in fields.items()
        if name not in _IN_COLUMNS and (value or (name == "returncode" and value == 0))
    }
    return {
        "time": event.time,
        "kind": type(event).__name__,
        "node": fields.get("node_name", ""),
        "name": redact(short_name(subject)) if subject else "",
        "cell": (subject and subject.cell_number) or None,
        "pid": fields.get("pid") or None,
        "detail": redact("; ".join(f"{name}: {text}" for name, text in details.items())),
    }


def _plain(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else str(value)[:300]
