"""How explanations spell times, sizes and the user's things."""

import signal
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Literal, NamedTuple

from humanfriendly import format_size

from ipyray_runtime.record.events import Frame, Process, Subject

OUTCOMES = {"done": "finished", "failed": "failed", "cancelled": "was cancelled", "ended": "ended"}
_SIGNALS = {number.value: number.name for number in signal.Signals}
_FAULTS = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE", "SIGTRAP", "SIGSYS")
_NOT_THE_USERS = ("/site-packages/", "/lib/python3", "/ipyray_runtime/", "<frozen ", "ray/_")
_PLUMBING = ("/ipyray_runtime/", "/IPython/", "/ray/_private/workers/", "/ray/util/tracing/")


def clock(moment: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(moment))


def size(count: float) -> str:
    return str(format_size(int(float(f"{count:.3g}"))))


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def listing(words: Sequence[str], limit: int = 6) -> str:
    if len(words) > limit:
        words = [*words[:limit], f"{len(words) - limit} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def amounts(resources: Mapping[str, float]) -> str:
    def amount(name: str, count: float) -> str:
        if name == "memory":
            return f"{size(count)} of memory"
        if name in ("CPU", "GPU"):
            return f"{count:g} {name}{'' if count == 1 else 's'}"
        if name.startswith("accelerator_type:"):
            return f"the GPU type {name.partition(':')[2]}"
        return f"{count:g} of `{name}`"

    return listing([amount(name, count) for name, count in resources.items()])


class ProcessExit(NamedTuple):
    kind: Literal["exited", "crashed", "killed"]
    text: str  # follows "its raylet"


def ending(returncode: int) -> str:
    return exit_of(returncode).text


def exit_of(returncode: int) -> ProcessExit:
    if returncode >= 0:
        return ProcessExit("exited", f"ended with exit code {returncode}")
    return signalled(_SIGNALS.get(-returncode, f"signal {-returncode}"))


def signalled(name: str) -> ProcessExit:
    if name in _FAULTS:
        return ProcessExit("crashed", f"crashed with {name}")
    return ProcessExit("killed", f"was killed by {name}")


def short_name(subject: Subject) -> str:
    name, label = f"`{subject.name}`", subject.label
    cell = f"cell {subject.cell_number}" if subject.cell_number else "the remote cell"
    match subject.kind:
        case "cell":
            return f"{label} of {cell}" if label else cell
        case "job" if not subject.notebook:
            return label
        case "job":
            job = f"the job {name}" if subject.name else "a background job"
            return f"{label} of {job}" if label else job
        case "trial":
            return f"{label} of {name}" if label else f"the sweep {name}"
        case "call":
            return f"the call `{subject.name}.{label}`" if label else f"the cell on {name}"
        case "value":
            return f"the value {name}"
        case "actor" if not subject.notebook:
            return f"the Ray actor {name}"
        case "actor":
            return f"{label} of {name}" if label else name


def full_name(subject: Subject) -> str:
    if subject.kind == "cell" or not subject.cell_number:
        return short_name(subject)
    return f"{short_name(subject)} (cell {subject.cell_number})"


def processes(found: Iterable[Process]) -> str:
    return ", ".join(f"{one.name} (pid {one.pid}) {size(one.memory)}" for one in found)


def is_users(frame: Frame) -> bool:
    return bool(frame.source) or not any(mark in frame.file for mark in _NOT_THE_USERS)


def telling_frames(stack: Sequence[Frame]) -> list[Frame]:
    """The innermost frame, then the user's own, without the runner's."""
    users = [frame for frame in stack if is_users(frame)]
    innermost = [
        frame
        for frame in stack[:1]
        if not is_users(frame) and not (users and any(mark in frame.file for mark in _PLUMBING))
    ]
    return list(dict.fromkeys([*innermost, *users]))[:6]


def place(frame: Frame) -> str:
    file = frame.file
    if file.startswith("/"):
        file = "/".join(PurePath(file).parts[-1 if is_users(frame) else -2 :])
    function = "" if frame.function == "<module>" else f", in {frame.function}"
    return f"{file}, line {frame.line}{function}" + (f": {frame.source}" if frame.source else "")


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
