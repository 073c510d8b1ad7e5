"""Why a node was lost, down to its raylet's fate."""

from ipyray_runtime.explain.causes.cause import Cause, log_step, quoted
from ipyray_runtime.explain.explanation import Step
from ipyray_runtime.explain.history import History
from ipyray_runtime.explain.phrases import clock, ending, signalled
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.logs import fatal_signal

_ON_PURPOSE = {
    "stopped": "its raylet was told to stop",
    "preempted": "its machine was preempted by the provider",
    "idle": "the autoscaler removed it as idle",
}


def node_cause(history: History, node: str) -> Cause | None:
    """None while the node is well."""
    if not node:
        return None
    reaped = history.last(ev.ProcessEnded, node=node, role="raylet")
    died = history.last(ev.NodeDied, node=node)
    silent = history.last(ev.NodeSilent, node=node)
    if silent and (back := history.last(ev.NodeBack, node=node)) and back.time > silent.time:
        silent = None
    if not (witnessed := died or silent or reaped):
        return None

    name = witnessed.node_name
    log = reaped if reaped and reaped.log else history.last(ev.NodeLog, node=node)
    lines = log.log if log else ()
    fate, on_purpose = _fate(reaped, died, silent, lines)
    frozen = bool(silent and silent.state == "stopped")
    moment = min(one.time for one in (reaped, died, silent) if one)
    if silent and (frozen or not reaped):
        moment = silent.since
    settled = bool(reaped or died or (silent and silent.refused))

    steps = [
        Step("because", f"node {name} stopped answering at {clock(moment)}"),
        Step("because", fate, quoted(log.log_name, lines) if log and "crashed" in fate else ""),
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
) -> tuple[str, bool]:
    """What happened to the raylet, and whether someone meant it."""
    # A frozen raylet is later ended as a matter of course, which is not what went wrong.
    if silent and silent.state == "stopped":
        return "its raylet is frozen (stopped by a signal such as SIGSTOP, or a debugger)", False
    if reaped and reaped.asked and not (died and died.time < reaped.time - 1):
        return f"it was ended on request (its raylet {ending(reaped.returncode)})", True
    if died and died.reason != "unexpected":
        return _ON_PURPOSE[died.reason], died.reason != "preempted"
    if silent and silent.state == "running" and died and not (reaped and reaped.time < died.time):
        return "its raylet was running, but did not answer Ray's health checks in time", False
    if reaped:
        return f"its raylet {ending(reaped.returncode)}{_files(log)}", False
    if name := fatal_signal("\n".join(log)):
        return f"its raylet {signalled(name)}{_files(log)}", False
    if silent and (silent.refused or silent.state == "gone"):
        return (
            f"its raylet ended{_files(log)}, with no signal logged, and its machine stayed up",
            False,
        )
    return (
        "nothing more came from it; whether it froze, went down or was cut off is unknown",
        False,
    )


def _files(log: tuple[str, ...]) -> str:
    return " after it ran out of open files" if "Too many open files" in "".join(log) else ""
