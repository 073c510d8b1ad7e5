"""Looks at work that has not ended: what it waits for, who holds that, and where its code is."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from ipyray_runtime.engine.private_probes import WorkerFacts
from ipyray_runtime.explain.phrases import is_users
from ipyray_runtime.gateway.event_loop import now
from ipyray_runtime.gateway.monitor.actor_watch import ActorWatch
from ipyray_runtime.gateway.monitor.cluster_watch import ClusterWatch
from ipyray_runtime.gateway.monitor.worker_index import WorkerIndex, run_subject
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.work.jobs import Jobs
from ipyray_runtime.gateway.work.run import Run
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.facts import NoAnswer, NodeFacts
from ipyray_runtime.record.probe_log import may_fail

Demand = dict[str, float]
_RAY_WAITS = ("get_objects", "get", "wait")


@dataclass
class Stalls:
    nodes: Nodes
    jobs: Jobs
    cluster_watch: ClusterWatch
    workers: WorkerIndex
    actor_watch: ActorWatch

    async def look(self, run: Run) -> ev.Looked:
        if run.started is None:
            return await self._look_at_queued(run)
        stack, gaps = await self._stack(run.started)
        needs = next(iter(await self.stuck_demand()), {}) if _waits_for_ray(stack) else {}
        return ev.Looked(
            job=run.job.id,
            subject=run_subject(run),
            state="running",
            seconds=time.time() - run.started_at,
            silent_for=now() - run.heard_at,
            node_name=run.started.node_name,
            needs=needs,
            holders=self.holders(needs) if self._fits_a_node(needs) else (),
            stack=stack,
            gaps=gaps if self._fits_a_node(needs) else "no node has that much",
        )

    def needs_of(self, run: Run) -> Demand:
        """Nothing for a call, which waits only for its turn."""
        if run.replica:
            return {} if run.replica.started else run.replica.actor.demand
        names = dict.fromkeys(name for demand in run.demands for name in demand)
        return {name: sum(demand.get(name, 0) for demand in run.demands) for name in names}

    def is_stuck(self, demand: Demand, pinned: str = "") -> bool:
        """Whether it would not fit even if all ended but the idle actors."""
        for node, workers in self._workers_by_node(pinned):
            held = [worker.resources for worker in workers if self._is_idle(worker)]
            if all(
                node.resources.get(name, 0) - sum(one.get(name, 0) for one in held) >= amount - 1e-6
                for name, amount in demand.items()
            ):
                return False
        return not self.nodes.addable

    async def stuck_demand(self) -> list[Demand]:
        """What plain Ray code has asked for, and will not get."""
        runs = (run for job in self.jobs.active.values() for run in job.runs.values())
        ours = [self.needs_of(run) for run in runs if not run.started]
        with may_fail("asking what waits for resources", NoAnswer):
            waiting = await self.cluster_watch.gcs.unmet_demand()
            return [one for one in waiting if one and one not in ours and self.is_stuck(one)]
        return []

    def holders(self, needs: Demand, pinned: str = "") -> tuple[ev.Holder, ...]:
        found = []
        for _, workers in self._workers_by_node(pinned):
            for worker in workers:
                if held := {name: n for name, n in worker.resources.items() if name in needs}:
                    plain = ev.Subject("job", "", f"a plain Ray task (pid {worker.pid})")
                    actor = self.actor_watch.by_id.get(worker.actor)
                    subject = actor.subject if actor else self.workers.subjects.get(worker.id)
                    found.append(ev.Holder(subject or plain, held, self._is_idle(worker)))
        return tuple(sorted(found, key=lambda holder: not holder.idle)[:20])

    def _workers_by_node(self, pinned: str) -> Iterator[tuple[NodeFacts, list[WorkerFacts]]]:
        for node in self.cluster_watch.nodes.values():
            if node.state != "dead" and pinned in ("", node.id):
                yield node.facts, node.stats.workers if node.stats else []

    def _fits_a_node(self, demand: Demand) -> bool:
        return any(
            all(node.resources.get(name, 0) >= amount for name, amount in demand.items())
            for node in self.nodes.alive
        )

    def _is_idle(self, worker: WorkerFacts) -> bool:
        actor = self.actor_watch.by_id.get(worker.actor)
        return bool(actor and actor.facts.state == "alive" and not worker.busy)

    async def _look_at_queued(self, run: Run) -> ev.Looked:
        needs = self.needs_of(run)
        stack: tuple[ev.Frame, ...] = ()
        if run.replica and run.replica.started:  # behind another call: show that one
            stack, _ = await self._stack(run.replica.started)
        return ev.Looked(
            job=run.job.id,
            subject=run_subject(run),
            state="queued",
            seconds=now() - run.heard_at,
            needs=needs,
            holders=self.holders(needs, run.node),
            stack=stack,
            gaps="" if needs else run.job.detail,
        )

    async def _stack(self, started: pb.Started) -> tuple[tuple[ev.Frame, ...], str]:
        """That of the thread which runs the cell, or why it cannot be had."""
        node = self.cluster_watch.nodes.get(started.node)
        try:
            threads = await node.machine.stacks(started.pid) if node else []
        except NoAnswer as error:
            return (), f"its live stack could not be read ({error})"
        stacks = [self.workers.with_source(thread)[:60] for thread in threads]
        return max(stacks, key=_share_of_user, default=()), ""


def _share_of_user(stack: tuple[ev.Frame, ...]) -> tuple[bool, bool]:
    return any(frame.source for frame in stack), any(map(is_users, stack))


def _waits_for_ray(stack: tuple[ev.Frame, ...]) -> bool:
    return any(
        frame.file.endswith("_private/worker.py")
        and frame.function.rpartition(".")[2] in _RAY_WAITS
        for frame in stack[:3]
    )
