"""`%why`, as a pure function of the record."""

import difflib
import functools
from dataclasses import dataclass, replace

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.explain.causes import cause_of
from ipyray_runtime.explain.causes.cause import Cause
from ipyray_runtime.explain.causes.cluster import cluster_cause
from ipyray_runtime.explain.causes.node import node_cause
from ipyray_runtime.explain.causes.worker import worker_cause
from ipyray_runtime.explain.explanation import Explanation, Step
from ipyray_runtime.explain.history import History
from ipyray_runtime.explain.incidents import (
    Incident,
    closing,
    explain_incident,
    explain_loss_of,
    incidents,
)
from ipyray_runtime.explain.phrases import OUTCOMES, clock, full_name, listing, sentence
from ipyray_runtime.explain.symptoms import explain_failure, explain_look, warning
from ipyray_runtime.record import events as ev

_NOW = 3.0  # a look this recent is the present
_CLOSING = ("before", "also", "next")


def explain(history: History, name: str = "", notebook: str = "") -> Explanation:
    """The named thing, or else the last failure. An empty `notebook` stands for all."""
    explainer = _Explainer(history, notebook)
    return explainer.named(name) if name else explainer.last()


def explain_death(history: History, key: str) -> Explanation | None:
    """Of the loss with this key, or of the worker with this id."""
    return _Explainer(history, "").death(key)


def explain_cluster(history: History, contact: ev.ContactLost | None) -> Explanation | None:
    cause = cluster_cause(history, contact)
    if cause is None:
        return None
    name = f"The cluster `{contact.cluster}`" if contact else "The cluster"
    verb = "ended" if cause.normal else "was lost"
    return Explanation(
        f"{name} {verb} at {clock(cause.time)} because {cause.clause}.",
        cause.kind,
        "" if cause.normal and not contact else "ClusterLost",
        (*cause.steps, *closing(history, cause, [], list(cause.advice))),
        contact.time if contact else cause.time,
    )


@dataclass
class _Explainer:
    history: History
    notebook: str

    @functools.cached_property
    def incidents(self) -> dict[str, Incident]:
        return incidents(self.history)

    def is_mine(self, subject: ev.Subject) -> bool:
        return not self.notebook or subject.notebook in ("", self.notebook)

    def last(self) -> Explanation:
        history = self.history
        found = [self.incident(one) for one in self.troubles()[-1:]]
        failed = [one for one in history.all(ev.RunFailed) if self.is_mine(one.subject)]
        found += [self.failure(one) for one in failed[-1:]]
        looks = [one for one in history.all(ev.Looked) if self.is_mine(one.subject)]
        found += filter(None, map(self.wait, looks[-20:]))
        lost = explain_cluster(history, history.last(ev.ContactLost))
        if lost and (lost.error or not found):
            found.append(lost)
        nothing = Explanation("Nothing has failed on this cluster.")
        last = max(found, key=lambda explanation: explanation.time or 0, default=nothing)
        later = [one for one in history.all(ev.Pressure) if one.time > (last.time or 0) + _NOW]
        warned = (Step("warned", f"at {clock(one.time)}: {warning(one)}") for one in later[-3:])
        return replace(last, steps=(*last.steps, *warned))

    def wait(self, seen: ev.Looked) -> Explanation | None:
        """A wait or a silence that still lasts, or that the user gave up on."""
        explanation, ended = explain_look(seen), self.history.last(ev.JobEnded, job=seen.job)
        if explanation.cause == "none" or (ended and ended.outcome != "cancelled"):
            return None
        since = [Step("since", f"it was cancelled at {clock(ended.time)}")] if ended else []
        return replace(explanation, steps=(*explanation.steps, *since))

    def troubles(self) -> list[Incident]:
        """Abnormal incidents that touched this notebook or the cluster, by their latest loss."""
        found = [
            incident
            for incident in self.incidents.values()
            if not incident.normal
            and (
                incident.cause.kind in ("node", "cluster")
                or not incident.losses
                or any(self.is_mine(loss.maker or loss.subject) for loss in incident.losses)
            )
        ]
        return sorted(found, key=lambda one: one.losses[-1].time if one.losses else one.cause.time)

    def incident(self, incident: Incident) -> Explanation:
        mine = [loss for loss in incident.losses if self.is_mine(loss.maker or loss.subject)]
        # What raised an error in the notebook comes before what merely went with it.
        raised = [loss for loss in mine if not isinstance(loss, ev.ActorEnded)]
        named = [loss for loss in mine if loss.subject.notebook]
        if chosen := raised or named or mine:
            loss = ([one for one in chosen if isinstance(one, ev.RunLost)] or chosen)[-1]
            if isinstance(chosen[-1], ev.ValueLost) and chosen[-1].time > loss.time + _NOW:
                loss = chosen[-1]
            return replace(self.loss(loss), time=mine[-1].time)
        return explain_incident(incident, self.history)

    def loss(self, loss: ev.Loss) -> Explanation:
        incident = self.incidents[cause_of(loss, self.history).key]
        return explain_loss_of(loss, self.history, [] if incident.normal else incident.losses)

    def failure(self, failed: ev.RunFailed) -> Explanation:
        """An error that only reports a death is told by that death."""
        death = self.death(failed.because_of) if failed.because_of else None
        if death is None:
            return explain_failure(failed, self.history)
        during = Step("so", f"{full_name(failed.subject)} failed at {clock(failed.time)}")
        steps = sorted((*death.steps, during), key=lambda one: one.label in _CLOSING)
        return replace(death, steps=tuple(steps), time=failed.time)

    def death(self, key: str) -> Explanation | None:
        loss = self.history.last(ev.Loss, key=key) or self.history.last(ev.Loss, worker=key)
        if loss:
            return self.loss(self.with_output(loss))
        cause = worker_cause(self.history, key)
        return self.of_cause(cause) if cause else None

    def of_cause(self, cause: Cause) -> Explanation:
        return explain_incident(self.incidents.get(cause.key) or Incident(cause), self.history)

    def named(self, name: str) -> Explanation:
        about = [
            event
            for event in self.history.all(ev.Event)
            if (subject := getattr(event, "subject", None))
            and not isinstance(event, ev.WorkerEnded)
            and self.is_mine(subject)
        ]
        if own := [event for event in about if name in _names(event)]:
            return self.latest_use(_without_replaced(own))
        nodes = self.history.all(ev.NodeEvent)
        for event in reversed(nodes):
            if name == event.node_name or (len(name) >= 6 and event.node.startswith(name)):
                return self.node(event)
        names = {_subject(event).name for event in about} | {event.node_name for event in nodes}
        known = sorted(names - {""})
        hint = f"It knows {listing([f'`{one}`' for one in known], 12)}." if known else ""
        if close := difflib.get_close_matches(name, known, 1):
            hint = f"Did you mean `{close[0]}`?"
        raise IpyrayError(f"The record has nothing named `{name}`. {hint}".strip())

    def node(self, event: ev.NodeEvent) -> Explanation:
        if cause := node_cause(self.history, event.node):
            return self.of_cause(cause)
        warned = self.history.all(ev.Pressure, node=event.node)[-3:]
        steps = tuple(Step("warned", warning(one)) for one in warned)
        return Explanation(f"Nothing has gone wrong with node {event.node_name}.", steps=steps)

    def latest_use(self, events: list[ev.Event]) -> Explanation:
        """A name can be used again: its latest use counts, and its trouble before its health."""
        latest = events[-1]
        present = explain_look(latest) if isinstance(latest, ev.Looked) else None
        if present and present.cause != "none":
            return present
        trouble = self.last_trouble(events)
        if trouble is None:
            own = [one for one in events if not getattr(one, "maker", None)] or events
            return present or self.health(own[-1])
        if present:
            return replace(trouble, steps=(*trouble.steps, Step("now", present.summary)))
        return trouble

    def last_trouble(self, events: list[ev.Event]) -> Explanation | None:
        of_jobs = ev.JobEnded | ev.Looked | ev.RunFailed | ev.RunLost
        jobs = [one.job for one in events if isinstance(one, of_jobs)]
        is_actor = not any(_subject(one).kind in ("job", "trial") for one in events[-3:])
        for event in reversed(events):
            if isinstance(event, ev.ValueKept | ev.JobStarted):
                return None
            if isinstance(event, ev.ActorStarted) and not event.restarts and event.subject.notebook:
                return None
            if not is_actor and jobs and getattr(event, "job", jobs[-1]) != jobs[-1]:
                return None
            if isinstance(event, ev.Loss):
                # Of many actors of one class, those that ended normally do not count.
                if event.subject.notebook or not cause_of(event, self.history).normal:
                    return self.loss(self.with_output(event))
            elif isinstance(event, ev.RunFailed):
                return self.failure(event)
        return None

    def with_output(self, loss: ev.Loss) -> ev.Loss:
        """The call that an actor died in knows more than the actor's own entry."""
        calls = self.history.all(ev.RunLost, actor=loss.key, worker=loss.worker)
        return replace(calls[-1], again=loss.again) if calls else loss

    def health(self, event: ev.Event) -> Explanation:
        name, when = sentence(full_name(_subject(event))), clock(event.time)
        if isinstance(event, ev.Loss):
            return self.loss(event)
        if isinstance(event, ev.JobEnded):
            return Explanation(f"{name} {OUTCOMES[event.outcome]} at {when}.", time=event.time)
        if isinstance(event, ev.ValueReleased):
            return Explanation(f"{name} was released at {when}.", "asked", time=event.time)
        if lost := explain_cluster(self.history, None):
            return replace(lost, summary=f"{name} went with its cluster. {lost.summary}")
        verb = "was kept" if isinstance(event, ev.ValueKept) else "started"
        node = getattr(event, "node_name", "")
        summary = f"{name} {verb}{node and f' on {node}'} at {when}"
        return Explanation(f"{summary}, and nothing has gone wrong with it.", time=event.time)


def _without_replaced(events: list[ev.Event]) -> list[ev.Event]:
    """While an actor lives, the end of the one before it, or of a failed successor, is no news."""
    ended = [one for one in events if isinstance(one, ev.ActorEnded)]
    started = {one.actor for one in events if isinstance(one, ev.ActorStarted)}
    if not started - {one.key for one in ended}:
        return events
    asked = {id(one) for one in ended if one.subject.notebook and one.reason == "asked"}
    return [one for one in events if id(one) not in asked]


def _subject(event: ev.Event) -> ev.Subject:
    subject: ev.Subject = event.subject  # type: ignore[attr-defined]
    return subject


def _names(event: ev.Event) -> tuple[str, ...]:
    """A sweep's name also finds the actors that its trials made."""
    maker: ev.Subject | None = getattr(event, "maker", None)
    return (_subject(event).name, *([maker.name] if maker else []))
