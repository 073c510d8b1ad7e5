"""The client, over a channel whose calls the test answers."""

import time
from unittest import mock

import grpc
import pytest

from ipyray.widgets import wire
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.errors import ClusterLost
from ipyray_runtime.protocol import actions
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.clock import AwakeClock
from ipyray_runtime.registry import ClusterRecord


def failure(code):
    error = grpc.RpcError()
    error.code, error.details = lambda: code, lambda: ""
    return error


@pytest.fixture
def invoke():
    return mock.Mock()


@pytest.fixture
def client(tmp_path, invoke):
    address = f"unix:{tmp_path}/unused"
    record = ClusterRecord("far", "id", "remote", address, "token", str(tmp_path), 0.0)
    record.open_record_dir()
    with Client(record) as client:
        client._stub = lambda *_: invoke
        yield client


def ids(invoke):
    return [call.args[0].request for call in invoke.call_args_list]


def test_a_deadline_that_passed_during_a_pause_is_no_loss(client, invoke):
    paused = []
    client.clock = AwakeClock(lambda: time.monotonic() + sum(paused))

    def answer(*_, **__):
        if paused:
            return pb.Json(text='"here"')
        paused.append(60)
        raise failure(grpc.StatusCode.DEADLINE_EXCEEDED)

    invoke.side_effect = answer
    assert client.act(actions.cluster_host()) == "here"


def test_a_deadline_that_passed_while_the_client_ran_is_a_loss(client, invoke):
    invoke.side_effect = failure(grpc.StatusCode.DEADLINE_EXCEEDED)
    with pytest.raises(ClusterLost):
        client.act(actions.ping(), timeout=0.01)


@pytest.mark.parametrize(
    "send",
    [
        lambda client: client.steer(pb.Steering(job="a", cancel=True)),
        lambda client: client.act(actions.cancel_job(job="a")),
        lambda client: wire.press(client, "job.cancel", {"job": "a"}),
    ],
)
def test_a_retry_has_the_same_id_and_a_new_request_another(client, invoke, send):
    invoke.side_effect = [failure(grpc.StatusCode.UNAVAILABLE), *[pb.Json(text="null")] * 2]
    send(client)
    send(client)
    first, retry, second = ids(invoke)
    assert "" != first == retry != second


def test_a_pages_id_reaches_the_gateway_unless_the_action_only_reads(client, invoke):
    invoke.return_value = pb.Json(text="null")
    wire.press(client, "job.cancel", {"job": "a"}, "1-2")
    wire.press(client, "trial.detail", {"sweep": "a", "trial": 0}, "3-4")
    assert ids(invoke) == ["1-2", ""]
