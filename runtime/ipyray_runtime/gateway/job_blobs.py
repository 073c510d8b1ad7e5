"""The bytes of a job: the inputs that its runs are handed, and the results that they leave."""

import asyncio
from typing import TYPE_CHECKING, Any

from ipyray_runtime.engine.driver import Stored
from ipyray_runtime.engine.launch import Arguments
from ipyray_runtime.gateway.blobs import Blob
from ipyray_runtime.gateway.values import Reference, Value
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.payloads import chunk_count, large_pieces, payloads_of

if TYPE_CHECKING:
    from ipyray_runtime.gateway.core import Gateway
    from ipyray_runtime.gateway.run import Run

# Work that is larger goes into the object store once, and not into each task.
_SHARED_WORK_BYTES = 48_000


class JobBlobs:
    def __init__(self, gateway: "Gateway", spec: pb.JobSpec) -> None:
        self._gateway = gateway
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
        blobs, work = self._gateway.blobs, self._spec.work
        uploaded = blobs.claim(self._spec.id)
        values, self._references = self._gateway.values.inputs(work)
        self._kept = [value.kept for value in values]
        sent = blobs.of([work.inputs, work.process_state])
        self._shared = sent + [blob for value in values for blob in value.blobs]
        self.inputs = list(dict.fromkeys(uploaded + self._shared))
        blobs.remember(sent, self._spec.origin.kernel)
        self._work = work.SerializeToString()

    @property
    def loaded(self) -> bool:
        return self._work != b""

    def copy_inputs(self, other: "JobBlobs") -> None:
        self._work, self._kept, self._shared = other._work, other._kept, other._shared
        self._references, self.inputs = other._references, other.inputs

    def claim_more(self) -> None:
        self.inputs = list(dict.fromkeys(self.inputs + self._gateway.blobs.claim(self._spec.id)))

    def drop_inputs(self) -> None:
        self._work, self._kept, self._shared, self._references, self.inputs = b"", [], [], [], []

    def forget_results(self, before: int) -> None:
        self.results = [held for held in self.results if held[0] >= before]

    async def arguments(self, part: pb.Part, assignment: pb.Assignment) -> Arguments:
        if isinstance(self._work, bytes) and len(self._work) > _SHARED_WORK_BYTES:
            self._work = asyncio.ensure_future(self._gateway.engine.put_argument(self._work))
        work = self._work if isinstance(self._work, bytes) else await asyncio.shield(self._work)
        assignment.kept.extend(self._kept)
        blobs = self._shared + self._gateway.blobs.of([part.item])
        beside: dict[Any, Any] = {blob.digest: blob.chunks for blob in blobs}
        beside |= {reference.key: reference.stored for reference in self._references}
        return assignment.SerializeToString(), work, beside

    async def take_results(self, run: "Run", ending: pb.Ending) -> None:
        gateway, origin = self._gateway, self._spec.origin
        if ending.lost_input:
            node = next((blob.node for blob in self._shared if blob.label == ending.lost_input), "")
            lost = await gateway.observer.explain_lost_value(ending.lost_input, node, None)
            ending.fault.CopyFrom(lost)
        pieces = large_pieces(payloads_of(ending))
        if not (pieces or ending.kept or ending.ray_references):
            return
        assert run.task and run.started
        count = sum(chunk_count(piece.size) for piece in pieces) + len(ending.ray_references)
        escort = 1 if ending.ray_references else 0  # see Attachments.to_yield
        yielded = iter((await run.task.yielded(escort + count))[escort:])
        references = [
            Reference(left.key, left.description, next(yielded), run.started.worker, origin.kernel)
            for left in ending.ray_references
        ]
        made = [
            gateway.blobs.adopt(
                piece,
                [next(yielded) for _ in range(chunk_count(piece.size))],
                origin,
                run.started.node,
            )
            for piece in pieces
        ]
        for reference in references:
            gateway.values.add_reference(reference)
        for kept in ending.kept:
            self._keep(kept, references + self._references, run.started.node)
        fetched = {
            p.digest
            for p in large_pieces([ending.result, ending.process_state, ending.raised.payload])
        }
        results = [blob for blob in made if blob.digest in fetched]
        if self._spec.kind == pb.JobSpec.WAITED and self._spec.work.returns.variables:
            gateway.blobs.remember(results, origin.kernel)
        self.results.append((run.job.log.end, results, references))

    def _keep(self, kept: pb.KeptValue, references: list[Reference], node: str) -> None:
        # Copies, or the value would keep the whole messages that these are parts of.
        own, origin = pb.KeptValue(), pb.Origin()
        own.CopyFrom(kept)
        origin.CopyFrom(self._spec.origin)
        blobs = self._gateway.blobs.of([kept.payload])
        value = Value(own, origin, blobs, references, node, origin.kernel)
        self._gateway.values.keep(value)
        self._gateway.observer.value_kept(value)
