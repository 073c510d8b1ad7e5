"""Records errors after which the process lived, and adds their root cause where they hide one."""

import asyncio
import time
from dataclasses import dataclass, field

from cachetools import FIFOCache

from ipyray_runtime.errors import ErrorCode
from ipyray_runtime.explain.causes import cause_of
from ipyray_runtime.explain.causes.reported import FILES, reported_cause
from ipyray_runtime.explain.causes.worker import worker_cause
from ipyray_runtime.explain.explainer import explain_death
from ipyray_runtime.explain.explanation import Explanation, as_message
from ipyray_runtime.explain.gpus import gpu_failure
from ipyray_runtime.explain.incidents import explain_loss_of
from ipyray_runtime.explain.phrases import sentence
from ipyray_runtime.gateway.monitor.actor_watch import ActorWatch
from ipyray_runtime.gateway.monitor.cluster_watch import ClusterWatch
from ipyray_runtime.gateway.monitor.gpu_watch import GpuWatch
from ipyray_runtime.gateway.monitor.job_watch import FAILURES_RECORDED, JobWatch
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.gateway.monitor.worker_exits import EVIDENCE_SECONDS
from ipyray_runtime.gateway.monitor.worker_index import job_subject, run_subject
from ipyray_runtime.gateway.work.run import Run
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.record import events as ev
from ipyray_runtime.record import logs

_NODE_VERDICT_SECONDS = 15.0
_MESSAGE_CHARACTERS = 2000


@dataclass
class Failures:
    runs: dict[str, Run]
    cluster_watch: ClusterWatch
    recorder: Recorder
    job_watch: JobWatch
    actor_watch: ActorWatch
    gpu_watch: GpuWatch
    # The key of the death behind a run's error, until the run is recorded.
    _behind: FIFOCache[str, str] = field(default_factory=lambda: FIFOCache(4096))

    async def annotate(self, run: Run, ending: pb.Ending) -> None:
        raised, started = ending.raised, run.started or pb.Started()
        node = self.cluster_watch.nodes.get(started.node)
        if node and (reported := reported_cause(raised.message)):
            if reported is FILES:
                await node.note_exhausted_files(started.pid, certain=True)
            clause = reported.clause(self.recorder.history(), node.id, started.pid, time.time())
            ending.notes.append(f"Its process on {node.name} {clause}.")
            if run.job.is_open:  # a trial's error shows no notes
                raised.message += f": its process {clause}"
        elif node and (kind := logs.gpu_error(raised.message)):
            seen = self.gpu_watch.failure(run, node, ending.gpu_memory)
            self.recorder.add(seen, routine=True)
            clause, steps = gpu_failure(kind, run_subject(run), seen)
            ending.notes.append(as_message(Explanation(f"{sentence(clause)}.", steps=tuple(steps))))
            if run.job.is_open:
                raised.message += f"\n{ending.notes[-1]}"
        elif logs.is_ray_death(raised.type_name, raised.message):
            key = await self._death_behind(raised, run.started_at)
            if explanation := key and explain_death(self.recorder.history(), key):
                self._behind[run.id] = key
                ending.notes.append(as_message(explanation))
                # A trial's row shows only this, and Ray's own text is a list of guesses.
                raised.message = f"{explanation.summary}\n\nRay said: {raised.message}"
        elif death := self._dead_helper(run, raised):
            self._behind[run.id] = death.key
            told = explain_loss_of(death, self.recorder.history(), [])
            raised.message += f"\n{told.summary}"

    def of_run(self, run: Run, ending: pb.Ending) -> None:
        behind = self._behind.pop(run.id, "")
        history = self.recorder.history()
        if history.all(ev.Loss, key=run.id):
            return
        watched = self.job_watch.follow(run.job)
        watched.failures += 1
        if watched.failures > FAILURES_RECORDED and not behind:
            return
        error, message = ending.fault.error, ending.fault.message
        if ending.kind == pb.Ending.RAISED:
            error, message = ending.raised.type_name, ending.raised.message
        elif run.replica and run.replica.state == "dead":
            behind = self.actor_watch.key_of(run.replica)
        elif ending.lost_input:
            lost = {one.subject.name: one.key for one in history.all(ev.ValueLost)}
            behind = lost.get(ending.lost_input, "")
        started = run.started or pb.Started()
        failed = ev.RunFailed(
            node=started.node,
            node_name=started.node_name,
            job=run.job.id,
            subject=run_subject(run),
            error=error,
            message=message[:_MESSAGE_CHARACTERS],
            pid=started.pid,
            because_of=behind or self._quoted_death(error, message),
        )
        self.recorder.add(failed, routine=True)

    def of_job(self, spec: pb.JobSpec, fault: pb.Fault) -> None:
        gone = fault.code == ErrorCode.INPUT_GONE  # whose message is the value's key
        lost = self.recorder.history().last(ev.ValueLost, key=fault.message) if gone else None
        failed = ev.RunFailed(
            node="",
            node_name="",
            job=spec.id,
            subject=job_subject(spec),
            error=fault.error,
            message=fault.message[:_MESSAGE_CHARACTERS],
            because_of=lost.key if lost else "",
        )
        self.recorder.add(failed, routine=True)

    async def tell_maker(self, loss: ev.ActorEnded, owner_worker: str) -> None:
        """RLlib and the like carry on without a dead actor, and say nothing."""
        # Code that does not carry on has failed by then, with the same explanation.
        await asyncio.sleep(1)
        history = self.recorder.history()
        for run in list(self.runs.values()):
            makes = run.started and run.started.worker == owner_worker
            if makes and run.started_at < loss.time and loss.reason != "owner":
                told, key = self.job_watch.follow(run.job).deaths, cause_of(loss, history).key
                if len(told) < 3 and key not in told:
                    told.add(key)
                    run.job.notify(explain_loss_of(loss, history, []).summary)

    def _dead_helper(self, run: Run, raised: pb.Raised) -> ev.ActorEnded | None:
        """For an ActorDied that names none of ours: the run's own actor, such as a runner."""
        error = raised.type_name
        if not error.endswith("ActorDied") or self._quoted_death(error, raised.message):
            return None
        history, maker = self.recorder.history(), run_subject(run)
        for death in reversed(history.all(ev.ActorEnded)):
            mine = death.maker == maker and death.time > run.started_at
            if mine and not cause_of(death, history).normal:
                return death
        return None

    def _quoted_death(self, error: str, message: str) -> str:
        """A cell that called one of our actors raises that actor's own ActorDied."""
        if not error.endswith("ActorDied"):
            return ""
        for death in reversed(self.recorder.history().all(ev.ActorEnded)):
            if death.subject.notebook and f"`{death.subject.name}`" in message[:100]:
                return death.key
        return ""

    async def _death_behind(self, raised: pb.Raised, since: float) -> str:
        """The key of the death that one of Ray's errors reports, once the record has it."""
        known = self.actor_watch.by_id
        actor = next((one for one in logs.ACTOR_ID.findall(raised.message) if one in known), "")
        workers = logs.WORKER_ID.findall(raised.message)[:20]
        nameless = "Owner" not in raised.type_name and "Actor" not in raised.type_name
        began = time.monotonic()
        while True:
            history = self.recorder.history()
            if actor:
                death = history.last(ev.ActorEnded, key=actor)
                found = [actor] if death and (not death.again or death.time > since) else []
            else:
                found = [
                    w for w in workers if worker_cause(history, w) or history.has(ev.Loss, worker=w)
                ]
                found += self._only_crash(since) if nameless else []
            if found or time.monotonic() - began > self._patience(actor):
                return found[0] if found else ""
            await asyncio.sleep(0.05)

    def _patience(self, actor: str) -> float:
        """Ray tells a caller at once, but declares an actor dead only along with its node."""
        watched = self.actor_watch.by_id.get(actor)
        node = self.cluster_watch.nodes.get(watched.facts.node) if watched else None
        return _NODE_VERDICT_SECONDS if node and node.state != "alive" else EVIDENCE_SECONDS / 2

    def _only_crash(self, since: float) -> list[str]:
        """For an error that names no worker: one of the crashes meanwhile, if all were alike."""
        history = self.recorder.history()
        causes = {
            ended.worker: cause.clause
            for ended in history.all(ev.WorkerEnded)[-50:]
            if ended.time > since and not history.all(ev.Loss, worker=ended.worker)
            if (cause := worker_cause(history, ended.worker)) and not cause.normal
        }
        return list(causes)[-1:] if len(set(causes.values())) == 1 else []
