"""Looks at work that has not ended: what it waits for, who holds that, and where its code is."""

import time

from ipyray_runtime.explain.phrases import is_users
from ipyray_runtime.gateway.event_loop import now
from ipyray_runtime.gateway.monitor.actor_watch import ActorWatch
from ipyray_runtime.gateway.monitor.cluster_watch import ClusterWatch
from ipyray_runtime.gateway.monitor.worker_index import WorkerIndex, run_subject
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.work.jobs import Jobs
from ipyray_runtime.gateway.work.run import Run
from ipyray_runtime.log import suppress
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.facts import NoAnswer, WorkerFacts

Demand = dict[str, float]
_RAY_WAITS = ("get_objects", "get", "wait")


class Stalls:
    def __init__(
        self,
        nodes: Nodes,
        jobs: Jobs,
        cluster: ClusterWatch,
        workers: WorkerIndex,
        actors: ActorWatch,
    ) -> None:
        self._nodes, self._jobs = nodes, jobs
        self._cluster, self._workers, self._actors = cluster, workers, actors

    async def look(self, run: Run) -> ev.Looked:
        if run.started is None:
            return await self._look_at_queued(run)
        stack, gaps = await self._stack(run.started.node, run.started.pid)
        needs: Demand = {}
        if _waits_for_ray(stack):
            needs = next(iter(await self.stuck_demand()), {})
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
        total: Demand = {}
        for demand in run.demands:
            for name, amount in demand.items():
                total[name] = total.get(name, 0) + amount
        return total

    def is_stuck(self, demand: Demand, pinned: str = "") -> bool:
        """Whether it would not fit even if all ended but the idle actors."""
        for node in self._cluster.nodes.values():
            if node.state != "dead" and pinned in ("", node.id):
                left = dict(node.facts.resources)
                for worker in node.stats.workers if node.stats else []:
                    for name, amount in worker.resources.items() if self._is_idle(worker) else ():
                        left[name] = left.get(name, 0) - amount
                if all(left.get(name, 0) >= amount - 1e-6 for name, amount in demand.items()):
                    return False
        return not self._nodes.addable

    async def stuck_demand(self) -> list[Demand]:
        """What plain Ray code has asked for, and will not get."""
        ours = [
            self.needs_of(run)
            for job in self._jobs.active.values()
            for run in job.runs.values()
            if not run.started
        ]
        with suppress(NoAnswer):
            waiting = await self._cluster.control.unmet_demand()
            return [one for one in waiting if one and one not in ours and self.is_stuck(one)]
        return []

    def holders(self, needs: Demand, pinned: str = "") -> tuple[ev.Holder, ...]:
        found = []
        for node in self._cluster.nodes.values():
            if node.state == "dead" or pinned not in ("", node.id) or not node.stats:
                continue
            for worker in node.stats.workers:
                if held := {
                    name: amount for name, amount in worker.resources.items() if name in needs
                }:
                    plain = ev.Subject("job", "", f"a plain Ray task (pid {worker.pid})")
                    known = self._actors.by_id.get(worker.actor)
                    subject = known.subject if known else self._workers.last_subject(worker.id)
                    found.append(ev.Holder(subject or plain, held, self._is_idle(worker)))
        return tuple(sorted(found, key=lambda holder: not holder.idle)[:20])

    def _fits_a_node(self, demand: Demand) -> bool:
        return any(
            all(node.resources.get(name, 0) >= amount for name, amount in demand.items())
            for node in self._nodes.alive
        )

    def _is_idle(self, worker: WorkerFacts) -> bool:
        known = self._actors.by_id.get(worker.actor)
        return bool(known and known.facts.state == "alive" and not worker.busy)

    async def _look_at_queued(self, run: Run) -> ev.Looked:
        needs = self.needs_of(run)
        stack: tuple[ev.Frame, ...] = ()
        gaps = "" if needs else run.job.detail
        if run.replica and run.replica.started:  # behind another call: show that one
            stack, _ = await self._stack(run.replica.started.node, run.replica.started.pid)
        return ev.Looked(
            job=run.job.id,
            subject=run_subject(run),
            state="queued",
            seconds=now() - run.heard_at,
            needs=needs,
            holders=self.holders(needs, run.node),
            stack=stack,
            gaps=gaps,
        )

    async def _stack(self, node: str, pid: int) -> tuple[tuple[ev.Frame, ...], str]:
        """That of the thread which runs the cell, or why it cannot be had."""
        if node not in self._cluster.nodes:
            return (), ""
        try:
            threads = await self._cluster.nodes[node].machine.stacks(pid)
        except NoAnswer as error:
            return (), f"its live stack could not be read ({error})"
        stacks = [self._workers.with_source(thread)[:60] for thread in threads]
        return max(stacks, key=_share_of_user, default=()), ""


def _share_of_user(stack: tuple[ev.Frame, ...]) -> tuple[bool, bool]:
    return any(frame.source for frame in stack), any(map(is_users, stack))


def _waits_for_ray(stack: tuple[ev.Frame, ...]) -> bool:
    return any(
        frame.file.endswith("_private/worker.py")
        and frame.function.rpartition(".")[2] in _RAY_WAITS
        for frame in stack[:3]
    )
