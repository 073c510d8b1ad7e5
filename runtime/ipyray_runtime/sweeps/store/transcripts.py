"""What each trial printed and displayed: one file of JSON lines, `[kind, text]`, per trial."""

import json
from pathlib import Path

from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.sweeps.store.runs import SweepRun, write_atomically

# A file that passes the limit keeps this much of its start, and of its end.
LIMIT_BYTES = 4 * 1024 * 1024
_KEPT_BYTES = LIMIT_BYTES // 4
_GAP = json.dumps([pb.Output.STDOUT, "\n[ipyray: output was left out here]\n"]).encode() + b"\n"


def _path(run: SweepRun, number: int) -> Path:
    return run.files / f"output-{number}"


def append(run: SweepRun, number: int, output: pb.Output) -> None:
    path = _path(run, number)
    with path.open("ab") as file:
        # The leading newline keeps a line that a crash cut short from spoiling this one.
        file.write(b"\n" + json.dumps([output.kind, output.text]).encode() + b"\n")
        size = file.tell()
    if size > LIMIT_BYTES:
        data = path.read_bytes()
        start = data[:_KEPT_BYTES].partition(_GAP)[0].rpartition(b"\n")[0]
        write_atomically(path, [start, b"\n", _GAP, data[-_KEPT_BYTES:].partition(b"\n")[2]])


def read(run: SweepRun, number: int) -> list[pb.Output]:
    path = _path(run, number)
    lines = path.read_bytes().splitlines() if path.exists() else []
    outputs = []
    for line in filter(None, lines):
        with suppress(ValueError):  # A crash has cut it short.
            kind, text = json.loads(line)
            outputs.append(pb.Output(kind=kind, text=text))
    return outputs


def as_text(outputs: list[pb.Output]) -> str:
    """As a terminal would leave it: a progress bar is one line."""
    parts: list[str] = []
    places: dict[str, int] = {}
    for output in outputs:
        if output.kind in (pb.Output.STDOUT, pb.Output.STDERR):
            parts.append(output.text)
        elif output.kind == pb.Output.CLEAR:
            parts, places = [], {}
        else:
            content = json.loads(output.text)
            text = content.get("data", {}).get("text/plain", "") + "\n"
            display = (content.get("transient") or {}).get("display_id", "")
            if output.kind == pb.Output.DISPLAY:
                places[display] = len(parts)
                parts.append(text)
            elif display and display in places:
                parts[places[display]] = text
    lines = "".join(parts).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
