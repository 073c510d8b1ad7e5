import os

import pytest

from ipyray_runtime.errors import IpyrayError, NotSerializable, ObjectLost
from ipyray_runtime.gateway.blobs import CACHE_SHARE
from ipyray_runtime.protocol import CHUNK_BYTES, INLINE_BYTES, WINDOW_NAME
from ipyray_runtime.protocol import gateway_pb2 as pb
from tests.runtime.gateway.rig.engine import STORE_BYTES
from tests.runtime.gateway.rig.scripts import piece_of

CACHED = int(CACHE_SHARE * STORE_BYTES // INLINE_BYTES)


def cached(cluster):
    return {row["name"] for row in cluster.table("objects").values() if row["kind"] == "cached"}


def test_the_items_of_a_map_share_one_copy_of_an_input(engine, kernel):
    job = kernel.map("", 3, inputs=["x"]).wait()
    assert [run.beside for run in job.runs] == [{piece_of("x")[0].digest}] * 3
    assert len(engine.store) == 1


def test_large_work_is_stored_once_for_all_parts(engine, kernel):
    job = kernel.map("sleep 1" + " " * 50_000, 3).running()
    assert len(engine.store) == 1
    assert job.wait().state == "done"


def test_an_input_that_was_just_used_is_not_sent_again(kernel):
    kernel.submit(inputs=["x"]).wait()
    assert kernel.upload("next", "x", "y") == ["y"]


def test_the_cache_drops_what_was_used_longest_ago(cluster, kernel):
    labels = [f"x{number}" for number in range(CACHED)]
    for label in [*labels, "x0"]:
        kernel.submit(inputs=[label]).wait()
    cached(cluster)  # which is no use of them
    kernel.submit(inputs=["new"]).wait()
    assert cached(cluster) == {*labels, "new"} - {"x1"}


def test_the_latest_inputs_stay_cached_though_they_exceed_the_share(cluster, kernel):
    labels = [f"x{number}" for number in range(CACHED + 2)]
    kernel.submit(inputs=labels).wait()
    assert cached(cluster) == set(labels)


def test_a_new_state_of_a_variable_drops_the_old_one(engine, kernel):
    kernel.submit(inputs=["x"]).wait()
    kernel.submit(inputs=["x#2"]).wait()
    assert [stored.data for stored in engine.store] == [piece_of("x#2")[1]]


def test_the_cache_and_the_reservations_go_with_their_kernel(cluster, engine, kernel):
    kernel.submit(inputs=["x"]).wait()
    kernel.upload("never submitted", "y")
    kernel.close()
    cluster.advance(1)
    assert not engine.store


def test_an_input_that_was_never_sent_fails_the_job(kernel):
    spec = kernel.spec()
    spec.work.inputs.pieces.append(piece_of("x")[0])
    assert kernel.send(spec).finished.fault.error == "ObjectLost"


def test_inputs_larger_than_the_store_are_refused_before_they_are_sent(kernel):
    with pytest.raises(NotSerializable, match=r"`big` takes.*larger --object-store"):
        kernel.reserve("job", piece_of("small")[0], piece_of("big", STORE_BYTES)[0])


def test_a_full_store_names_the_input(engine, kernel):
    engine.store_full = True
    with pytest.raises(NotSerializable, match=r"`x` .* does not fit"):
        kernel.upload("job", "x")


def test_a_chunk_of_the_wrong_size_is_refused(cluster, kernel):
    (piece,) = kernel.reserve("job", piece_of("x")[0])
    with pytest.raises(IpyrayError, match="has 5 bytes"):
        cluster.run(cluster.service.put_chunk(pb.Chunk(digest=piece.digest, data=b"short")))


def test_a_large_result_can_be_downloaded(kernel):
    kernel.submit("return x").wait()
    assert kernel.download("x") == piece_of("x")[1]


def test_a_result_on_a_dead_node_is_explained(cluster, engine, kernel):
    cluster.add_node("other")
    kernel.submit("return x", node="other").wait()
    engine.kill_node("other")
    with pytest.raises(ObjectLost, match="x was on id-other"):
        kernel.download("x")


def test_a_blob_on_a_dead_node_is_asked_for_again(cluster, engine, kernel):
    cluster.add_node("other")
    kernel.submit("return x", node="other").wait()
    engine.kill_node("other")
    cluster.advance(2)
    assert kernel.upload("job", "x") == ["x"]


def download_into(cluster, file, label):
    file.truncate(CHUNK_BYTES)
    window = pb.Window(pid=os.getpid(), fd=file.fileno())
    cluster.run(
        cluster.service.get_chunk(pb.Chunk(digest=piece_of(label)[0].digest, window=window))
    )
    return file.read(INLINE_BYTES)


def test_a_chunk_can_come_through_shared_memory(cluster, kernel):
    kernel.upload("job", "x")
    with os.fdopen(os.memfd_create(WINDOW_NAME), "r+b") as window:
        assert download_into(cluster, window, "x") == piece_of("x")[1]


def test_a_file_that_is_no_window_is_not_written_to(cluster, kernel, tmp_path):
    kernel.upload("job", "x")
    with (tmp_path / "file").open("w+b") as file, pytest.raises(IpyrayError, match="not a window"):
        download_into(cluster, file, "x")
