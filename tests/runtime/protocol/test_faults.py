import pytest

from ipyray_runtime.errors import BY_NAME, ErrorCode, IpyrayError, ObjectLost
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.faults import to_error, to_fault


@pytest.mark.parametrize("kind", BY_NAME.values())
def test_an_error_keeps_its_class_its_message_and_its_code(kind):
    error = to_error(to_fault(kind("why")._with_code(ErrorCode.NOT_LOADED)))
    assert (type(error), str(error), error._code) == (kind, "why", ErrorCode.NOT_LOADED)


def test_a_private_error_travels_as_its_public_base():
    class Private(ObjectLost):
        pass

    assert to_fault(Private()).error == "ObjectLost"


def test_an_error_of_another_release_keeps_its_message():
    error = to_error(pb.Fault(error="Unheard", message="why"))
    assert (type(error), str(error)) == (IpyrayError, "why")
