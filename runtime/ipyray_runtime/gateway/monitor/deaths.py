"""Turns the deaths that the gateway meets into events, and into the errors that users see."""

import re
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ipyray_runtime.engine.interface import RayFailure
from ipyray_runtime.errors import IpyrayError, ObjectLost
from ipyray_runtime.explain.explanation import as_message
from ipyray_runtime.explain.incidents import explain_loss_of
from ipyray_runtime.gateway.monitor.actor_watch import ActorWatch
from ipyray_runtime.gateway.monitor.cluster_watch import ClusterWatch
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.gateway.monitor.worker_exits import WorkerExits
from ipyray_runtime.gateway.monitor.worker_index import actor_subject, from_origin, run_subject
from ipyray_runtime.gateway.values import Values
from ipyray_runtime.gateway.work.actor import Replica
from ipyray_runtime.gateway.work.run import Run
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.record import events as ev
from ipyray_runtime.record import logs

_ANSI = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# Failures after which the process may well be alive, so that there is no exit to wait for.
_NO_DEATH = ("store full", "object lost", "other")


class Deaths:
    def __init__(
        self,
        values: Values,
        cluster: ClusterWatch,
        recorder: Recorder,
        exits: WorkerExits,
        actors: ActorWatch,
    ) -> None:
        self._values = values
        self._cluster, self._recorder = cluster, recorder
        self._exits, self._actors = exits, actors

    async def of_run(self, run: Run, failure: RayFailure | None) -> pb.Fault:
        started = run.started or pb.Started(node=run.node)
        moment = time.time()
        where = await self._examine(started, failure)
        if failure and failure.kind == "object lost":
            said = f"an input of the cell was lost. Ray said: {_said(failure)}"
            return pb.Fault(error=ObjectLost.__name__, message=said)
        earlier = self._recorder.history().all(ev.RunLost, job=run.job.id, subject=run_subject(run))
        loss = ev.RunLost(
            time=moment,
            key=run.id,
            job=run.job.id,
            subject=run_subject(run),
            again=len(earlier) < run.job.spec.retries and not run.stopping,
            output=_last_lines(run.last_output),
            **where,
        )
        if loss.reason == "store":
            loss = replace(loss, again=False)
        self._recorder.add(loss)
        return self._fault(loss)

    async def of_actor(self, replica: Replica, failure: RayFailure | None) -> pb.Fault:
        moment, calls = time.time(), list(replica.running)
        key = replica.ray.id if replica.ray else replica.id
        known = self._actors.by_id.get(key)
        started = replica.started or pb.Started()
        if known and not started.worker:
            facts = known.facts
            started = pb.Started(node=facts.node, worker=facts.worker, pid=facts.pid)
        where = await self._examine(started, failure)
        if known and known.facts.reason == "startup":
            where |= {"reason": "startup", "detail": known.facts.detail[-1000:]}
        defining = any(call.job.spec.HasField("define_actor") for call in calls)
        loss = ev.ActorEnded(
            time=moment,
            key=key,
            subject=actor_subject(replica),
            again=not defining and replica.restarts < replica.actor.spec.define_actor.restarts,
            output=_last_lines(
                calls[0].last_output if calls else "".join(list(replica.actor.lines)[-8:])
            ),
            **where,
        )
        self._recorder.add(loss)
        for call in [] if defining else calls:
            shared = {
                name: value for name, value in vars(loss).items() if name not in ("key", "subject")
            }
            self._recorder.add(
                ev.RunLost(
                    key=call.id, job=call.job.id, actor=key, subject=run_subject(call), **shared
                )
            )
        self._actors.explained(loss)
        return self._fault(loss)

    def of_actor_on_request(self, replica: Replica, reason: str) -> None:
        started = replica.started or pb.Started()
        loss = ev.ActorEnded(
            node=started.node,
            node_name=started.node_name,
            key=replica.ray.id if replica.ray else replica.id,
            subject=actor_subject(replica),
            reason="asked",
            detail=f"it was {reason}",
            worker=started.worker,
            pid=started.pid,
        )
        self._recorder.add(loss, routine=True)
        self._actors.explained(loss)

    async def of_value(self, name: str, node: str, failure: RayFailure | None) -> pb.Fault:
        if watch := self._cluster.nodes.get(node):
            await self._exits.finish_node(watch)
        values = self._values.by_key.values()
        value = next(
            (one for one in reversed(values) if one.kept.name == name and one.node == node), None
        )
        subject = ev.Subject("value", name)
        key = value.kept.key if value else f"{node}/{name}"
        loss = self._recorder.history().last(ev.ValueLost, key=key, node=node)
        if loss is None:
            loss = ev.ValueLost(
                node=node,
                node_name=self._cluster.name(node),
                key=key,
                subject=from_origin(subject, value.origin) if value else subject,
                reason="store" if failure and failure.kind == "store full" else "",
                detail=_said(failure),
            )
            self._recorder.add(loss)
        return self._fault(loss)

    async def _examine(self, started: pb.Started, failure: RayFailure | None) -> dict[str, Any]:
        """Gathers the evidence, and returns the fields of the loss."""
        kind = failure.kind if failure else ""
        if failure and kind == "out of memory" and not started.node:  # killed before it began
            started = pb.Started(node=logs.node_out_of_memory(failure.text))
        node = self._cluster.nodes.get(started.node)
        reason: ev.Reason = "store" if kind == "store full" else ""
        if kind in _NO_DEATH:
            if node and await node.note_exhausted_files(started.pid, certain=False):
                reason = "files"
            await self._exits.finish("", started.node)
        else:
            await self._exits.finish(started.worker, started.node)
        where: dict[str, Any] = {
            "node": started.node,
            "node_name": self._cluster.name(started.node),
        }
        worker = started.worker
        if (
            failure
            and kind == "out of memory"
            and not self._recorder.history().all(ev.MemoryKill, worker=worker)
        ):
            worker = worker or f"unstarted-{time.time()}"
            ended = ev.WorkerEnded(worker=worker, pid=started.pid, exit_type="", **where)
            self._recorder.add(self._exits.memory_kill(ended, failure.text, None))
        return {
            **where,
            "worker": worker,
            "pid": started.pid,
            "reason": reason,
            "detail": _said(failure),
        }

    def _fault(self, loss: ev.Loss) -> pb.Fault:
        explanation = explain_loss_of(loss, self._recorder.history(), [])
        error = IpyrayError.__name__ if loss.reason == "store" else explanation.error
        return pb.Fault(error=error, message=as_message(explanation))


def _said(failure: RayFailure | None) -> str:
    text = failure.text if failure and failure.kind != "out of memory" else ""
    return _ANSI.sub("", text).strip().partition("\n")[0].partition(" Some common causes")[0][:300]


def _last_lines(output: str) -> tuple[str, ...]:
    lines: Iterable[str] = (
        line.rpartition("\r")[2].rstrip()
        for line in _ANSI.sub("", output).replace("\r\n", "\n").split("\n")
    )
    return tuple(line[:200] for line in lines if line)[-4:]
