"""Why a node was lost, down to its raylet's fate."""

from typing import NamedTuple

from ipyray_runtime.explain.causes.cause import FROZEN, Cause, log_step, quoted
from ipyray_runtime.explain.causes.reported import reported_cause
from ipyray_runtime.explain.explanation import Step
from ipyray_runtime.explain.history import History
from ipyray_runtime.explain.phrases import clock, exit_of, signalled
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.logs import fatal_signal

_ON_PURPOSE = {
    "stopped": "its raylet was told to stop",
    "preempted": "its machine was preempted by the provider",
    "idle": "the autoscaler removed it as idle",
}


class _Fate(NamedTuple):
    text: str
    on_purpose: bool = False
    crashed: bool = False


def node_cause(history: History, node: str) -> Cause | None:
    """None while the node is well."""
    if not node:
        return None
    reaped = history.last(ev.ProcessEnded, node=node, role="raylet")
    died = history.last(ev.NodeDied, node=node)
    silent = history.last(ev.NodeSilent, node=node)
    if silent and (back := history.last(ev.NodeBack, node=node)) and back.time > silent.time:
        silent = None
    if not (latest := died or silent or reaped):
        return None

    name = latest.node_name
    log = reaped if reaped and reaped.log else history.last(ev.NodeLog, node=node)
    lines = log.log if log else ()
    fate, on_purpose, crashed = _fate(reaped, died, silent, lines)
    frozen = bool(silent and silent.state == "stopped")
    moment = min(one.time for one in (reaped, died, silent) if one)
    if silent and (frozen or not reaped):
        moment = silent.since
    settled = bool(reaped or died or (silent and silent.refused))

    steps = [
        Step("because", f"node {name} stopped answering at {clock(moment)}"),
        Step("because", fate, quoted(log.log_name, lines) if log and crashed else ""),
    ]
    if frozen and died:
        steps.append(Step("then", f"Ray declared it dead at {clock(died.time)}"))
    if not (on_purpose or steps[1].evidence):
        steps += log_step(lines) or [Step("last log", "its raylet's log could not be read")]
    lost = "was lost" if settled else "is not answering"
    return Cause(
        key=f"node/{node}",
        kind="node",
        time=moment,
        clause=f"its node {name} {lost}: {fate}",
        title=f"Node {name} {lost}: {fate}",
        fate=fate,
        node=node,
        steps=tuple(steps),
        advice=() if on_purpose else (f"full logs: %cluster logs {name}",),
        normal=on_purpose,
        settled=settled,
    )


def _fate(
    reaped: ev.ProcessEnded | None,
    died: ev.NodeDied | None,
    silent: ev.NodeSilent | None,
    log: tuple[str, ...],
) -> _Fate:
    # A frozen raylet is later ended as a matter of course, which is not what went wrong.
    if silent and silent.state == "stopped":
        return _Fate(f"its raylet {FROZEN}")
    signal = fatal_signal("\n".join(log))
    end = exit_of(reaped.returncode) if reaped else signalled(signal) if signal else None
    if end and reaped and reaped.asked and not (died and died.time < reaped.time - 1):
        text = f"it was ended on request (its raylet {end.text})"
        return _Fate(text, on_purpose=True, crashed=end.kind == "crashed")
    if died and died.reason != "unexpected":
        return _Fate(_ON_PURPOSE[died.reason], on_purpose=died.reason != "preempted")
    if silent and silent.state == "running" and died and not (reaped and reaped.time < died.time):
        return _Fate("its raylet was running, but did not answer Ray's health checks in time")
    after = f" after it {reported.phrase}" if (reported := reported_cause(*log)) else ""
    if end:
        return _Fate(f"its raylet {end.text}{after}", crashed=end.kind == "crashed")
    if silent and (silent.refused or silent.state == "gone"):
        return _Fate(f"its raylet ended{after}, with no signal logged, and its machine stayed up")
    return _Fate("nothing more came from it; whether it froze, went down or was cut off is unknown")
