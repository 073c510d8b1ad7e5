"""Turns the deaths that the gateway meets into events, and into the errors that users see."""

import re
import time
from dataclasses import dataclass, replace
from typing import Any, cast

from ipyray_runtime.engine.interface import RayFailure
from ipyray_runtime.errors import ActorDied, ObjectLost
from ipyray_runtime.explain.explanation import as_message
from ipyray_runtime.explain.incidents import explain_loss_of
from ipyray_runtime.gateway.monitor.actor_watch import ActorWatch, WatchedActor
from ipyray_runtime.gateway.monitor.cluster_watch import ClusterWatch
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.gateway.monitor.worker_exits import EVIDENCE_SECONDS, WorkerExits, polls
from ipyray_runtime.gateway.monitor.worker_index import (
    actor_key,
    actor_subject,
    from_origin,
    run_subject,
)
from ipyray_runtime.gateway.values import Values
from ipyray_runtime.gateway.work.actor import Replica
from ipyray_runtime.gateway.work.run import Run
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.record import events as ev
from ipyray_runtime.record import logs

_ANSI = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# Failures after which the process may well be alive, so that there is no exit to wait for.
_NO_DEATH = ("store full", "object lost", "other")


@dataclass
class Deaths:
    values: Values
    cluster_watch: ClusterWatch
    recorder: Recorder
    exits: WorkerExits
    actor_watch: ActorWatch

    async def of_run(self, run: Run, failure: RayFailure | None) -> pb.Fault:
        started = run.started or pb.Started(node=run.node)
        moment = time.time()
        found = await self._examine(started, failure)
        if failure and failure.kind == "object lost":
            said = f"an input of the cell was lost. Ray said: {_said(failure)}"
            return pb.Fault(error=ObjectLost.__name__, message=said)
        earlier = self.recorder.history().all(ev.RunLost, job=run.job.id, subject=run_subject(run))
        retried = len(earlier) < run.job.spec.retries and not run.stopping
        loss = ev.RunLost(
            time=moment,
            key=run.id,
            job=run.job.id,
            subject=run_subject(run),
            again=retried and found["reason"] != "store",
            output=_last_lines(run.last_output),
            **found,
        )
        self.recorder.add(loss)
        return self._fault(loss)

    async def of_actor(self, replica: Replica, failure: RayFailure | None) -> pb.Fault:
        moment, calls = time.time(), cast(list[Run], list(replica.running))
        key = self.actor_watch.key_of(replica)
        if not replica.ray and key != replica.id:  # it died before this gateway began
            self.actor_watch.adopt(replica)
            if recorded := self.recorder.history().last(ev.ActorEnded, key=key):
                self.actor_watch.explained(recorded)
                return self._fault(replace(recorded, again=False))
            moment = await self._time_of_death(self.actor_watch.by_id[key]) or moment
        watched = self.actor_watch.by_id.get(key)
        started = replica.started or pb.Started()
        if watched and not started.worker:
            facts = watched.facts
            started = pb.Started(node=facts.node, worker=facts.worker, pid=facts.pid)
        found = await self._examine(started, failure)
        if watched and watched.facts.reason == "startup":
            found |= {"reason": "startup", "detail": watched.facts.detail[-1000:]}
        defining = any(call.job.spec.HasField("define_actor") for call in calls)
        may_restart = replica.restarts < replica.actor.spec.define_actor.restarts
        output = calls[0].last_output if calls else "".join(list(replica.actor.lines)[-8:])
        loss = ev.ActorEnded(
            time=moment,
            key=key,
            subject=actor_subject(replica),
            again=bool(replica.ray) and may_restart and not defining,
            output=_last_lines(output),
            **found,
        )
        self.recorder.add(loss)
        for call in [] if defining else calls:
            own: dict[str, Any] = {"key": call.id, "subject": run_subject(call)}
            self.recorder.add(ev.RunLost(**vars(loss) | own, job=call.job.id, actor=key))
        self.actor_watch.explained(loss)
        return self._fault(loss)

    def of_actor_on_request(self, replica: Replica, reason: str) -> None:
        started = replica.started or pb.Started()
        loss = ev.ActorEnded(
            node=started.node,
            node_name=started.node_name,
            key=actor_key(replica),
            subject=actor_subject(replica),
            reason="asked",
            detail=f"it was {reason}",
            worker=started.worker,
            pid=started.pid,
        )
        self.recorder.add(loss, routine=True)
        self.actor_watch.explained(loss)

    async def of_value(self, name: str, node: str, failure: RayFailure | None) -> pb.Fault:
        if watch := self.cluster_watch.nodes.get(node):
            await self.exits.finish_node(watch)
        values = reversed(self.values.by_key.values())
        value = next((one for one in values if (one.kept.name, one.node) == (name, node)), None)
        subject = ev.Subject("value", name)
        key = value.kept.key if value else f"{node}/{name}"
        loss = self.recorder.history().last(ev.ValueLost, key=key, node=node)
        if loss is None:
            loss = ev.ValueLost(
                **self.cluster_watch.where(node),
                key=key,
                subject=from_origin(subject, value.origin) if value else subject,
                reason="store" if failure and failure.kind == "store full" else "",
                detail=_said(failure),
            )
            self.recorder.add(loss)
        return self._fault(loss)

    async def _time_of_death(self, actor: WatchedActor) -> float:
        """Waits until a new gateway has heard of the actor, and can read its node's logs."""
        async for _ in polls(EVIDENCE_SECONDS):
            node = self.cluster_watch.nodes.get(actor.facts.node)
            if node and (node.usage or node.state != "alive"):
                break
        return actor.facts.ended

    async def _examine(self, started: pb.Started, failure: RayFailure | None) -> dict[str, Any]:
        """Gathers the evidence, and returns the fields of the loss."""
        kind = failure.kind if failure else ""
        if failure and kind == "out of memory" and not started.node:  # killed before it began
            started = pb.Started(node=logs.node_out_of_memory(failure.text))
        node = self.cluster_watch.nodes.get(started.node)
        reason: ev.Reason = "store" if kind == "store full" else ""
        if kind in _NO_DEATH:
            if node and await node.note_exhausted_files(started.pid, certain=False):
                reason = "files"
            await self.exits.finish("", started.node)
        else:
            await self.exits.finish(started.worker, started.node)
        where, worker, pid = self.cluster_watch.where(started.node), started.worker, started.pid
        recorded = self.recorder.history().has(ev.MemoryKill, worker=worker)
        if failure and kind == "out of memory" and not recorded:
            worker = worker or f"unstarted-{time.time()}"
            ended = ev.WorkerEnded(worker=worker, pid=pid, exit_type="", **where)
            self.recorder.add(self.exits.memory_kill(ended, failure.text, None))
        return {**where, "worker": worker, "pid": pid, "reason": reason, "detail": _said(failure)}

    def _fault(self, loss: ev.Loss) -> pb.Fault:
        explanation = explain_loss_of(loss, self.recorder.history(), [])
        error = explanation.error or ActorDied.__name__  # an end on request has none
        return pb.Fault(error=error, message=as_message(explanation))


def _said(failure: RayFailure | None) -> str:
    text = failure.text if failure and failure.kind != "out of memory" else ""
    return logs.without_guesses(_ANSI.sub("", text).strip().partition("\n")[0])[:300]


def _last_lines(output: str) -> tuple[str, ...]:
    written = _ANSI.sub("", output).replace("\r\n", "\n").split("\n")
    lines = (line.rpartition("\r")[2].rstrip() for line in written)
    return tuple(line[:200] for line in lines if line)[-4:]
