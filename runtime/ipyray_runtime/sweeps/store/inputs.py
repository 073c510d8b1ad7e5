"""A run's job with all its inputs, kept on disk so that the run can go on without its kernel."""

import mmap
import shutil
from collections.abc import Iterator
from typing import Any

from ipyray_runtime import process_state, shipping
from ipyray_runtime.client import transfer
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.errors import ObjectLost
from ipyray_runtime.protocol import CHUNK_BYTES
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.payloads import chunk_count, large_pieces, payloads_in
from ipyray_runtime.shipping import Piece
from ipyray_runtime.shipping.wire import Outgoing, open_payload
from ipyray_runtime.sweeps.store import payload_files, runs
from ipyray_runtime.sweeps.store.runs import SweepRun, write_atomically

# Of one name's runs, so many keep their inputs. Running an older one's cell supplies them anew.
RUNS_KEPT = 3
_JOB = "job"
_SEARCH = "search"


def save(client: Client, run: SweepRun, job: pb.JobSpec, search: bytes) -> None:
    """The kernel has uploaded the large pieces. Runs of one name share the files of equal ones."""
    run.inputs.mkdir(exist_ok=True)
    siblings = runs.listed(run.folder.parents[2], run.manifest.notebook, run.manifest.name)
    wanted = {_JOB, _SEARCH}
    for piece in large_pieces(payloads_in(job.work)):
        path = run.inputs / piece.digest.hex()
        wanted.add(path.name)
        twin = next((p for other in siblings if (p := other.inputs / path.name).exists()), None)
        if twin is None:
            write_atomically(path, _chunks(client, piece), durable=True)
        elif not path.exists():
            path.hardlink_to(twin)
    if search:
        write_atomically(run.inputs / _SEARCH, [search], durable=True)
    stored = pb.JobSpec()
    stored.CopyFrom(job)
    stored.work.ClearField("credentials")
    write_atomically(run.inputs / _JOB, [stored.SerializeToString()], durable=True)
    for path in run.inputs.iterdir():
        if path.name not in wanted:
            path.unlink()
    for old in siblings[:-RUNS_KEPT]:
        if old.folder != run.folder and not old.has_writer():
            shutil.rmtree(old.inputs, ignore_errors=True)


def amend(run: SweepRun, changes: pb.JobSpec) -> None:
    job = job_of(run)
    job.MergeFrom(changes)
    write_atomically(run.inputs / _JOB, [job.SerializeToString()], durable=True)


def job_of(run: SweepRun) -> pb.JobSpec:
    try:
        return pb.JobSpec.FromString((run.inputs / _JOB).read_bytes())
    except FileNotFoundError:
        raise ObjectLost(
            f"this run of `{run.manifest.name}` no longer has its inputs, which only the latest "
            f"{RUNS_KEPT} runs of a name keep. Run its cell again."
        ) from None


def search_objects(run: SweepRun) -> dict[str, Any]:
    """The user's own sampler and pruner. This process takes on the notebook's state for good."""
    if not (run.inputs / _SEARCH).exists():
        return {}
    namespace: dict[str, Any] = {"__name__": "__main__"}
    notebook = open_payload(job_of(run).work.process_state, lambda piece: _mapped(run, piece))
    process_state.enter(notebook, namespace, cpus=1, seed=None, lasting=True).__enter__()
    with (run.inputs / _SEARCH).open("rb") as file:
        return dict(shipping.loads(payload_files.read(file), namespace))


def upload(client: Client, run: SweepRun, job: pb.JobSpec) -> None:
    outgoing = Outgoing()
    for piece in large_pieces(payloads_in(job.work)):
        data = _mapped(run, piece)
        outgoing.large[piece.digest] = Piece(data=data, digest=piece.digest, label=piece.label)
    transfer.upload(client, job.id, job.origin, outgoing)


def _mapped(run: SweepRun, piece: pb.Piece) -> memoryview:
    with (run.inputs / piece.digest.hex()).open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))


def _chunks(client: Client, piece: pb.Piece) -> Iterator[bytes]:
    for index in range(chunk_count(piece.size)):
        size = min(CHUNK_BYTES, piece.size - index * CHUNK_BYTES)
        wanted = pb.Chunk(digest=piece.digest, index=index, size=size)
        yield client.call("Gateway/GetChunk", wanted, pb.Chunk, transfer.CHUNK_SECONDS).data
