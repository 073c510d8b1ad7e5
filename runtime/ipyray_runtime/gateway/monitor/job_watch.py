"""Follows jobs: when they end, and when one is stuck or silent."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import cast

from ipyray_runtime.explain.explanation import as_message
from ipyray_runtime.explain.symptoms import explain_look
from ipyray_runtime.gateway.event_loop import now
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.gateway.monitor.stalls import Stalls
from ipyray_runtime.gateway.monitor.worker_index import actor_subject, job_subject
from ipyray_runtime.gateway.work.actors import Actors
from ipyray_runtime.gateway.work.job import GatewayJob
from ipyray_runtime.gateway.work.jobs import Jobs
from ipyray_runtime.gateway.work.run import Run
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.record import events as ev

STUCK_SECONDS = 4.0
# A trial is long silent at this multiple of the longest that has finished, within these bounds.
SILENT_FACTOR = 3
SILENT_SECONDS = 15.0
SILENT_SECONDS_UNCOMPARED = 120.0
FAILURES_RECORDED = 20
LOOKS_AT_ONCE = 4
_ACTS_PER_JOB = 100
_BEFORE_TIMEOUT = 2.0


@dataclass
class WatchedJob:
    job: GatewayJob
    recorded: bool = False  # the record knows of it, so must learn of its end
    longest_run: float = 0
    failures: int = 0
    done: set[str] = field(default_factory=set)  # the warnings given, and the looks taken
    deaths: set[str] = field(default_factory=set)  # the incidents that it has been told of


@dataclass
class JobWatch:
    jobs: Jobs
    actors: Actors
    recorder: Recorder
    stalls: Stalls
    _watched: dict[str, WatchedJob] = field(default_factory=dict)

    def follow(self, job: GatewayJob) -> WatchedJob:
        if (watched := self._watched.get(job.id)) is None:
            watched = self._watched[job.id] = WatchedJob(job)
            if job.spec.kind != pb.JobSpec.WAITED and not job.spec.HasField("define_actor"):
                watched.recorded = True
                started = ev.JobStarted(time=job.submitted, job=job.id, subject=_subject(job))
                self.recorder.add(started, routine=True)
        return watched

    def _once(self, job: GatewayJob, what: str) -> bool:
        done = self.follow(job).done
        if what in done or len(done) >= _ACTS_PER_JOB:
            return False
        done.add(what)
        return True

    def note_ends(self) -> None:
        for watched in [one for one in self._watched.values() if one.job.ended]:
            job = self._watched.pop(watched.job.id).job
            if watched.recorded:
                outcome = cast(ev.Outcome, "ended" if job.is_open else job.state)
                ended = ev.JobEnded(
                    time=job.ended or 0, job=job.id, subject=_subject(job), outcome=outcome
                )
                self.recorder.add(ended, routine=True)

    async def check(self) -> None:
        self.note_ends()
        jobs = [job for job in self.jobs.active.values() if not job.stopping]
        running = (run for job in jobs for run in job.runs.values() if run.started)
        silent = any(_silence(run) > STUCK_SECONDS for run in running)
        blocked = silent and bool(await self.stalls.stuck_demand())
        for job in jobs:
            if job.ended is None:
                await self._check_job(self.follow(job), blocked)

    async def look(self, name: str, notebook: str) -> None:
        """Records what the live work of that name is doing; without a name, all that lingers."""
        self.note_ends()
        runs = []
        for job in self.jobs.active.values():
            spec = job.spec
            if notebook in ("", spec.origin.notebook) and name in ("", spec.name, spec.on.name):
                # A running part says more than a queued one, and the longest silent the most.
                run = min(
                    job.runs.values(), key=lambda one: (not one.started, one.heard_at), default=None
                )
                if run and (name or _silence(run) > STUCK_SECONDS):
                    runs.append(run)
        runs = sorted(runs, key=lambda run: not run.started)[:LOOKS_AT_ONCE]
        await asyncio.gather(*map(self._look, runs[:1] if name else runs))
        for replica in self.actors.replicas() if name and not runs else ():
            actor = replica.actor
            if actor.name == name and notebook in ("", actor.notebook) and replica.state == "alive":
                where = replica.started.node_name if replica.started else ""
                idle = ev.Looked(
                    job="", subject=actor_subject(replica), state="idle", seconds=0, node_name=where
                )
                self.recorder.add(idle, routine=True)
                break

    async def _check_job(self, watched: WatchedJob, blocked: bool) -> None:
        job = watched.job
        runs = sorted(job.runs.values(), key=lambda run: run.heard_at)
        queued = next((run for run in runs if not run.started), None)
        if queued and self._is_stuck(queued) and self._once(job, "stuck"):
            self._warn(queued, await self.stalls.look(queued))
        if running := next((run for run in runs if run.started), None):
            await self._check_running(running, watched, blocked)

    async def _check_running(self, run: Run, watched: WatchedJob, blocked: bool) -> None:
        job, silence = run.job, _silence(run)
        # Its stack is the one thing that cannot be had after a timeout.
        due = job.spec.timeout and run.started_at + job.spec.timeout - time.time() < _BEFORE_TIMEOUT
        early = watched.failures < LOOKS_AT_ONCE
        if due and early and silence > 0.5 and self._once(job, f"timeout {run.id}"):
            await self._look(run)
        elif job.is_open and silence > _long_silence(watched) and self._once(job, "silent"):
            self._warn(run, await self.stalls.look(run))
        elif blocked and silence > STUCK_SECONDS and "blocked" not in watched.done:
            # Ever more rarely: the request that is stuck may be another cell's.
            again = self._once(job, f"look {int(silence).bit_length()}")
            if again and (seen := await self.stalls.look(run)).needs and self._once(job, "blocked"):
                self._warn(run, seen)

    def _is_stuck(self, run: Run) -> bool:
        needs = self.stalls.needs_of(run) if _silence(run) > STUCK_SECONDS else {}
        if not needs or len(run.demands) > 1 or not self.stalls.is_stuck(needs, run.node):
            return False
        return any(holder.idle for holder in self.stalls.holders(needs, run.node))

    async def _look(self, run: Run) -> None:
        self._keep(run, await self.stalls.look(run))

    def _warn(self, run: Run, seen: ev.Looked) -> None:
        self._keep(run, seen)
        run.job.notify(as_message(explain_look(seen)))

    def _keep(self, run: Run, seen: ev.Looked) -> None:
        if run.job.ended is None:
            self.follow(run.job).recorded = True
            self.recorder.add(seen, routine=True)


def _subject(job: GatewayJob) -> ev.Subject:
    """A call made with `.remote()` is named by its actor, and a cell sent there by its own name."""
    subject = job_subject(job.spec)
    named = job.spec.name and subject.kind == "call" and job.spec.name.isidentifier()
    return subject._replace(kind="job", name=job.spec.name, label="") if named else subject


def _silence(run: Run) -> float:
    return now() - run.heard_at


def _long_silence(watched: WatchedJob) -> float:
    if not watched.longest_run:
        return SILENT_SECONDS_UNCOMPARED
    return max(SILENT_SECONDS, SILENT_FACTOR * watched.longest_run)
