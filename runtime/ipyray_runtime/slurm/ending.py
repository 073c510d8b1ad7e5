"""Slurm's cause for an allocation's end.

While a job is COMPLETING, squeue hides the cause, and some minutes later it forgets the job. But
slurmstepd writes the cause into the job's output at once, and there it stays.
"""

import re

from ipyray_runtime.record.events import AllocationEnded
from ipyray_runtime.slurm.commands import JobStatus, number_of

# Why a sweep is paused.
SWEEP_PAUSED = "it was paused before Slurm's time limit"
SWEEP_GOES_ON = f"{SWEEP_PAUSED}, and goes on in the job's next allocation"
# The lines that the job's own process writes.
ENDED = "ipyray: ended:"
TIME_IS_UP = "ipyray: going back into the queue, at the time limit"
NOT_REQUEUED = "ipyray: not requeued:"
_SIGNALLED = r"\*\*\* JOB \d+ ON \S+ CANCELLED AT \S+ "
_SIGNS = (
    ("TIMEOUT", rf"{TIME_IS_UP}|{_SIGNALLED}DUE TO TIME LIMIT"),
    ("PREEMPTED", rf"{_SIGNALLED}DUE TO PREEMPTION"),
    ("NODE_FAIL", rf"{_SIGNALLED}DUE TO NODE FAILURE"),
    ("REQUEUED", rf"{_SIGNALLED}DUE TO JOB REQUEUE"),
    ("CANCELLED", _SIGNALLED),
    ("OUT_OF_MEMORY", r"oom[-_]kill events?\S* in StepId=\d+\.batch|Exceeded job memory limit"),
)
_SPECIFIC = ("TIMEOUT", "PREEMPTED", "NODE_FAIL", "OUT_OF_MEMORY", "DEADLINE", "BOOT_FAIL")


def is_signalled(output: str) -> bool:
    return bool(re.search(_SIGNALLED, output))


def sign_in(output: str) -> tuple[str, str]:
    """The state that the output shows, and the line that shows it; both empty if none does."""
    for state, pattern in _SIGNS:
        if line := re.search(rf"^.*({pattern}).*", output, re.M):
            return state, line[0].strip()
    return "", ""


def own_reason(output: str) -> str:
    found = re.search(rf"^{ENDED} (.*)", output, re.M | re.S)
    return found[1].partition("\nslurmstepd")[0].strip() if found else ""


def allocation_end(job: str, number: int, output: str, status: JobStatus | None) -> AllocationEnded:
    state, line = sign_in(output)
    requeued = bool(status and status.restarts > number) or state == "REQUEUED"
    if status is None or status.state == "FORGOTTEN":
        state = state or (status.state if status else "")
        requeued |= TIME_IS_UP in output and NOT_REQUEUED not in output
    elif requeued:
        state = state or "REQUEUED"
    elif status.state in _SPECIFIC and state in ("", "CANCELLED"):
        state = status.state
    elif status.has_ended:
        state = state or status.state
    evidence = line or "\n".join(output.partition(ENDED)[0].strip().splitlines()[-5:])
    return AllocationEnded(
        job=number_of(job),
        state=state,
        requeued=requeued,
        reason=own_reason(output)[-2000:],
        evidence=evidence[-1000:],
    )
