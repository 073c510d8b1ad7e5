"""Records errors after which the process lived, and adds their root cause where they hide one."""

import asyncio
import re
import time
from collections import OrderedDict

from ipyray_runtime.explain.causes import cause_of
from ipyray_runtime.explain.causes.worker import out_of_files, worker_cause
from ipyray_runtime.explain.explainer import explain_death
from ipyray_runtime.explain.explanation import as_message
from ipyray_runtime.explain.incidents import explain_loss_of
from ipyray_runtime.explain.symptoms import is_out_of_files
from ipyray_runtime.gateway.monitor.actor_watch import ActorWatch
from ipyray_runtime.gateway.monitor.cluster_watch import ClusterWatch
from ipyray_runtime.gateway.monitor.job_watch import FAILURES_RECORDED, JobWatch
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.gateway.monitor.worker_exits import EVIDENCE_SECONDS
from ipyray_runtime.gateway.monitor.worker_index import job_subject, run_subject
from ipyray_runtime.gateway.work.run import Run
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.record import events as ev

_RAY_DEATH = re.compile(
    r"ActorDiedError|ActorUnavailableError|RayActorError|OwnerDiedError|WorkerCrashedError|OutOfMemoryError"
)
_ACTOR_ID = re.compile(r"\b[0-9a-f]{32}\b")
_WORKER_ID = re.compile(r"\b[0-9a-f]{56}\b")
_NODE_VERDICT_SECONDS = 15.0
_MESSAGE_CHARACTERS = 2000


class Failures:
    def __init__(
        self,
        runs: dict[str, Run],
        cluster: ClusterWatch,
        recorder: Recorder,
        jobs: JobWatch,
        actors: ActorWatch,
    ) -> None:
        self._runs = runs
        self._cluster, self._recorder = cluster, recorder
        self._jobs, self._actors = jobs, actors
        self._behind: OrderedDict[str, str] = (
            OrderedDict()
        )  # run -> death, until the run is recorded

    async def annotate(self, run: Run, ending: pb.Ending) -> None:
        raised, started = ending.raised, run.started or pb.Started()
        node = self._cluster.nodes.get(started.node)
        if is_out_of_files(raised.message) and node:
            await node.note_exhausted_files(started.pid, certain=True)
            clause = out_of_files(self._recorder.history(), started.node, started.pid, time.time())
            ending.notes.append(f"Its process on {node.name} {clause}.")
            if run.job.is_open:  # a trial's error shows no notes
                raised.message += f": its process {clause}"
        elif _RAY_DEATH.search(raised.type_name) and not raised.message.startswith("CUDA"):
            key = await self._death_behind(raised, run.started_at)
            if explanation := key and explain_death(self._recorder.history(), key):
                self._behind[run.id] = key
                ending.notes.append(as_message(explanation))
                # A trial's row shows only this, and Ray's own text is a list of guesses.
                raised.message = f"{explanation.summary}\n\nRay said: {raised.message}"
        elif death := self._dead_helper(run, raised):
            self._behind[run.id] = death.key
            told = explain_loss_of(death, self._recorder.history(), [])
            raised.message += f"\n{told.summary}"

    def of_run(self, run: Run, ending: pb.Ending) -> None:
        behind = self._behind.pop(run.id, "")
        history = self._recorder.history()
        if history.all(ev.Loss, key=run.id):
            return
        followed = self._jobs.follow(run.job)
        followed.failures += 1
        if followed.failures > FAILURES_RECORDED and not behind:
            return
        error, message = ending.fault.error, ending.fault.message
        if ending.kind == pb.Ending.RAISED:
            error, message = ending.raised.type_name, ending.raised.message
        elif run.replica and run.replica.state == "dead":
            behind = run.replica.ray.id if run.replica.ray else run.replica.id
        elif ending.lost_input:
            lost = [
                one for one in history.all(ev.ValueLost) if one.subject.name == ending.lost_input
            ]
            behind = lost[-1].key if lost else ""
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
        self._recorder.add(failed, routine=True)

    def of_job(self, spec: pb.JobSpec, fault: pb.Fault) -> None:
        history = self._recorder.history()
        lost = history.last(ev.ValueLost, key=fault.message)  # an input that is missing
        failed = ev.RunFailed(
            node="",
            node_name="",
            job=spec.id,
            subject=job_subject(spec),
            error=fault.error,
            message=fault.message[:_MESSAGE_CHARACTERS],
            because_of=lost.key if lost else "",
        )
        self._recorder.add(failed, routine=True)

    def tell_maker(self, loss: ev.ActorEnded, owner_worker: str) -> None:
        """RLlib and the like carry on without a dead actor, and say nothing."""
        # Code that does not carry on has failed by then, with the same explanation.
        asyncio.get_running_loop().call_later(1, self._tell_maker, loss, owner_worker)

    def _tell_maker(self, loss: ev.ActorEnded, owner_worker: str) -> None:
        history = self._recorder.history()
        for run in list(self._runs.values()):
            makes = run.started and run.started.worker == owner_worker
            if makes and run.started_at < loss.time and loss.reason != "owner":
                told = sum(one.startswith("death ") for one in self._jobs.follow(run.job).done)
                if told < 3 and self._jobs.once(run.job, f"death {cause_of(loss, history).key}"):
                    run.job.notify(explain_loss_of(loss, history, []).summary)

    def _dead_helper(self, run: Run, raised: pb.Raised) -> ev.ActorEnded | None:
        """For an ActorDied that names none of ours: the run's own actor, such as a runner."""
        error = raised.type_name
        if not error.endswith("ActorDied") or self._quoted_death(error, raised.message):
            return None
        history, maker = self._recorder.history(), run_subject(run)
        for death in reversed(history.all(ev.ActorEnded)):
            mine = death.maker == maker and death.time > run.started_at
            if mine and not cause_of(death, history).normal:
                return death
        return None

    def _quoted_death(self, error: str, message: str) -> str:
        """A cell that called one of our actors raises that actor's own ActorDied."""
        if not error.endswith("ActorDied"):
            return ""
        deaths = reversed(self._recorder.history().all(ev.ActorEnded))
        return next(
            (
                one.key
                for one in deaths
                if one.subject.notebook and f"`{one.subject.name}`" in message[:100]
            ),
            "",
        )

    async def _death_behind(self, raised: pb.Raised, since: float) -> str:
        """The key of the death that one of Ray's errors reports, once the record has it."""
        actors = [one for one in _ACTOR_ID.findall(raised.message) if one in self._actors.by_id][:1]
        workers = _WORKER_ID.findall(raised.message)[:20]
        nameless = (
            not actors and "Owner" not in raised.type_name and "Actor" not in raised.type_name
        )
        began = time.monotonic()
        while True:
            history = self._recorder.history()
            deaths = [history.last(ev.ActorEnded, key=actor) for actor in actors]
            found = [one.key for one in deaths if one and (not one.again or one.time > since)]
            if not actors:
                found += [
                    one
                    for one in workers
                    if worker_cause(history, one) or history.all(ev.Loss, worker=one)
                ]
            found += self._only_crash(since) if nameless else []
            if found or time.monotonic() - began > self._patience(actors):
                return found[0] if found else ""
            await asyncio.sleep(0.05)

    def _patience(self, actors: list[str]) -> float:
        """Ray tells a caller at once, but declares an actor dead only along with its node."""
        known = self._actors.by_id.get(actors[0]) if actors else None
        node = self._cluster.nodes.get(known.facts.node) if known else None
        return _NODE_VERDICT_SECONDS if node and node.state != "alive" else EVIDENCE_SECONDS / 2

    def _only_crash(self, since: float) -> list[str]:
        """For an error that names no worker: one of the crashes meanwhile, if all were alike."""
        history = self._recorder.history()
        causes = {
            ended.worker: cause.clause
            for ended in history.all(ev.WorkerEnded)[-50:]
            if ended.time > since and not history.all(ev.Loss, worker=ended.worker)
            if (cause := worker_cause(history, ended.worker)) and not cause.normal
        }
        return list(causes)[-1:] if len(set(causes.values())) == 1 else []
