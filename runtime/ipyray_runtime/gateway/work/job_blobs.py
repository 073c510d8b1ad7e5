"""The bytes of a job: the inputs that its runs are handed, and the results that they leave."""

import asyncio
import functools
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from ipyray_runtime.engine.interface import Arguments, Engine, RayFailure, Stored, Task
from ipyray_runtime.gateway.blobs import Blob, Blobs
from ipyray_runtime.gateway.event_loop import now
from ipyray_runtime.gateway.values import Reference, Value, Values
from ipyray_runtime.gateway.work.event_log import EventLog
from ipyray_runtime.gateway.work.held_results import HeldResults
from ipyray_runtime.protocol import CALL_FUNCTION
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.payloads import (
    SHARED_SECONDS,
    SharedChunks,
    chunk_count,
    large_pieces,
    payloads_in,
    payloads_of,
)

# Work that is larger goes into the object store once, and not into each task.
_SHARED_WORK_BYTES = 48_000


class ValueObserver(Protocol):
    """What the monitor is told and asked about values."""

    def value_kept(self, value: Value) -> None: ...
    async def explain_lost_value(
        self, name: str, node: str, failure: RayFailure | None
    ) -> pb.Fault:
        """`node` is where the value was made, if that is known."""


class PinnedInputs(NamedTuple):
    """A job's inputs as they were when it came: a kept value may change before a part runs."""

    work: bytes = b""  # empty once the inputs are dropped or lost
    values: Sequence[pb.KeptValue] = ()
    references: Sequence[Reference] = ()
    shared: Sequence[Blob] = ()  # what every part is handed
    blobs: Sequence[Blob] = ()  # those, and the parts' items


def pin_inputs(spec: pb.JobSpec, blobs: Blobs, values: Values) -> PinnedInputs:
    uploaded = blobs.claim(spec.id)
    used, references = values.inputs(spec.work)
    sent = blobs.of(payloads_in(spec.work))
    shared = sent + [blob for value in used for blob in value.blobs]
    blobs.remember(sent, spec.origin.kernel)
    kept, every = [value.kept for value in used], list(dict.fromkeys(uploaded + shared))
    return PinnedInputs(spec.work.SerializeToString(), kept, references, shared, every)


@dataclass
class JobBlobs:
    """Keeps a job's inputs and results in the object store."""

    spec: pb.JobSpec
    engine: Engine
    blobs: Blobs
    values: Values
    observer: ValueObserver
    results: HeldResults
    inputs: PinnedInputs = field(default_factory=PinnedInputs)
    _stored_work: asyncio.Future[Stored] | None = None
    _later_kernel: str = ""

    def load(self) -> None:
        self.inputs = pin_inputs(self.spec, self.blobs, self.values)

    def claim_more(self) -> None:
        every = dict.fromkeys([*self.inputs.blobs, *self.blobs.claim(self.spec.id)])
        self.inputs = self.inputs._replace(blobs=list(every))

    def drop_inputs(self) -> None:
        self.inputs, self._stored_work = PinnedInputs(), None

    def pass_to(self, kernel: str) -> None:
        """A kernel has asked for the job by name, and its stand-ins may outlast the job."""
        self._later_kernel = kernel
        for _, _, references in self.results.stored:
            for reference in references:
                reference.kernel = kernel
            self.values.add_references(references)

    def forget_results(self, before: int) -> None:
        self.results.stored = [held for held in self.results.stored if held[0] >= before]

    async def arguments(self, part: pb.Part, assignment: pb.Assignment) -> Arguments:
        inputs = self.inputs
        if len(inputs.work) > _SHARED_WORK_BYTES and not self._stored_work:
            self._stored_work = asyncio.ensure_future(self.engine.put_argument(inputs.work))
        work = await asyncio.shield(self._stored_work) if self._stored_work else inputs.work
        assignment.kept.extend(inputs.values)
        beside: dict[Any, Any] = {it.digest: it.chunks for it in self.blobs.of([part.item])}
        beside |= {blob.digest: self._chunks_of(blob) for blob in dict.fromkeys(inputs.shared)}
        beside |= {reference.key: reference.stored for reference in inputs.references}
        return assignment.SerializeToString(), work, beside

    @functools.cached_property
    def _code(self) -> int:
        work = self.spec.work
        function = (piece.data for piece in work.inputs.pieces if piece.label == CALL_FUNCTION)
        return hash((work.source, work.call.attribute, *function))

    def _chunks_of(self, blob: Blob) -> list[Stored]:
        """A shared copy is slow to make and slow to rewrite, and one run alone saves nothing.

        So a lone cell gets it only if it has just run with these bytes, and left them as they were.
        """
        spec, code = self.spec, self._code
        several = spec.mapped or spec.HasField("define_actor") or len(spec.on.ranks) > 1
        if several or spec.kind != pb.JobSpec.WAITED:
            return SharedChunks(blob.chunks, code)
        recent = {reader: at for reader, at in blob.readers.items() if now() - at < SHARED_SECONDS}
        blob.readers = recent | {code: now()}
        # A GPU's tensors are read back into their pieces, which writes every page.
        is_again = code in recent and not spec.resources.gpus
        return SharedChunks(blob.chunks, code) if is_again else blob.chunks

    async def take_results(
        self, ending: pb.Ending, task: Task | None, started: pb.Started | None, log: EventLog
    ) -> None:
        inputs = self.inputs
        if label := ending.lost_input:
            node = next((blob.node for blob in inputs.shared if blob.label == label), "")
            ending.fault.CopyFrom(await self.observer.explain_lost_value(label, node, None))
        if self.spec.kind != pb.JobSpec.OPEN:  # whose client lets each ending go
            self.results.take_small(ending)
        pieces = large_pieces(payloads_of(ending))
        if not (pieces or ending.kept or ending.ray_references):
            return
        assert task and started
        # Copies, or a value would keep the whole messages that its origin and fields are parts of.
        origin = deepcopy(self.spec.origin)
        count = sum(chunk_count(piece.size) for piece in pieces) + len(ending.ray_references)
        skipped = 1 if ending.ray_references else 0  # see Attachments.to_yield
        yielded = iter((await task.yielded(skipped + count))[skipped:])
        kernel = self._later_kernel or origin.kernel
        references = [
            Reference(left.key, left.description, next(yielded), started.worker, kernel)
            for left in ending.ray_references
        ]
        made = [self.blobs.adopt(piece, yielded, origin, started.node) for piece in pieces]
        self.values.add_references(references)
        for kept in ending.kept:
            blobs, held = self.blobs.of([kept.payload]), [*references, *inputs.references]
            value = Value(deepcopy(kept), origin, blobs, held, started.node, origin.kernel)
            self.values.keep(value)
            self.observer.value_kept(value)
        results = self.blobs.of([ending.result, ending.process_state, ending.raised.payload])
        del made  # only now are its blobs held by the values and the results
        if self.spec.kind == pb.JobSpec.WAITED and self.spec.work.returns.variables:
            # A frame that returns with a new column still has its other columns.
            self.blobs.remember(results, origin.kernel, set(inputs.shared))
        self.results.stored.append((log.end, results, references))
