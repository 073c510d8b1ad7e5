"""The bytes of a job: the inputs that its runs are handed, and the results that they leave."""

import asyncio
from typing import Any, Protocol

from ipyray_runtime.engine.interface import Arguments, Engine, RayFailure, Stored, Task
from ipyray_runtime.gateway.blobs import Blob, Blobs
from ipyray_runtime.gateway.values import Reference, Value, Values
from ipyray_runtime.gateway.work.event_log import EventLog
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.payloads import chunk_count, large_pieces, payloads_of

# Work that is larger goes into the object store once, and not into each task.
_SHARED_WORK_BYTES = 48_000


class ValueObserver(Protocol):
    def value_kept(self, value: Value) -> None: ...
    async def explain_lost_value(
        self, name: str, node: str, failure: RayFailure | None
    ) -> pb.Fault:
        """`node` is where the value was made, if that is known."""


class JobBlobs:
    def __init__(
        self,
        spec: pb.JobSpec,
        engine: Engine,
        blobs: Blobs,
        values: Values,
        observer: ValueObserver,
    ) -> None:
        self._engine, self._blobs, self._values, self._observer = engine, blobs, values, observer
        self._spec = spec
        self._work: bytes | asyncio.Future[Stored] = b""
        self._kept: list[pb.KeptValue] = []
        self._shared: list[Blob] = []
        self._references: list[Reference] = []
        self.inputs: list[Blob] = []
        # What each ending holds, by its position in the job's log.
        self.results: list[tuple[int, list[Blob], list[Reference]]] = []

    def load(self) -> None:
        """Pin the inputs as they are now: a kept value may change before a part runs."""
        blobs, work = self._blobs, self._spec.work
        uploaded = blobs.claim(self._spec.id)
        values, self._references = self._values.inputs(work)
        self._kept = [value.kept for value in values]
        sent = blobs.of([work.inputs, work.process_state])
        self._shared = sent + [blob for value in values for blob in value.blobs]
        self.inputs = list(dict.fromkeys(uploaded + self._shared))
        blobs.remember(sent, self._spec.origin.kernel)
        self._work = work.SerializeToString()

    @property
    def loaded(self) -> bool:
        return self._work != b""

    def copy(self) -> "JobBlobs":
        """With the same inputs, which it keeps after this one has dropped them."""
        other = JobBlobs(self._spec, self._engine, self._blobs, self._values, self._observer)
        other.take_inputs(self)
        return other

    def take_inputs(self, other: "JobBlobs") -> None:
        self._work, self._kept, self._shared = other._work, other._kept, other._shared
        self._references, self.inputs = other._references, other.inputs

    def claim_more(self) -> None:
        self.inputs = list(dict.fromkeys(self.inputs + self._blobs.claim(self._spec.id)))

    def drop_inputs(self) -> None:
        self._work, self._kept, self._shared, self._references, self.inputs = b"", [], [], [], []

    def forget_results(self, before: int) -> None:
        self.results = [held for held in self.results if held[0] >= before]

    async def arguments(self, part: pb.Part, assignment: pb.Assignment) -> Arguments:
        if isinstance(self._work, bytes) and len(self._work) > _SHARED_WORK_BYTES:
            self._work = asyncio.ensure_future(self._engine.put_argument(self._work))
        work = self._work if isinstance(self._work, bytes) else await asyncio.shield(self._work)
        assignment.kept.extend(self._kept)
        blobs = self._shared + self._blobs.of([part.item])
        beside: dict[Any, Any] = {blob.digest: blob.chunks for blob in blobs}
        beside |= {reference.key: reference.stored for reference in self._references}
        return assignment.SerializeToString(), work, beside

    async def take_results(
        self, ending: pb.Ending, task: Task | None, started: pb.Started | None, log: EventLog
    ) -> None:
        origin = self._spec.origin
        if ending.lost_input:
            node = next((blob.node for blob in self._shared if blob.label == ending.lost_input), "")
            lost = await self._observer.explain_lost_value(ending.lost_input, node, None)
            ending.fault.CopyFrom(lost)
        pieces = large_pieces(payloads_of(ending))
        if not (pieces or ending.kept or ending.ray_references):
            return
        assert task and started
        count = sum(chunk_count(piece.size) for piece in pieces) + len(ending.ray_references)
        escort = 1 if ending.ray_references else 0  # see Attachments.to_yield
        yielded = iter((await task.yielded(escort + count))[escort:])
        references = [
            Reference(left.key, left.description, next(yielded), started.worker, origin.kernel)
            for left in ending.ray_references
        ]
        made = [
            self._blobs.adopt(
                piece,
                [next(yielded) for _ in range(chunk_count(piece.size))],
                origin,
                started.node,
            )
            for piece in pieces
        ]
        for reference in references:
            self._values.add_reference(reference)
        for kept in ending.kept:
            self._keep(kept, references + self._references, started.node)
        fetched = {
            p.digest
            for p in large_pieces([ending.result, ending.process_state, ending.raised.payload])
        }
        results = [blob for blob in made if blob.digest in fetched]
        if self._spec.kind == pb.JobSpec.WAITED and self._spec.work.returns.variables:
            self._blobs.remember(results, origin.kernel)
        self.results.append((log.end, results, references))

    def _keep(self, kept: pb.KeptValue, references: list[Reference], node: str) -> None:
        # Copies, or the value would keep the whole messages that these are parts of.
        own, origin = pb.KeptValue(), pb.Origin()
        own.CopyFrom(kept)
        origin.CopyFrom(self._spec.origin)
        blobs = self._blobs.of([kept.payload])
        value = Value(own, origin, blobs, references, node, origin.kernel)
        self._values.keep(value)
        self._observer.value_kept(value)
