"""A job among another's inputs stands for its result, which the other waits for."""

import functools
from typing import Any, cast

from ipyray_runtime.errors import ErrorCode, IpyrayError, ObjectLost
from ipyray_runtime.gateway.work.job import GatewayJob
from ipyray_runtime.gateway.work.jobs import Jobs
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import gateway_pb2 as pb


def follow_inputs(job: GatewayJob, jobs: Jobs) -> None:
    """Each result is taken as soon as it is there, so its own job may be released meanwhile."""
    for key in job.spec.work.input_jobs:
        if (source := jobs.find(key)) is None:
            raise ObjectLost(key)._with_code(ErrorCode.INPUT_GONE)
        if source.ended is None:
            job.awaited[key] = source
            source.dependents.append(functools.partial(_take_when_ended, job, source))
        else:
            _take(job, source)


def _take_when_ended(job: GatewayJob, source: GatewayJob) -> None:
    del job.awaited[source.id]
    try:
        if not job.stopping:
            _take(job, source)
    except Exception as error:
        job.abort(error)
    if not job.awaited:
        job.has_inputs.set()


def _take(job: GatewayJob, source: GatewayJob) -> None:
    endings = source.log.endings()
    done = [endings[part] for part in sorted(endings) if endings[part].kind == pb.Ending.DONE]
    # A cell may catch its interrupt and finish.
    if source.state == "failed" or len(done) < source.parts:
        how = f"failed: {source.detail}" if source.state == "failed" else "was cancelled."
        raise IpyrayError(f"it did not run, since its input, the job of {source.title}, {how}")
    results, spec = source.blobs.results, source.spec
    result = pb.JobResult(many=spec.mapped or any(source.labels))
    for ending in done:
        for piece in ending.result.pieces:
            if piece.HasField("filed"):
                piece.data = results.read(piece.filed, piece.size)
                piece.ClearField("filed")
        result.replies.append(ending.result)
    blobs = job.blobs.blobs.of(list(result.replies))
    references = [reference for _, _, left in results.stored for reference in left]
    # The result may hold a value that its job kept, or was given.
    for key in {*spec.work.kept_inputs, *(kept.key for it in done for kept in it.kept)}:
        with suppress(ObjectLost):
            values, used = job.blobs.values.inputs(pb.Work(kept_inputs=[key]))
            result.kept.extend(value.kept for value in values)
            blobs += [blob for value in values for blob in value.blobs]
            references += used
    # In place, since an actor keeps these inputs for its restarts.
    inputs = cast(Any, job.blobs.inputs)
    inputs.values.append(pb.KeptValue(key=source.id, name=spec.name, of_job=result))
    inputs.shared.extend(blobs)
    inputs.references.extend(references)
