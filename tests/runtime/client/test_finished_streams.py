"""A job's stream leaves nothing behind in the kernel."""

import gc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from ipyray_runtime.client.gateway import Client, grpc
from ipyray_runtime.protocol import gateway_pb2 as pb

FINISHED = pb.Batch(events=[pb.Event(finished=pb.Finished())], position=1)


def objects():
    gc.collect()
    return len(gc.get_objects())


@pytest.mark.parametrize("kind", [pb.JobSpec.WAITED, pb.JobSpec.BACKGROUND])
def test_jobs_that_have_finished_hold_no_objects(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    submit = grpc.unary_stream_rpc_method_handler(lambda *_: iter([FINISHED.SerializeToString()]))
    once = grpc.unary_unary_rpc_method_handler(lambda *_: FINISHED.SerializeToString())
    methods = {"Submit": submit, "SubmitOnce": once}
    handler = grpc.method_handlers_generic_handler("ipyray.Gateway", methods)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    server.add_insecure_port("unix:gateway")
    server.start()
    record = SimpleNamespace(
        token="t", id="c", kind="local", launch=None, certificate="", address="unix:gateway"
    )
    try:
        with Client(record) as client:
            counts = []
            for _ in range(2):
                for _ in range(200):
                    assert list(client.submit(pb.JobSpec(id="job", kind=kind))) == [FINISHED]
                counts.append(objects())
    finally:
        server.stop(0).wait()
    assert counts[1] - counts[0] < 200
