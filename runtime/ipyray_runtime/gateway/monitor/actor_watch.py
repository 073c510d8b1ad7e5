"""Follows every actor on the cluster, and records the deaths of those that plain Ray made.

The deaths of ipyray's own actors are recorded by `Deaths`, when the gateway asks about them.
"""

import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field, replace

from cachetools import FIFOCache

from ipyray_runtime.explain.causes import cause_of
from ipyray_runtime.explain.causes.node import node_cause
from ipyray_runtime.gateway.monitor.cluster_watch import ClusterWatch
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.gateway.monitor.worker_exits import WorkerExits
from ipyray_runtime.gateway.monitor.worker_index import WorkerIndex, actor_subject, owner_of
from ipyray_runtime.gateway.table_store import TableStore
from ipyray_runtime.gateway.work.actor import Replica
from ipyray_runtime.gateway.work.actors import Actors
from ipyray_runtime.protocol.rows import ActorRow
from ipyray_runtime.record import events as ev
from ipyray_runtime.record import logs
from ipyray_runtime.record.facts import ActorFacts, NoAnswer
from ipyray_runtime.record.probe_log import may_fail

DEAD_ACTORS_SHOWN = 1000


@dataclass
class WatchedActor:
    facts: ActorFacts
    subject: ev.Subject
    first_seen: float = field(default_factory=time.time)
    maker: ev.Subject | None = None
    ours: bool = False
    restarts: int = 0  # ipyray's own, each of which is a new actor to Ray
    cause: str = ""
    incident: str = ""


@dataclass
class ActorWatch:
    actors: Actors
    tables: TableStore
    cluster_watch: ClusterWatch
    recorder: Recorder
    workers: WorkerIndex
    exits: WorkerExits
    on_death: Callable[[ev.ActorEnded, str], Coroutine[None, None, None]] = field(init=False)
    by_id: dict[str, WatchedActor] = field(default_factory=dict)
    _dead: FIFOCache[str, None] = field(default_factory=lambda: FIFOCache(DEAD_ACTORS_SHOWN))

    def key_of(self, replica: Replica) -> str:
        """Ray's id. Only the record has that of one which a new gateway found dead."""
        if replica.ray:
            return replica.ray.id
        history, subject = self.recorder.history(), actor_subject(replica)
        started = history.last(ev.ActorStarted, subject=subject)
        if started and not history.has(ev.ActorEnded, key=started.actor):
            return started.actor
        ended = history.last(ev.ActorEnded, subject=subject)
        return ended.key if ended else replica.id

    def adopt(self, replica: Replica) -> None:
        key, subject = self.key_of(replica), actor_subject(replica)
        actor = self.by_id.setdefault(key, WatchedActor(ActorFacts(key), subject))
        actor.subject, actor.maker, actor.ours = subject, None, True
        actor.restarts = replica.restarts
        self._publish(actor)

    async def catch_up(self) -> None:
        history = self.recorder.history()
        began = history.all(ev.GatewayStarted)[0].time
        for facts in await self.cluster_watch.gcs.actors():
            actor = self.by_id.get(facts.id)
            if actor and actor.facts.state == "dead":
                continue
            missed = facts.ended > began and not history.all(ev.ActorEnded, key=facts.id)
            if actor or facts.state != "dead" or missed:
                self.update(facts)

    def update(self, facts: ActorFacts) -> None:
        actor = self.by_id.get(facts.id)
        if actor is None:
            actor = self.by_id[facts.id] = WatchedActor(ActorFacts(facts.id), _plain(facts))
            if not facts.class_name:
                self.recorder.spawn("actor", self._ask_names(actor))
        before = actor.facts
        if before.state == "dead" and (facts.state == "dead" or facts.restarts <= before.restarts):
            return
        # An update leaves out the names, and that of a death may leave out the place.
        steady = ("name", "class_name", "owner_worker", "node", "worker", "pid", "started")
        left_out = {key: getattr(before, key) for key in steady if not getattr(facts, key)}
        actor.facts = facts = facts._replace(**left_out)
        if not actor.ours:
            actor.subject = _plain(facts)
            actor.maker = actor.maker or self.workers.subjects.get(facts.owner_worker)
        if facts.state == "alive" and (before.state != "alive" or before.worker != facts.worker):
            self._started(actor, facts)
        elif facts.state == "dead" or (facts.state == "restarting" and before.state == "alive"):
            self._ended(actor, facts)
        self._publish(actor)

    def explained(self, loss: ev.ActorEnded) -> None:
        if actor := self.by_id.get(loss.key):
            cause = cause_of(loss, self.recorder.history())
            actor.cause, actor.incident = cause.clause, cause.key
            self._publish(actor)

    async def _ask_names(self, actor: WatchedActor) -> None:
        with may_fail("asking for an actor's name", NoAnswer):
            if full := await self.cluster_watch.gcs.actor(actor.facts.id):
                actor.facts = actor.facts._replace(
                    name=full.name, class_name=full.class_name, owner_worker=full.owner_worker
                )
                if not actor.ours:
                    actor.subject = _plain(full)
                self._publish(actor)

    def _started(self, actor: WatchedActor, facts: ActorFacts) -> None:
        self.workers.note(facts.worker, facts.node, facts.pid, actor.subject)
        if self.recorder.history().all(ev.ActorStarted, actor=facts.id, pid=facts.pid):
            return  # under an earlier gateway
        started = ev.ActorStarted(
            **self.cluster_watch.where(facts.node),
            actor=facts.id,
            subject=actor.subject,
            pid=facts.pid,
            restarts=facts.restarts + actor.restarts,
        )
        self.recorder.add(started, routine=True)

    def _ended(self, actor: WatchedActor, facts: ActorFacts) -> None:
        if facts.state == "dead":
            self._dead.pop(facts.id, None)
            if len(self._dead) == self._dead.maxsize:
                key, _ = self._dead.popitem()
                if self.by_id[key].facts.state == "dead":  # Ray may have started it again
                    del self.by_id[key]
                    self.tables.drop("actors", key)
            self._dead[facts.id] = None
        if actor.ours:
            if (replica := self.actors.replica(facts.id)) and not replica.running:
                replica.died(None)
            return
        loss = ev.ActorEnded(
            **self.cluster_watch.where(facts.node),
            key=facts.id,
            subject=actor.subject,
            maker=actor.maker,
            reason=facts.reason,
            detail=logs.without_guesses(facts.detail)[-1000:],
            worker=facts.worker,
            pid=facts.pid,
            owner_worker=facts.owner_worker if facts.reason == "owner" else "",
            again=facts.state == "restarting",
        )
        if facts.reason == "asked":
            self._record(replace(loss, detail="ray.kill() was called on it"), facts.owner_worker)
        else:
            self.recorder.spawn("actor", self._examine(loss, facts.owner_worker))

    async def _examine(self, loss: ev.ActorEnded, owner: str) -> None:
        if loss.reason in ("unused", "owner") and await self._went_with_its_node(loss):
            loss = replace(loss, reason="", detail="", owner_worker="")
        elif loss.reason == "unused":
            loss = replace(loss, detail="")
        elif loss.reason == "owner":
            await self.exits.finish(owner, self.workers.nodes.get(owner, ""))
        elif loss.reason != "startup":
            await self.exits.finish(loss.worker, loss.node)
        cause = cause_of(loss, self.recorder.history())
        if cause.kind == "asked" and loss.reason not in ("unused", "owner"):
            loss = replace(loss, reason="asked", detail=cause.clause)
        elif cause.kind == "unknown" and logs.GROUP_REMOVED.search(loss.detail):
            loss = replace(loss, reason="asked", detail="its placement group was removed")
        self._record(loss, owner)

    async def _went_with_its_node(self, loss: ev.ActorEnded) -> bool:
        """Its maker may fail, and let go of it, before Ray has declared the node dead."""
        await self.exits.finish("", loss.node)
        lost = node_cause(self.recorder.history(), loss.node)
        return bool(lost and lost.settled and lost.time <= loss.time)

    def _record(self, loss: ev.ActorEnded, owner: str) -> None:
        normal = cause_of(loss, self.recorder.history()).normal
        self.recorder.add(loss, routine=normal)
        self.explained(loss)
        if not normal:
            self.recorder.spawn("dead helper", self.on_death(loss, owner))

    def _publish(self, actor: WatchedActor) -> None:
        facts = actor.facts
        row: ActorRow = {
            "id": facts.id,
            "name": _row_name(actor),
            "class_name": "%%actor" if actor.ours else facts.class_name,
            "state": facts.state,
            "node": facts.node,
            "pid": facts.pid,
            "started": facts.started or actor.first_seen,
            "ended": (facts.ended or time.time()) if facts.state == "dead" else None,
            "restarts": facts.restarts + actor.restarts,
            "cause": actor.cause,
            "incident": actor.incident,
            "owner": owner_of(actor.subject if actor.ours else actor.maker),
        }
        if facts.id in self.by_id:
            self.tables.put("actors", facts.id, row)


def _plain(facts: ActorFacts) -> ev.Subject:
    return ev.Subject("actor", facts.name or facts.class_name or facts.id[:8])


def _row_name(actor: WatchedActor) -> str:
    if not actor.ours:
        return actor.facts.name
    rank = actor.subject.label.partition(" ")[2]
    return actor.subject.name + (rank and f"[{rank}]")
