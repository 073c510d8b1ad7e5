"""Why a worker's process ended, from its own evidence."""

from dataclasses import replace

from ipyray_runtime.explain.causes.cause import REPORT_ADVICE, Cause
from ipyray_runtime.explain.causes.reported import reported_cause
from ipyray_runtime.explain.explanation import Step
from ipyray_runtime.explain.history import History
from ipyray_runtime.explain.phrases import (
    exit_of,
    place,
    processes,
    signalled,
    size,
    telling_frames,
)
from ipyray_runtime.record import events as ev
from ipyray_runtime.record import logs

_SIGKILL = -9


def worker_cause(history: History, worker: str) -> Cause | None:
    if not worker:
        return None
    if kill := history.last(ev.MemoryKill, worker=worker):
        return _memory_kill(kill)
    ended = history.last(ev.WorkerEnded, worker=worker)
    if ended is None:
        return None
    base = Cause(f"worker/{worker}", "crash", ended.time, clause="", title="", node=ended.node)
    if asked := history.last(ev.KillAsked, ended.time + 1, target=worker):
        return replace(base, kind="asked", clause=asked.why, title="Ended on request", normal=True)
    if ended.exit_type.startswith("INTENDED"):
        clause = f"it was ended in good order ({_first_sentence(ended.detail)})"
        return replace(base, kind="asked", clause=clause, title="Ended normally", normal=True)
    if ended.returncode == _SIGKILL and ended.kernel_memory_kills:
        return _kernel_kill(base, ended, history)
    if ended.returncode is None and (announced := logs.ANNOUNCED_EXIT.search(ended.detail)):
        ended = replace(ended, returncode=int(announced[1]))
    return _with_reported(_crash(base, ended), ended, history)


def _crash(base: Cause, ended: ev.WorkerEnded) -> Cause:
    process = f"process {ended.pid} on {ended.node_name}"
    steps = [Step("at", place(frame)) for frame in telling_frames(ended.stack)]
    if ended.log:
        steps.append(Step("log", "\n".join(ended.log[-4:])))
    if ended.returncode is None and not ended.fatal:
        saw = [ended.gaps or "Ray does not report exit statuses, and its log names no signal"]
        if ended.detail:
            saw.append(f"Ray said: {_first_sentence(ended.detail)}")
        return replace(
            base,
            kind="unknown",
            clause="its process ended, and how is unknown",
            title=f"A worker on {ended.node_name} ended for an unknown reason",
            steps=(Step("because", f"{process} vanished"), Step("saw", "; ".join(saw)), *steps),
            advice=(REPORT_ADVICE,),
        )
    how, fate = signalled(ended.fatal) if ended.returncode is None else exit_of(ended.returncode)
    advice: tuple[str, ...]
    if how == "crashed":
        meaning = "native code (a C extension, ctypes, a driver) failed"
        advice = ("check the native call at that line, and its library's version",)
        if not ended.stack:
            meaning, advice = f"{meaning}, and left no Python stack", ()
    elif how == "killed":
        meaning, advice = "a person or a program sent that signal", ()
    elif logged := logs.last_exception(ended.log):
        fate, meaning, advice = f"{fate}, after it logged {logged}", "its code chose to exit", ()
    else:
        meaning = "its code ended the process itself, as os._exit() or exit() in C does"
        advice = ("raise an exception in place of exiting",)
    return replace(
        base,
        clause=f"its process {fate}",
        title=f"A worker on {ended.node_name} {fate}",
        steps=(Step("because", f"{process} {fate}: {meaning}"), *steps),
        advice=advice,
    )


def _with_reported(cause: Cause, ended: ev.WorkerEnded, history: History) -> Cause:
    if not (reported := reported_cause(ended.detail, *ended.log)):
        return cause
    clause = reported.clause(history, ended.node, ended.pid, ended.time)
    return replace(
        cause,
        kind=reported.kind,
        clause=f"{cause.clause} after it {clause}",
        title=f"A worker on {ended.node_name} {clause}",
        steps=(*cause.steps[:1], Step("because", f"it {clause}"), *cause.steps[1:]),
        advice=(reported.advice,),
    )


def _memory_kill(kill: ev.MemoryKill) -> Cause:
    node = kill.node_name or "its node"
    share = f"its process used {size(kill.process_memory)}" if kill.process_memory else ""
    whole = "Ray gave no figures"
    if kill.used and kill.total:
        whole = f"{node} was using {size(kill.used)} of {size(kill.total)}"
    limit = f", past Ray's limit of {size(kill.threshold)}" if kill.threshold else ""
    killed = f"process {kill.pid}" if kill.pid else "its worker before any of its code ran"
    steps = [Step("because", f"Ray's memory monitor killed {killed}: {whole}{limit}")]
    if kill.others:
        steps.append(Step("others", processes(kill.others[:4])))
    advice = "work in smaller pieces, or ask for --memory so that less shares the node"
    if kill.others and not kill.pid:
        advice = f"free what {kill.others[0].name} holds, which is the most on {node}"
    elif kill.others and kill.process_memory and kill.others[0].memory > kill.process_memory:
        advice = f"free what {kill.others[0].name} holds, which is more than this process used"
    return Cause(
        key=f"memory/{kill.node}/{kill.used or kill.worker}",
        kind="memory",
        time=kill.time,
        clause=f"{node} ran out of memory: " + ", and ".join(filter(None, [share, whole])),
        title=f"{node} ran out of memory",
        node=kill.node,
        steps=tuple(steps),
        advice=(advice,),
    )


def _kernel_kill(base: Cause, ended: ev.WorkerEnded, history: History) -> Cause:
    sample = history.last(ev.Sample, ended.time + 1, node=ended.node)
    whole = f" of the node's {size(sample.memory_total)}" if sample and sample.memory_total else ""
    used = f"it had reached {size(ended.peak_memory or 0)}{whole}"
    counted = f"when Linux counted an out-of-memory kill on {ended.node_name}"
    steps = [Step("because", f"process {ended.pid} got SIGKILL in the second {counted}")]
    if seen := history.last(ev.Pressure, ended.time, node=ended.node, resource="memory"):
        others = [one for one in seen.largest if one.pid != ended.pid]
        steps += [Step("others", processes(others[:4]))] if others else []
    return replace(
        base,
        kind="memory",
        clause=f"it ran out of memory, and Linux killed it (SIGKILL): {used}",
        title=f"Linux killed a worker on {ended.node_name} that was out of memory",
        steps=tuple(steps),
        advice=("work in smaller pieces, or raise the machine's or the container's memory",),
    )


def _first_sentence(text: str) -> str:
    known = logs.without_guesses(text).partition(" Traceback")[0]
    return known.strip().partition("\n")[0][:240].rstrip(".")
