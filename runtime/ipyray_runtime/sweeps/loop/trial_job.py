"""The one open job through which a loop runs its trials."""

import itertools
import threading
import uuid
from dataclasses import dataclass

from ipyray_runtime.client.gateway import Events
from ipyray_runtime.engine.resources import Demand
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.sweeps.loop.pipe import GatewayPipe
from ipyray_runtime.sweeps.store import inputs
from ipyray_runtime.sweeps.store.runs import SweepRun

_FORGET_EVERY = 64


@dataclass(frozen=True)
class TrialEvents:
    """What a job's thread puts in the loop's inbox."""

    job: "TrialJob"
    batch: pb.Batch | IpyrayError


class TrialJob:
    """Gathers what there is to tell the gateway, for `flush`. Each attempt is a new part."""

    def __init__(
        self, run: SweepRun, pipe: GatewayPipe, uploaded: pb.JobSpec | None = None
    ) -> None:
        """Without a job that a kernel has just `uploaded`, it is the one in the run's folder."""
        self.spec = uploaded or inputs.job_of(run)
        self.trial_of: dict[int, int] = {}
        self.position = 0  # of the events that the loop has dealt with
        self._run = run
        self._pipe = pipe
        self._uploaded = uploaded is not None
        self._part_of: dict[int, int] = {}
        self._indexes = itertools.count()
        self._events: Events | None = None
        self._steering = pb.Steering()
        self._forgotten = 0
        if not uploaded:
            self.spec.id, self.spec.gateway = uuid.uuid4().hex, ""
            self.spec.work.credentials = pipe.credentials
        # What the gateway holds for the job must not go with the kernel that began it.
        self.spec.origin.kernel = pipe.identity

    def launch(
        self, number: int, seed: int, trial_spec: bytes, bundles: list[Demand], label: str = ""
    ) -> None:
        index = next(self._indexes)
        self.trial_of[index], self._part_of[number] = number, index
        part = self._steering.add.add(index=index, seed=seed, trial_spec=trial_spec)
        part.label = label or f"trial {number}"
        part.bundles.extend(map(_as_message, bundles))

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
        try:
            if not self._events and steering.add:
                self.spec.parts.extend(steering.add)
                del steering.add[:]
                self._submit()
            lagging = self.position - self._forgotten >= _FORGET_EVERY
            if self._events and (lagging or steering.ListFields()):
                steering.job = self.spec.id
                steering.forget_before = self._forgotten = self.position
                self._pipe.client.steer(steering)
        except IpyrayError as error:
            self._pipe.inbox.put(TrialEvents(self, error))

    def close(self) -> None:
        if self._events:
            with suppress(IpyrayError):
                self._pipe.client.steer(pb.Steering(job=self.spec.id, cancel=True))
            self._events.close()

    def _submit(self) -> None:
        if not self._uploaded:
            inputs.upload(self._pipe.client, self._run, self.spec)
        events = self._pipe.client.submit(self.spec)
        self._pipe.inbox.put(TrialEvents(self, next(events)))
        self._events = events
        threading.Thread(target=self._listen, args=[events], daemon=True).start()

    def _listen(self, events: Events) -> None:
        try:
            for batch in events:
                if batch.events:
                    self._pipe.inbox.put(TrialEvents(self, batch))
        except IpyrayError as error:
            self._pipe.inbox.put(TrialEvents(self, error))


def _as_message(bundle: Demand) -> pb.Resources:
    custom = dict(bundle)
    cpus, gpus, memory = (custom.pop(name, 0) for name in ("CPU", "GPU", "memory"))
    return pb.Resources(cpus=cpus, gpus=gpus, memory=int(memory), custom=custom)
