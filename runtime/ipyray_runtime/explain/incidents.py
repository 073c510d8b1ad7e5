"""Groups losses by root cause, and explains each group."""

from collections import defaultdict
from dataclasses import dataclass, field

from ipyray_runtime.explain.causes import cause_of
from ipyray_runtime.explain.causes.cause import Cause, before
from ipyray_runtime.explain.causes.cluster import gateway_cause
from ipyray_runtime.explain.causes.node import node_cause
from ipyray_runtime.explain.causes.worker import worker_cause
from ipyray_runtime.explain.explanation import Explanation, Step
from ipyray_runtime.explain.history import History
from ipyray_runtime.explain.phrases import clock, full_name, listing, sentence, short_name
from ipyray_runtime.record import events as ev
from ipyray_runtime.record import logs

_AFTER_OWNER_SECONDS = 2.0
_AGAIN_ADVICE = {
    "cell": "--retries 1 would run it again",
    "job": "--retries 1 would run it again",
    "trial": "--retries 1 would run such trials again",
    "actor": "add --restarts 1",
    "call": "add --restarts 1",
    "value": "run the cell that made it again",
}


@dataclass
class Incident:
    """A root cause, and what was lost to it."""

    cause: Cause
    losses: list[ev.Loss] = field(default_factory=list)

    @property
    def normal(self) -> bool:
        """An exit that was asked for, and that took nothing else with it."""
        meant = all(loss.reason in ("asked", "unused") for loss in self.losses)
        ours = any(loss.subject.notebook for loss in self.losses)
        if self.cause.kind == "node":
            return self.cause.normal and not self.losses
        return self.cause.normal and (meant or not ours)


def incidents(history: History) -> dict[str, Incident]:
    """By the key of their cause, oldest first."""
    causes = [node_cause(history, one.node) for one in history.all(ev.NodeDied)]
    causes += [node_cause(history, one.node) for one in history.all(ev.ProcessEnded, role="raylet")]
    gateways = history.all(ev.ProcessEnded, role="gateway", asked=False)
    causes += [gateway_cause(history, one.time) for one in gateways]
    found = {cause.key: Incident(cause) for cause in causes if cause}
    for loss in history.all(ev.Loss):
        cause = cause_of(loss, history)
        if cause.key not in found:
            # A loss through its owner words the cause at one remove.
            direct = worker_cause(history, loss.owner_worker) if loss.reason == "owner" else None
            found[cause.key] = Incident(direct if direct and direct.key == cause.key else cause)
        found[cause.key].losses.append(loss)
    for ended in history.all(ev.WorkerEnded):
        # A task of plain Ray's, which Ray may have run again without a word.
        if not history.all(ev.Loss, worker=ended.worker) and not node_cause(history, ended.node):
            own = worker_cause(history, ended.worker)
            if own and not own.normal and not _followed_its_owner(ended, history):
                found.setdefault(own.key, Incident(own))
    return dict(sorted(found.items(), key=lambda item: item[1].cause.time))


def _followed_its_owner(ended: ev.WorkerEnded, history: History) -> bool:
    """A raylet terminates the workers that it has leased to a process that has just ended."""
    if ended.subject or not logs.TERMINATED.search(ended.detail):
        return False
    return any(
        abs(other.time - ended.time) < _AFTER_OWNER_SECONDS
        and not logs.TERMINATED.search(other.detail)
        for other in history.all(ev.WorkerEnded)
    )


def explain_loss_of(loss: ev.Loss, history: History, others: list[ev.Loss]) -> Explanation:
    cause = cause_of(loss, history)
    error, verb = "WorkerDied", "lost its worker"
    if loss.reason == "store":
        error, verb = "IpyrayError", "failed"
    elif isinstance(loss, ev.ValueLost):
        error, verb = "ObjectLost", "was lost"
    elif isinstance(loss, ev.ActorEnded) or (isinstance(loss, ev.RunLost) and loss.actor):
        error, verb = "ActorDied", "ended" if cause.normal else "died"
    subject = loss.subject
    steps = list(cause.steps)
    if subject.kind == "call":
        steps.insert(0, Step("during", full_name(subject)))
        actor = isinstance(loss, ev.RunLost) and history.last(ev.ActorEnded, key=loss.actor)
        unrecorded = subject._replace(kind="actor", label="", cell_number=0)
        subject = actor.subject if actor else unrecorded
    if loss.output:
        # A worker's log holds its stderr too.
        repeated = [("log", line) for line in loss.output]
        steps = [one for one in steps if (one.label, one.text.split("\n")[-1]) not in repeated]
        steps.append(Step("output", "\n".join(loss.output[-4:])))
    if loss.again:
        restarted = "it was restarted, and its state was reset"
        steps.append(Step("since", restarted if subject.kind == "actor" else "it was run again"))
    advice = list(cause.advice)
    if subject.notebook and not (loss.again or cause.normal) and cause.kind in ("node", "crash"):
        advice.insert(cause.kind == "crash", _AGAIN_ADVICE[subject.kind])
    made = f", made by {full_name(loss.maker)}," if loss.maker and loss.reason != "owner" else ""
    rest = [one for one in others if not _is_same_loss(one, loss)]
    summary = f"{full_name(subject)}{made} {verb} at {clock(loss.time)} because {cause.clause}."
    return Explanation(
        sentence(summary),
        cause.kind,
        "" if loss.reason in ("asked", "unused") else error,
        (*steps, *closing(history, cause, rest, advice)),
        loss.time,
    )


def explain_incident(incident: Incident, history: History) -> Explanation:
    cause = incident.cause
    if incident.losses and cause.kind != "node" and (len(incident.losses) == 1 or not cause.normal):
        first = min(incident.losses, key=lambda loss: (loss.reason == "owner", not loss.output))
        return explain_loss_of(first, history, incident.losses)
    steps = (*cause.steps, *closing(history, cause, incident.losses, list(cause.advice), "lost"))
    return Explanation(f"{cause.title} ({clock(cause.time)}).", cause.kind, "", steps, cause.time)


def closing(
    history: History, cause: Cause, others: list[ev.Loss], advice: list[str], label: str = "also"
) -> list[Step]:
    steps = [] if cause.normal else list(before(history, cause))
    if others:
        steps.append(Step("ended" if cause.kind == "asked" else label, _list_losses(others)))
    if advice:
        steps.append(Step("next", "; ".join(advice)))
    return steps


def _is_same_loss(one: ev.Loss, other: ev.Loss) -> bool:
    """An actor and the call that it was in count once."""
    ids = {one.key, getattr(one, "actor", "")} & {other.key, getattr(other, "actor", "")}
    return bool(ids - {""})


def _list_losses(losses: list[ev.Loss]) -> str:
    dead_actors = {loss.key for loss in losses if isinstance(loss, ev.ActorEnded)}
    groups: dict[tuple[ev.Subject, bool], list[str]] = defaultdict(list)
    for loss in losses:
        if not (isinstance(loss, ev.RunLost) and loss.actor in dead_actors):
            groups[loss.subject._replace(label=""), loss.again].append(loss.subject.label)
    phrases = []
    for (subject, again), labels in groups.items():
        if len(labels) == 1 or subject.kind == "call":
            name = short_name(subject._replace(label=labels[0]))
        elif all(" " in label for label in labels):
            numbers = list(dict.fromkeys(label.partition(" ")[2] for label in labels))
            plural = f"{labels[0].partition(' ')[0]}{'s' * (len(numbers) > 1)} {listing(numbers)}"
            name = short_name(subject._replace(label=plural))
        else:
            name = f"{short_name(subject)}, {len(labels)} times"
        fate = "lost" if not again else "restarted" if subject.kind == "actor" else "retried"
        phrases.append(f"{name} ({fate})")
    return ", ".join(phrases[:20]) + (f" and {len(phrases) - 20} more" if phrases[20:] else "")
