import socket

import pytest

from ipyray_runtime.protocol.framing import frame, receive


def received(data):
    """The first two messages of a channel that carries `data` and then closes."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            theirs.sendall(data)
        return [receive(ours), receive(ours)]


def test_messages_keep_their_bounds_and_may_be_empty():
    assert received(frame(b"") + frame(b"two")) == [b"", b"two"]


@pytest.mark.parametrize("length", [0, 2, 5])
def test_a_message_that_is_cut_short_is_the_end_of_the_channel(length):
    with pytest.raises(EOFError):
        received(frame(b"one") + frame(b"two")[:length])
