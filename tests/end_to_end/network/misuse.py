"""Runs on the laptop: calls each method of its gateway wrongly, and prints what it is told."""

import json
import sys
from dataclasses import replace
from pathlib import Path

from ipyray_runtime import registry
from ipyray_runtime.client import gateway, presence
from ipyray_runtime.cluster import certificates
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import MAX_MESSAGE_BYTES, sweeps_pb2
from ipyray_runtime.protocol import gateway_pb2 as pb

METHODS = [
    method
    for module in (pb, sweeps_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
]
JOIN = [pb.DESCRIPTOR.services_by_name["Gateway"].methods_by_name["Join"]]


class Raw:
    def __init__(self, data):
        self.SerializeToString = lambda: data
        self.ByteSize = lambda: 0  # so that it is sent whole, and not in segments


def answers(record, message, methods=METHODS):
    said = {}
    with gateway.Client(record) as caller:
        for method in methods:
            name = f"{method.containing_service.name}/{method.name}"
            try:
                if method.server_streaming:
                    next(caller.stream(lambda name=name: (name, message), pb.Empty))
                else:
                    caller.call(name, message, pb.Empty, 60)
                said[name] = "accepted"
            except IpyrayError as error:
                said[name] = str(error)
    return said


def main(name):
    record = registry.find(name)
    other = certificates.kept_in(Path.cwd() / "other")[0].read_text()
    newer, older = presence.hello("k"), presence.hello("k", "a notebook")
    newer.protocol, older.python = 99, "3.8.10"
    report = {
        "no token": answers(replace(record, token=""), pb.Empty()),
        "wrong token": answers(replace(record, token=record.token[::-1]), pb.Empty()),
        "wrong certificate": answers(replace(record, certificate=other), pb.Empty()),
        "malformed": answers(record, Raw(b"\xff" * 64)),
        "protocol": answers(record, newer, JOIN),
        "python": answers(record, older, JOIN),
    }
    # As a client would that does not know the limit.
    gateway._CHANNEL_OPTIONS = (("grpc.enable_http_proxy", 0),)
    report["oversized"] = answers(record, Raw(bytes(MAX_MESSAGE_BYTES + 1)), METHODS[2:3])
    print(json.dumps(report))


if __name__ == "__main__":
    main(sys.argv[1])
