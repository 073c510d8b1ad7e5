"""Makes a command for a sweep's loop of what a user or a button gave."""

import json
import uuid
from typing import Any, Literal

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol.sweeps_pb2 import SweepCommand

Name = Literal[
    "start", "resume", "recover", "pause", "stop", "add", "enqueue", "stop_trial", "retry", "delete"
]
MOST_SAMPLES = 1_000_000


def make(run: str, name: Name, **fields: Any) -> SweepCommand:
    count, trial = fields.get("count"), fields.get("trial")
    if name == "add" and not (type(count) is int and 0 < count <= MOST_SAMPLES):
        raise IpyrayError(f"add takes a whole number from 1 to {MOST_SAMPLES}, not {count!r}")
    if name == "stop_trial" and not (type(trial) is int and abs(trial) < 2**63):
        raise IpyrayError(f"a trial is named by its number, not by {trial!r}")
    fields |= {key: json.dumps(fields[key]) for key in ("settings", "config") if key in fields}
    kind = SweepCommand.Kind.Value(name.upper())
    return SweepCommand(request=uuid.uuid4().hex, run=run, kind=kind, **fields)
