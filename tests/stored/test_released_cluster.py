"""A cluster that release 0.1.0 started: its record, its processes and its gateway's answers."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest

from ipyray.cli import doctor
from ipyray_runtime import registry
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.client.presence import Presence, hello
from ipyray_runtime.cluster import control
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.registry.processes import ProcessId


@pytest.fixture
def released(tmp_path_factory, monkeypatch):
    """Stand-ins that have that release's names and fields, and none of today's constants."""
    home, scratch = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("s")
    monkeypatch.setenv("IPYRAY_HOME", str(home))
    actions = []

    def join(request, context):
        if (protocol := pb.Hello.FromString(request).protocol) != 1:
            context.abort(
                grpc.StatusCode.ABORTED,
                f"IpyrayError: this ipyray speaks protocol {protocol}, and the cluster's speaks 1. "
                "Install the same release on both sides, or restart the cluster.",
            )
        yield b""

    def act(request, context):
        action = pb.Action.FromString(request)
        actions.append((action.name, json.loads(action.arguments)))
        return pb.Json(text="null").SerializeToString()

    methods = {
        "Join": grpc.unary_stream_rpc_method_handler(join),
        "Act": grpc.unary_unary_rpc_method_handler(act),
    }
    handler = grpc.method_handlers_generic_handler("ipyray.Gateway", methods)
    server = grpc.server(ThreadPoolExecutor(2), [handler])
    server.add_insecure_port(f"unix:{scratch}/g")
    server.start()
    identity = os.urandom(8).hex()
    sleep = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
    processes = [subprocess.Popen(sleep, env={"IPYRAY_PROCESS_OF": identity}) for _ in range(2)]
    keeper, raylet = (ProcessId.of(process.pid) for process in processes)
    options = "nodes cpus gpus memory resources object_store idle_timeout"
    fields = {
        **dict.fromkeys(("python", "ray_address", "ray_identity", "certificate", "tls_name"), ""),
        **dict.fromkeys(("listener", "gateway", "gcs")),
        "version": 1,
        "name": "old",
        "id": identity,
        "kind": "local",
        "address": f"unix:{scratch}/g",
        "token": "token",
        "home": str(home),
        "started": 1.0,
        "options": dict.fromkeys(options.split()),
        "scratch": str(scratch),
        "cpus_per_node": 1,
        "keeper": keeper,
        "nodes": [{"name": "head", "id": "ab", "raylet": raylet, "log": ""}],
    }
    (home / "clusters/old").mkdir(parents=True)
    (home / "records/old" / identity).mkdir(parents=True)
    (home / "clusters/old/cluster.json").write_text(json.dumps(fields))
    yield SimpleNamespace(actions=actions, processes=processes)
    server.stop(None)
    for process in processes:
        process.kill()
        process.wait()


def test_it_is_listed_as_running(released):
    assert [(it.name, it.is_running()) for it in registry.all_clusters()] == [("old", True)]


def test_a_kernel_is_told_to_restart_it(released):
    record, started = control.start("old", registry.ClusterOptions())
    assert not started
    with Client(record) as client, pytest.raises(IpyrayError, match="restart the cluster"):
        Presence(client, hello("kernel"))


def test_doctor_says_to_restart_it(released):
    (finding,) = doctor._clusters()
    assert (finding.level, finding.fix) == ("problem", "ipyray restart old")
    assert "the cluster's speaks 1" in finding.text


def test_it_is_asked_in_its_own_words_and_then_stopped(released):
    control.stop(registry.find("old"), notebook="mine")
    assert released.actions == [("cluster.prepare_stop", {"force": False, "notebook": "mine"})]
    assert all(process.wait(30) < 0 for process in released.processes)
    assert registry.all_clusters() == []
