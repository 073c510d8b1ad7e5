"""A root cause, and the state of its node just before."""

from dataclasses import KW_ONLY, dataclass

from ipyray_runtime.explain.explanation import Step
from ipyray_runtime.explain.history import History
from ipyray_runtime.record.events import Sample
from ipyray_runtime.record.logs import failure_line

LOOK_BACK = 60.0
REPORT_ADVICE = "keep the evidence with %why --report FILE"
# Ray refuses an object only when the disk will not take it either.
STORE_FULL = "is full, and so is the disk that it spills to"
STORE_ADVICE = (
    "release values in %cluster memory, restart with a larger --object-store, or free space on "
    "that disk (on a local cluster, that of IPYRAY_HOME): Ray stops at 95% full"
)
FROZEN = "is frozen (stopped by a signal such as SIGSTOP, or a debugger)"


@dataclass(frozen=True)
class Cause:
    key: str  # losses with one key are one incident
    kind: str  # see Explanation.cause
    time: float
    clause: str  # follows "... died because"
    title: str
    _: KW_ONLY
    fate: str = ""  # of a node: what became of its raylet
    node: str = ""
    steps: tuple[Step, ...] = ()
    advice: tuple[str, ...] = ()
    normal: bool = False
    settled: bool = True  # false while it may still pass


def quoted(log_name: str, lines: tuple[str, ...]) -> str:
    words = failure_line(lines)
    return f'{log_name}: "{words[:160]}"' if words else ""


def log_step(lines: tuple[str, ...]) -> tuple[Step, ...]:
    return (Step("last log", "\n".join(line[:120] for line in lines[-3:])),) if lines else ()


def before(history: History, cause: Cause) -> tuple[Step, ...]:
    samples = [
        sample
        for sample in history.all(Sample, node=cause.node)
        if cause.time - LOOK_BACK - 10 <= sample.time <= cause.time + 1
    ]
    figures = []
    memory = [
        one.memory_used / one.memory_total
        for one in samples
        if one.memory_used and one.memory_total
    ]
    if memory:
        figures.append(f"memory {memory[0]:.0%} -> {memory[-1]:.0%}")
    for last in samples[-1:]:
        if last.open_files is not None:
            limit = f" of {last.open_files_limit}" if last.open_files_limit else ""
            figures.append(f"open files {last.open_files}{limit}")
        if last.store_used is not None and last.store_total:
            figures.append(f"object store {last.store_used / last.store_total:.0%}")
        if (last.raylet_cpu_percent or 0) > 50:
            figures.append(f"raylet CPU {last.raylet_cpu_percent:.0f}%")
    if figures:
        return (Step("before", ", ".join(figures)),)
    return (Step("before", "no figures were recorded for its node"),) if cause.node else ()
