"""The worker's real link, with the test as its gateway."""

import socket
import threading

import pytest

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol import link_state
from ipyray_runtime.protocol.framing import frame, receive
from ipyray_runtime.worker import link as worker_link


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        yield server


@pytest.fixture
def link(server, monkeypatch):
    monkeypatch.setattr(link_state, "KEPT_BYTES", 100)
    link = worker_link.GatewayLink(f"127.0.0.1:{server.getsockname()[1]}", "secret", "")
    yield link
    link.close()


@pytest.fixture
def fast_heartbeat(monkeypatch):
    monkeypatch.setattr(worker_link, "HEARTBEAT_SECONDS", 0.002)


def confirm(connection, received):
    connection.sendall(frame(pb.ToWorker(received=received).SerializeToString()))


def next_numbered(connection):
    while not (message := pb.FromWorker.FromString(receive(connection))).number:
        pass
    return message


def test_output_waits_for_room_and_none_is_lost(server, link):
    channel = worker_link.RunChannel(link, "run")
    channel.emit(pb.Output(text="a" * 200))
    second = threading.Thread(target=channel.emit, args=[pb.Output(text="b")], daemon=True)
    second.start()
    with server.accept()[0] as connection:
        confirm(connection, 0)
        assert next_numbered(connection).event.output.text == "a" * 200
        second.join(0.1)
        assert second.is_alive()
        confirm(connection, 1)
        assert next_numbered(connection).event.output.text == "b"


def test_with_no_gateway_output_beyond_the_bound_is_dropped_with_one_notice(
    fast_heartbeat, server, link
):
    server.close()
    channel = worker_link.RunChannel(link, "run")
    for _ in range(5):
        channel.emit(pb.Output(text="a" * 200))
    kept = [pb.FromWorker.FromString(body).event.WhichOneof("what") for body in link._state._kept]
    assert kept == ["output", "notice"]


def test_a_run_whose_start_is_never_confirmed_does_not_begin(fast_heartbeat, server, link):
    server.close()
    channel, ran = worker_link.RunChannel(link, "run"), []
    channel.send(pb.Event(started=pb.Started()))
    with pytest.raises(IpyrayError, match="it did not run"):
        channel.interrupts.run(lambda: ran.append(True))
    assert not ran
