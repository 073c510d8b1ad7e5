"""Follows every actor on the cluster, and records the deaths of those that plain Ray made.

The deaths of ipyray's own actors are recorded by `Deaths`, when the gateway asks about them.
"""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

from ipyray_runtime.explain.causes import cause_of
from ipyray_runtime.explain.causes.node import node_cause
from ipyray_runtime.gateway.monitor.cluster_watch import ClusterWatch
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.gateway.monitor.worker_exits import WorkerExits
from ipyray_runtime.gateway.monitor.worker_index import (
    WorkerIndex,
    WorkerUse,
    actor_subject,
    owner_of,
)
from ipyray_runtime.gateway.table_store import TableStore
from ipyray_runtime.gateway.work.actor import Replica
from ipyray_runtime.gateway.work.actors import Actors
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol.rows import ActorRow
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.facts import ActorFacts, NoAnswer

DEAD_ACTORS_SHOWN = 1000


@dataclass
class Known:
    facts: ActorFacts
    met: float
    subject: ev.Subject
    maker: ev.Subject | None = None
    ours: bool = False
    restarts: int = 0  # ipyray's own, each of which is a new actor to Ray
    cause: str = ""
    incident: str = ""


class ActorWatch:
    def __init__(
        self,
        actors: Actors,
        tables: TableStore,
        cluster: ClusterWatch,
        recorder: Recorder,
        workers: WorkerIndex,
        exits: WorkerExits,
    ) -> None:
        self._own_actors, self._tables = actors, tables
        self._cluster, self._recorder = cluster, recorder
        self._workers, self._exits = workers, exits
        self.by_id: dict[str, Known] = {}
        self.on_death: Callable[[ev.ActorEnded, str], None] = lambda _loss, _owner: None
        self._dead: deque[str] = deque()

    def adopt(self, replica: Replica) -> None:
        assert replica.ray
        blank = ActorFacts(replica.ray.id, "starting", "", "", "", "", 0, 0, 0, 0, "", "", "")
        known = self.by_id.setdefault(blank.id, Known(blank, time.time(), actor_subject(replica)))
        known.subject, known.maker, known.ours = actor_subject(replica), None, True
        known.restarts = replica.restarts
        self._publish(known)

    async def catch_up(self) -> None:
        history = self._recorder.history()
        began = history.all(ev.GatewayStarted)[0].time
        for facts in await self._cluster.control.actors():
            known = self.by_id.get(facts.id)
            if known and known.facts.state == "dead":
                continue
            missed = facts.ended > began and not history.all(ev.ActorEnded, key=facts.id)
            if known or facts.state != "dead" or missed:
                self.hear(facts)

    def hear(self, facts: ActorFacts) -> None:
        known = self.by_id.get(facts.id)
        if known is None:
            known = self.by_id[facts.id] = Known(
                facts._replace(state=""), time.time(), _plain(facts)
            )
            if not facts.class_name:
                self._recorder.spawn("actor", self._ask_names(known))
        before = known.facts
        if before.state == "dead" and (facts.state == "dead" or facts.restarts <= before.restarts):
            return
        # An update leaves out the names, and that of a death may leave out the place.
        steady = ("name", "class_name", "owner_worker", "node", "worker", "pid", "started")
        facts = facts._replace(
            **{key: getattr(before, key) for key in steady if not getattr(facts, key)}
        )
        known.facts = facts
        if not known.ours:
            known.subject = _plain(facts)
            known.maker = known.maker or self._workers.last_subject(facts.owner_worker)
        if facts.state == "alive" and (before.state != "alive" or before.worker != facts.worker):
            self._started(known, facts)
        elif facts.state == "dead" or (facts.state == "restarting" and before.state == "alive"):
            self._ended(known, facts)
        self._publish(known)

    def explained(self, loss: ev.ActorEnded) -> None:
        if known := self.by_id.get(loss.key):
            cause = cause_of(loss, self._recorder.history())
            known.cause, known.incident = cause.clause, cause.key
            self._publish(known)

    async def _ask_names(self, known: Known) -> None:
        with suppress(NoAnswer):
            if full := await self._cluster.control.actor(known.facts.id):
                known.facts = known.facts._replace(
                    name=full.name, class_name=full.class_name, owner_worker=full.owner_worker
                )
                if not known.ours:
                    known.subject = _plain(full)
                self._publish(known)

    def _started(self, known: Known, facts: ActorFacts) -> None:
        self._workers.note(facts.worker, WorkerUse(known.subject, facts.node, facts.pid))
        if self._recorder.history().all(ev.ActorStarted, actor=facts.id, pid=facts.pid):
            return  # under an earlier gateway
        started = ev.ActorStarted(
            node=facts.node,
            node_name=self._cluster.name(facts.node),
            actor=facts.id,
            subject=known.subject,
            pid=facts.pid,
            restarts=facts.restarts + known.restarts,
        )
        self._recorder.add(started, routine=True)

    def _ended(self, known: Known, facts: ActorFacts) -> None:
        if facts.state == "dead":
            self._dead.append(facts.id)
            if len(self._dead) > DEAD_ACTORS_SHOWN:
                oldest = self._dead.popleft()
                if oldest in self.by_id and self.by_id[oldest].facts.state == "dead":
                    del self.by_id[oldest]
                    self._tables.drop("actors", oldest)
        if known.ours:
            if (replica := self._own_actors.replica(facts.id)) and not replica.running:
                replica.died(None)
            return
        loss = ev.ActorEnded(
            node=facts.node,
            node_name=self._cluster.name(facts.node),
            key=facts.id,
            subject=known.subject,
            maker=known.maker,
            reason=facts.reason,
            detail=facts.detail.partition(" Some common causes")[0][-1000:],
            worker=facts.worker,
            pid=facts.pid,
            owner_worker=facts.owner_worker if facts.reason == "owner" else "",
            again=facts.state == "restarting",
        )
        if facts.reason == "asked":
            self._record(replace(loss, detail="ray.kill() was called on it"), facts.owner_worker)
        else:
            self._recorder.spawn("actor", self._examine(loss, facts.owner_worker))

    async def _examine(self, loss: ev.ActorEnded, owner: str) -> None:
        if loss.reason in ("unused", "owner") and await self._went_with_its_node(loss):
            loss = replace(loss, reason="", detail="", owner_worker="")
        elif loss.reason == "unused":
            loss = replace(loss, detail="")
        elif loss.reason == "owner":
            await self._exits.finish(owner, self._workers.node_of(owner))
        elif loss.reason != "startup":
            await self._exits.finish(loss.worker, loss.node)
        cause = cause_of(loss, self._recorder.history())
        if cause.kind == "asked" and loss.reason not in ("unused", "owner"):
            loss = replace(loss, reason="asked", detail=cause.clause)
        elif (
            "placement group" in loss.detail
            and "removed" in loss.detail
            and cause.kind == "unknown"
        ):
            loss = replace(loss, reason="asked", detail="its placement group was removed")
        self._record(loss, owner)

    async def _went_with_its_node(self, loss: ev.ActorEnded) -> bool:
        """Its maker may fail, and let go of it, before Ray has declared the node dead."""
        await self._exits.finish("", loss.node)
        lost = node_cause(self._recorder.history(), loss.node)
        return bool(lost and lost.settled and lost.time <= loss.time)

    def _record(self, loss: ev.ActorEnded, owner: str) -> None:
        normal = cause_of(loss, self._recorder.history()).normal
        self._recorder.add(loss, routine=normal)
        self.explained(loss)
        if not normal:
            self.on_death(loss, owner)

    def _publish(self, known: Known) -> None:
        facts = known.facts
        row: ActorRow = {
            "id": facts.id,
            "name": _row_name(known),
            "class_name": "%%actor" if known.ours else facts.class_name,
            "state": cast(Any, facts.state or "starting"),
            "node": facts.node,
            "pid": facts.pid,
            "started": facts.started or known.met,
            "ended": (facts.ended or time.time()) if facts.state == "dead" else None,
            "restarts": facts.restarts + known.restarts,
            "cause": known.cause,
            "incident": known.incident,
            "owner": owner_of(known.subject if known.ours else known.maker),
        }
        if facts.id in self.by_id:
            self._tables.put("actors", facts.id, row)


def _plain(facts: ActorFacts) -> ev.Subject:
    return ev.Subject("actor", facts.name or facts.class_name or facts.id[:8])


def _row_name(known: Known) -> str:
    if not known.ours:
        return known.facts.name
    rank = known.subject.label.partition(" ")[2]
    return known.subject.name + (rank and f"[{rank}]")
