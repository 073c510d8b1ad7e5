"""Explains trouble in which nothing died: an error, a long wait, a silence."""

from ipyray_runtime.explain.causes.cause import STORE_ADVICE, STORE_FULL
from ipyray_runtime.explain.causes.reported import FILES, reported_cause
from ipyray_runtime.explain.explanation import Explanation, Step
from ipyray_runtime.explain.gpus import gpu_failure
from ipyray_runtime.explain.history import History
from ipyray_runtime.explain.phrases import (
    amounts,
    clock,
    duration,
    full_name,
    listing,
    place,
    sentence,
    short_name,
    size,
    telling_frames,
)
from ipyray_runtime.record import events as ev
from ipyray_runtime.record import logs

CAUSE_OF_ERROR = {
    "ClusterLost": "cluster",
    "Unschedulable": "unschedulable",
    "NotSerializable": "serialization",
    "RemoteTimeout": "timeout",
}


def explain_failure(failed: ev.RunFailed, history: History) -> Explanation:
    first, *rest = failed.message.strip().splitlines() or [""]
    opening = sentence(f"{full_name(failed.subject)} failed at {clock(failed.time)}")
    cause = CAUSE_OF_ERROR.get(failed.error, "exception")
    summary = f"{opening}: {first}" if first else f"{opening}."
    steps = [Step("because", "\n".join(line.strip() for line in rest[:12]))] if rest else []
    if reported := reported_cause(failed.message):
        clause = reported.clause(history, failed.node, failed.pid, failed.time)
        cause, summary = reported.kind, f"{opening} because its process {clause}."
        steps = [Step("saw", first), Step("next", reported.advice)]
    elif kind := logs.gpu_error(failed.message):
        state = history.last(ev.GpuFailed, failed.time, pid=failed.pid, node=failed.node)
        recent = state if state and failed.time - state.time < 1 else None
        clause, steps = gpu_failure(kind, failed.subject, recent)
        cause, summary, steps = kind, f"{opening} because {clause}.", [Step("saw", first), *steps]
    elif logs.STORE_FULL.search(failed.error + failed.message):
        cause, summary = "store", f"{opening} because {_full_store(failed, history)}."
        steps = [Step("saw", first), Step("next", STORE_ADVICE)]
    elif cause == "timeout":
        seen = history.last(ev.Looked, failed.time, job=failed.job, subject=failed.subject)
        steps += _look_steps(seen) if seen else []
    elif cause == "exception":
        where = f" on {failed.node_name}" if failed.node_name else ""
        steps.insert(0, Step("because", f"its own code raised this{where}; nothing died"))
        if failed.subject.kind == "cell":
            steps.append(Step("next", "%debug opens the frame that failed"))
    return Explanation(summary, cause, failed.error, tuple(steps), failed.time)


def _full_store(failed: ev.RunFailed, history: History) -> str:
    sample = history.last(ev.Sample, failed.time + 2, node=failed.node)
    figures = ""
    if sample and sample.store_total:
        figures = f" ({size(sample.store_used or 0)} of {size(sample.store_total)} in use)"
    return f"the object store of {failed.node_name or 'its node'}{figures} {STORE_FULL}"


def explain_look(seen: ev.Looked) -> Explanation:
    name, where = sentence(full_name(seen.subject)), f" on {seen.node_name}" * bool(seen.node_name)
    if seen.state == "idle":
        return Explanation(f"{name} is alive{where}, and idle.", time=seen.time)
    if seen.state == "queued" or seen.needs:
        wait = f"has waited {duration(seen.seconds)}" if seen.state == "queued" else "is waiting"
        wanted = f" for {amounts(seen.needs)}" if seen.needs else " to start"
        if seen.state == "running":
            wanted = f" for Ray work that cannot start without {amounts(seen.needs)}"
        holders = listing([short_name(holder.subject) for holder in seen.holders])
        summary = f"{name} {wait}{wanted}" + (f", held by {holders}." if holders else ".")
        cause = "waiting"
    else:
        summary = f"{name} has run for {duration(seen.seconds)}{where}"
        silent = seen.silent_for >= 5
        summary += f", and has been silent for {duration(seen.silent_for)}." if silent else "."
        cause = "silent" if silent else "none"
    return Explanation(summary, cause, "", tuple(_look_steps(seen)), seen.time)


def _look_steps(seen: ev.Looked) -> list[Step]:
    steps = []
    for subject, resources, is_idle in seen.holders[:6]:
        holds = f"{full_name(subject)} holds {amounts(resources)}"
        steps.append(Step("because", f"{holds}, and is idle" if is_idle else holds))
    steps += [Step("at", place(frame)) for frame in telling_frames(seen.stack)]
    if seen.gaps:
        steps.append(Step("saw", seen.gaps))
    idle = [holder.subject for holder in seen.holders if holder.idle]
    if idle:
        release = f"%actor kill {idle[0].name}" if idle[0].notebook else "ray.kill() on its handle"
        steps.append(Step("next", f"an idle actor never gives way: {release}, or ask for less"))
    return steps


def warning(pressure: ev.Pressure, process: str = "") -> str:
    node = pressure.node_name
    match pressure.resource:
        case "files":
            return (
                f"Open files are running out: {process or 'a process'} (pid {pressure.pid} on "
                f"{node}) has {pressure.used} open, of a limit of {pressure.limit}. "
                f"{sentence(FILES.advice)}."
            )
        case "memory":
            largest = listing([f"{one.name} {size(one.memory)}" for one in pressure.largest[:3]])
            return (
                f"Memory is running low on {node}: {size(pressure.used)} is in use, and Ray kills "
                f"workers at {size(pressure.limit)}." + (largest and f" Largest: {largest}.")
            )
        case "store":
            return (
                f"The object store of {node} ({size(pressure.limit)}) is full, and is spilling to "
                f"disk ({size(pressure.used)} so far), which is slow. See %cluster memory."
            )
