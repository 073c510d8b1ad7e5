"""Why a whole cluster, or its gateway, was lost."""

from dataclasses import replace

from ipyray_runtime.explain.causes.allocation import allocation_cause
from ipyray_runtime.explain.causes.cause import FROZEN, Cause, log_step, quoted
from ipyray_runtime.explain.causes.node import node_cause
from ipyray_runtime.explain.explanation import Step
from ipyray_runtime.explain.history import History
from ipyray_runtime.explain.phrases import clock, exit_of, sentence
from ipyray_runtime.record import events as ev

_ROLES = {"gcs_server": "its GCS (Ray's head process)", "gateway": "its gateway"}
_START_AGAIN = "%cluster start makes a new one; the notebook's variables are safe"
_RECENT = 60.0


def cluster_cause(history: History, contact: ev.ContactLost | None = None) -> Cause | None:
    """What ended the cluster, or keeps it from answering. None if the record shows nothing."""
    states = contact.processes if contact else {}
    found = _ended(history) or _silent(history, states, contact.time if contact else 0)
    if contact is None:
        return found and _on_head(found, history)
    if found is None and (reaped := _gateway_end(history, contact.time)):
        found = _reaped(reaped, "run the cell again: actors and sweeps on disk outlive a gateway")
    if found is None and states and set(states.values()) == {"gone"}:
        clause = "all its processes are gone and left no note, as after a restart of the machine"
        found = _cause(contact.time, clause, _START_AGAIN)
    if found is None:
        seen = ", ".join(f"{role} {state}" for role, state in states.items())
        advice = "check the network and the gateway's machine; the next cell tries again"
        found = _cause(contact.time, f"{contact.symptom}; why is unknown", advice)
        saw = Step("saw", seen or "its processes are on another machine")
        found = replace(found, kind="unknown", steps=(saw,))
    return _on_head(found, history)


def gateway_cause(history: History, moment: float) -> Cause:
    """For what a gateway held when it was replaced."""
    advice = "run the cell that made it again"
    if reaped := history.last(ev.ProcessEnded, moment, role="gateway", asked=False):
        clause = f"the gateway, which held it, {exit_of(reaped.returncode).text}"
        return replace(_reaped(reaped, advice), clause=clause)
    started = history.last(ev.GatewayStarted, moment)
    clause = "the gateway, which held it, was replaced; why is unknown"
    return _cause(started.time if started else moment, clause, advice)


def _ended(history: History) -> Cause | None:
    if allocation := history.last(ev.AllocationEnded):
        return allocation_cause(allocation)
    stopped = history.last(ev.ClusterStopped)
    if reaped := history.last(ev.ProcessEnded, role="gcs_server", asked=False):
        return _reaped(reaped, _START_AGAIN)
    head = history.last(ev.NodeJoined, node_name="head") or history.last(
        ev.ProcessEnded, node_name="head", role="raylet"
    )
    lost = node_cause(history, head.node) if head else None
    if lost and lost.settled and not lost.normal and not (stopped and stopped.time < lost.time):
        return replace(lost, advice=(_START_AGAIN, *lost.advice))
    if stopped:
        cause = _cause(stopped.time, f"it was stopped: {stopped.reason}", _START_AGAIN)
        return replace(cause, kind="asked", normal=True)
    return None


def _silent(history: History, states: dict[str, str], moment: float) -> Cause | None:
    silent = history.last(ev.ControlSilent)
    if silent and any(back.time > silent.time for back in history.all(ev.ControlBack)):
        silent = None

    moment = silent.since if silent else moment
    if silent and silent.state:
        states = {"gcs_server": silent.state} | states
    advice = "if it does not come back, %cluster restart"
    for role, name in _ROLES.items():
        if states.get(role) == "stopped":
            return _cause(moment, f"{name} {FROZEN}", advice)
    if silent is None:
        return None
    if silent.refused or states.get("gcs_server") == "gone":
        clause = f"{_ROLES['gcs_server']} has ended: nothing listens on its port"
        return _cause(moment, clause, "start Ray's head again, then %cluster attach")
    return _cause(moment, f"{_ROLES['gcs_server']} has not answered since {clock(moment)}", advice)


def _gateway_end(history: History, moment: float) -> ev.ProcessEnded | None:
    reaped = history.last(ev.ProcessEnded, moment + 5, role="gateway", asked=False)
    return reaped if reaped and reaped.time > moment - _RECENT else None


def _reaped(reaped: ev.ProcessEnded, advice: str) -> Cause:
    how, fate = exit_of(reaped.returncode)
    evidence = quoted(reaped.log_name, reaped.log) if how != "killed" else ""
    because = Step("because", f"process {reaped.pid} {fate} at {clock(reaped.time)}", evidence)
    cause = _cause(reaped.time, f"{_ROLES[reaped.role]} {fate}", advice)
    return replace(cause, title=f"Cluster: {cause.clause}", steps=(because, *log_step(reaped.log)))


def _cause(moment: float, clause: str, advice: str) -> Cause:
    key = f"cluster/{moment:.3f}"
    return Cause(key, "cluster", moment, clause, sentence(clause), advice=(advice,))


def _on_head(cause: Cause, history: History) -> Cause:
    head = history.last(ev.Sample, node_name="head")
    return replace(cause, node=head.node) if head and not (cause.node or cause.normal) else cause
