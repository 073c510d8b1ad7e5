"""Events as flat rows, for a DataFrame or a table."""

from typing import Any

from ipyray_runtime.explain.phrases import place, processes, short_name
from ipyray_runtime.record.events import Event, Subject
from ipyray_runtime.record.redaction import redact

_IN_COLUMNS = ("time", "node", "node_name", "subject", "pid")
_IDS = ("key", "worker", "owner_worker", "actor", "job", "target", "because_of")


def flat(event: Event) -> dict[str, Any]:
    fields = vars(event)
    subject: Subject | None = fields.get("subject")
    details = {
        name: _spelled(name, value)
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


def _spelled(name: str, value: Any) -> str:
    if name in _IDS:
        return str(value[:12])
    if name == "maker":
        return short_name(value)
    if name == "stack":
        return " < ".join(map(place, value[:4]))
    if name in ("others", "largest"):
        return processes(value)
    if name == "holders":
        return ", ".join(short_name(holder.subject) for holder in value)
    if name in ("log", "output"):
        return str(value[-1])
    return f"{value:.1f}" if isinstance(value, float) else str(value)[:300]
