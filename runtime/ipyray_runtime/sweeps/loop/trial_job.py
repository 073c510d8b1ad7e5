"""The one open job through which a loop runs its trials."""

import itertools
import threading
import uuid
from dataclasses import dataclass

from ipyray_runtime.client.gateway import Events
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.sweeps.loop.process import GatewayPipe
from ipyray_runtime.sweeps.loop.scheduler import TrialOutcome
from ipyray_runtime.sweeps.store import inputs
from ipyray_runtime.sweeps.store.runs import SweepRun
from ipyray_runtime.sweeps.trial_spec import TrialSpec

_FORGET_EVERY = 64


@dataclass(frozen=True)
class TrialEvents:
    """What a feed's thread puts in the loop's inbox."""

    feed: "TrialJob"
    batch: pb.Batch | IpyrayError


class TrialJob:
    """Gathers what there is to tell the gateway, for `flush`. Each attempt is a new part."""

    def __init__(
        self, run: SweepRun, link: GatewayPipe, job: pb.JobSpec, *, uploaded: bool
    ) -> None:
        self.job = job
        self.needs = _as_dict(job.resources)
        self.trial_of: dict[int, int] = {}
        self.position = 0  # of the events that the loop has dealt with
        self._run = run
        self._link = link
        self._uploaded = uploaded
        self._part_of: dict[int, int] = {}
        self._indexes = itertools.count()
        self._events: Events | None = None
        self._steering = pb.Steering()
        self._forgotten = 0
        if not uploaded:
            job.id, job.gateway = uuid.uuid4().hex, ""
        # What the gateway holds for the job must not go with the kernel that began it.
        job.origin.kernel = link.identity

    def launch(self, trial_spec: TrialSpec, label: str = "") -> None:
        index = next(self._indexes)
        self.trial_of[index], self._part_of[trial_spec.number] = trial_spec.number, index
        self._steering.add.add(
            index=index,
            seed=trial_spec.run_seed,
            trial_spec=trial_spec.encoded(),
            label=label or f"trial {trial_spec.number}",
            bundles=map(_as_message, trial_spec.bundles),
        )

    def tell(self, part: int, body: bytes) -> None:
        self._steering.tell.add(part=part, topic="answer", body=body)

    def cancel(self, number: int) -> None:
        # Only once: the gateway answers a second request by killing the worker.
        if number in self._part_of:
            self._steering.cancel_parts.append(self._part_of.pop(number))

    def ended(self, part: int) -> None:
        self._part_of.pop(self.trial_of.pop(part), None)

    def flush(self) -> None:
        steering, self._steering = self._steering, pb.Steering()
        if not self._events and steering.add:
            self.job.parts.extend(steering.add)
            del steering.add[:]
            self._submit()
        lagging = self.position - self._forgotten >= _FORGET_EVERY
        if self._events and (lagging or steering.ListFields()):
            steering.job = self.job.id
            steering.forget_before = self._forgotten = self.position
            self._link.client.steer(steering)

    def close(self) -> None:
        if self._events:
            with suppress(IpyrayError):
                self._link.client.steer(pb.Steering(job=self.job.id, cancel=True))
            self._events.close()

    def _submit(self) -> None:
        if not self._uploaded:
            inputs.upload(self._link.client, self._run, self.job, self.job.origin)
        events = self._link.client.submit(self.job)
        self._link.inbox.put(TrialEvents(self, next(events)))
        self._events = events
        threading.Thread(target=self._listen, args=[events], daemon=True).start()

    def _listen(self, events: Events) -> None:
        try:
            for batch in events:
                if batch.events:
                    self._link.inbox.put(TrialEvents(self, batch))
        except IpyrayError as error:
            self._link.inbox.put(TrialEvents(self, error))


def outcome_of(ending: pb.Ending) -> TrialOutcome:
    if ending.kind == pb.Ending.DONE:
        return TrialOutcome("returned", ending.seconds)
    if ending.kind == pb.Ending.CANCELLED:
        return TrialOutcome("cancelled", ending.seconds)
    if ending.kind == pb.Ending.RAISED:
        raised = ending.raised
        return TrialOutcome(
            "raised", ending.seconds, raised.type_name, raised.message, raised.traceback
        )
    outcome = TrialOutcome("raised", ending.seconds, ending.fault.error, ending.fault.message)
    if ending.fault.error == "WorkerDied":
        outcome.kind = "died"
    elif ending.fault.error == "RemoteTimeout":
        outcome.kind = "timed out"
    elif ending.fault.error in ("Unschedulable", "ObjectLost", "ClusterLost"):
        outcome.kind = "refused"
    return outcome


def _as_dict(resources: pb.Resources) -> dict[str, float]:
    named = {"CPU": resources.cpus, "GPU": resources.gpus, "memory": resources.memory}
    return {name: amount for name, amount in {**named, **resources.custom}.items() if amount}


def _as_message(bundle: dict[str, float]) -> pb.Resources:
    custom = dict(bundle)
    cpus, gpus, memory = (custom.pop(name, 0) for name in ("CPU", "GPU", "memory"))
    return pb.Resources(cpus=cpus, gpus=gpus, memory=int(memory), custom=custom)
