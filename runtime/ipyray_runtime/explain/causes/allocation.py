"""Why Slurm ended a cluster's job."""

from ipyray_runtime.explain.causes.cause import Cause
from ipyray_runtime.explain.explanation import Step
from ipyray_runtime.explain.phrases import sentence
from ipyray_runtime.record.events import AllocationEnded

_AGAIN = "%cluster restart gets a new allocation, in which sweeps go on"
# By Slurm's state: what became of the job, the kind of cause, and how to keep it from recurring.
_STATES = {
    "TIMEOUT": ("reached its time limit", "timeout", "a longer --time, or --requeue N for sweeps"),
    "DEADLINE": ("could not end by its deadline", "timeout", ""),
    "CANCELLED": ("was cancelled, as by scancel", "asked", ""),
    "PREEMPTED": ("was preempted by another job", "cluster", "--requeue N for sweeps"),
    "OUT_OF_MEMORY": ("ran out of memory", "memory", "a larger --memory"),
    "NODE_FAIL": ("ended in a node failure", "node", "--requeue N for sweeps"),
    "BOOT_FAIL": ("got a node that did not boot", "node", ""),
    "REQUEUED": ("was put back into the queue", "cluster", ""),
    "FAILED": ("failed", "startup", ""),
    "FORGOTTEN": ("has ended, and Slurm no longer knows how", "unknown", ""),
}


def in_words(ended: AllocationEnded) -> str:
    if ended.reason and ended.is_own:
        return f"its Slurm job {ended.job} ended: {ended.reason}"
    return f"its Slurm job {ended.job} {_STATES.get(ended.state, ('has ended',))[0]}"


def allocation_cause(ended: AllocationEnded) -> Cause:
    _, kind, remedy = _STATES.get(ended.state, ("", "cluster", ""))
    advice = [_AGAIN, *[f"consider {remedy}"] * bool(remedy)]
    if ended.requeued:
        advice = ["the job is back in the queue, and the next remote cell waits for it"]
    clause = in_words(ended)
    steps = (Step("slurm", ended.evidence),) if ended.evidence else ()
    key = f"cluster/{ended.time:.3f}"
    return Cause(key, kind, ended.time, clause, sentence(clause), steps=steps, advice=tuple(advice))
