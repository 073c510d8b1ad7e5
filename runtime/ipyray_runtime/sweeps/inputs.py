"""A run's job with all its inputs, kept on disk so that the run can go on without its kernel."""

import mmap
import shutil
from collections.abc import Iterator
from typing import Any

from ipyray_runtime import shipping, world
from ipyray_runtime.errors import ObjectLost
from ipyray_runtime.protocol import CHUNK_BYTES, transfer
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.client import Client
from ipyray_runtime.protocol.parcels import chunk_count, large_pieces
from ipyray_runtime.protocol.wire import Outgoing, open_parcel
from ipyray_runtime.shipping import Piece
from ipyray_runtime.sweeps import parcel_files, runs
from ipyray_runtime.sweeps.runs import Run, write_atomically

# Of one name's runs, so many keep their inputs. Running an older one's cell supplies them anew.
RUNS_KEPT = 3
_JOB = "job"
_SEARCH = "search"


def save(client: Client, run: Run, job: pb.JobSpec, search: bytes) -> None:
    """The kernel has uploaded the large pieces. Runs of one name share the files of equal ones."""
    run.inputs.mkdir(exist_ok=True)
    siblings = runs.listed(run.folder.parents[2], run.manifest.notebook, run.manifest.name)
    wanted = {_JOB, _SEARCH}
    for piece in large_pieces([job.work.inputs, job.work.world]):
        path = run.inputs / piece.digest.hex()
        wanted.add(path.name)
        twin = next((p for other in siblings if (p := other.inputs / path.name).exists()), None)
        if twin is None:
            write_atomically(path, _chunks(client, piece), durable=True)
        elif not path.exists():
            path.hardlink_to(twin)
    if search:
        write_atomically(run.inputs / _SEARCH, [search], durable=True)
    write_atomically(run.inputs / _JOB, [job.SerializeToString()], durable=True)
    for path in run.inputs.iterdir():
        if path.name not in wanted:
            path.unlink()
    for old in siblings[:-RUNS_KEPT]:
        if old.folder != run.folder and not old.has_writer():
            shutil.rmtree(old.inputs, ignore_errors=True)


def amend(run: Run, changes: pb.JobSpec) -> None:
    job = job_of(run)
    job.MergeFrom(changes)
    write_atomically(run.inputs / _JOB, [job.SerializeToString()], durable=True)


def job_of(run: Run) -> pb.JobSpec:
    try:
        return pb.JobSpec.FromString((run.inputs / _JOB).read_bytes())
    except FileNotFoundError:
        raise ObjectLost(
            f"this run of `{run.manifest.name}` no longer has its inputs, which only the latest "
            f"{RUNS_KEPT} runs of a name keep. Run its cell again."
        ) from None


def search_objects(run: Run) -> dict[str, Any]:
    """The user's own sampler and pruner. This process enters the notebook's world for good."""
    if not (run.inputs / _SEARCH).exists():
        return {}
    namespace: dict[str, Any] = {"__name__": "__main__"}
    notebook = open_parcel(job_of(run).work.world, lambda piece: _mapped(run, piece))
    world.enter(notebook, namespace, cpus=1, seed=None, lasting=True).__enter__()
    with (run.inputs / _SEARCH).open("rb") as file:
        return dict(shipping.loads(parcel_files.read(file), namespace))


def upload(client: Client, run: Run, job: pb.JobSpec, origin: pb.Origin) -> None:
    outgoing = Outgoing()
    for piece in large_pieces([job.work.inputs, job.work.world]):
        data = _mapped(run, piece)
        outgoing.large[piece.digest] = Piece(data=data, digest=piece.digest, label=piece.label)
    transfer.upload(client, job.id, origin, outgoing)


def _mapped(run: Run, piece: pb.Piece) -> memoryview:
    with (run.inputs / piece.digest.hex()).open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))


def _chunks(client: Client, piece: pb.Piece) -> Iterator[bytes]:
    for index in range(chunk_count(piece.size)):
        size = min(CHUNK_BYTES, piece.size - index * CHUNK_BYTES)
        wanted = pb.Chunk(digest=piece.digest, index=index, size=size)
        yield client.call("Gateway/GetChunk", wanted, pb.Chunk, transfer.CHUNK_SECONDS).data
