"""Reaching a cluster that ipyray did not start: as one of its nodes, or through a gateway."""

import json
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from ipyray_runtime import registry
from ipyray_runtime.client.gateway import Client, TokenRefused
from ipyray_runtime.client.presence import hello
from ipyray_runtime.cluster import addresses, control
from ipyray_runtime.cluster.addresses import Endpoint
from ipyray_runtime.cluster.shutdown import shut_down
from ipyray_runtime.errors import ClusterLost, IpyrayError
from ipyray_runtime.protocol import actions
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.registry import ClusterOptions, ClusterRecord, Listener

_PREFLIGHT_SECONDS = 60
_GREETING_SECONDS = 4.0


class _FirstContact(Client):
    """A client that has not joined yet, and so has no record by which to explain a silence."""

    def lost(self, symptom: str) -> ClusterLost:
        return ClusterLost(f"the gateway at {self.cluster.address} has lost its cluster: {symptom}")

    def silent(self, seconds: float = 0) -> ClusterLost:
        address = self.cluster.address
        other = "has lost its Ray cluster" if self.cluster.certificate else "wants TLS"
        return ClusterLost(
            f"what listens at {address} is no ipyray gateway, or one that {other}. Paste the "
            "whole line that `ipyray serve` printed."
        )


def beside_ray(
    endpoint: Endpoint | None,
    name: str | None,
    options: ClusterOptions,
    listener: Listener | None = None,
    token: str = "",
) -> tuple[ClusterRecord, bool]:
    """The gateway on this machine for that Ray cluster, and whether it had to be started."""
    running = [record for record in registry.all_clusters() if record.is_running()]
    own = {record.ray_address: record for record in running if record.kind == "local"}
    if endpoint is None and (preset := os.environ.get("RAY_ADDRESS")):
        endpoint = addresses.parse(preset).endpoint
    if str(endpoint) in own and not listener:
        return own[str(endpoint)], False
    address, identity = _preflight(endpoint, "own" if listener else "auto", list(own))
    # One cluster has many addresses, and notebooks on one machine should share its gateway.
    same = [record.name for record in running if record.ray_identity == identity]
    name = name or (same[0] if same else _default_name(address))
    if (old := registry.find(name)) and old.ray_identity != identity:
        # A gateway whose Ray cluster has gone, or has been replaced at its address, gives way.
        if old.is_running() and (
            old.kind != "attached" or (old.ray_address != address and control.answers(old))
        ):
            raise _name_taken(old)
        shut_down(old, "Ray's head was restarted")
    return control.start(
        name, options, ray_address=address, ray_identity=identity, listener=listener, token=token
    )


def through_gateway(
    endpoint: Endpoint,
    name: str | None,
    *,
    fingerprint: str,
    tls: bool,
    token: str,
    ask_for_token: Callable[[], str],
) -> ClusterRecord:
    """Check the gateway's certificate and then the token, and remember both.

    Without `token`, the one that last served for this address and certificate is tried first.
    """
    from ipyray_runtime.cluster import certificates

    name = name or endpoint.cluster_name
    old = registry.find(name)
    if old and old.kind != "remote" and old.is_running():
        raise _name_taken(old)
    if tls:
        certificate = certificates.fetch(endpoint, fingerprint)
    else:
        certificate = ""
        endpoint.connect("`ipyray serve`").close()
    record = ClusterRecord(
        name=name,
        id="",
        kind="remote",
        address=str(endpoint),
        token=token,
        home=str(registry.home()),
        started=time.time(),
        certificate=certificate,
        tls_name=certificate and certificates.name_in(certificate),
    )
    if not token and old and (old.address, old.certificate) == (record.address, certificate):
        try:
            record = _greet(replace(record, token=old.token))
        except TokenRefused:
            old.remove_files()
    if not record.id:
        record = _greet(replace(record, token=token or ask_for_token()))
    record.open_record_dir()
    record.save()
    return record


def _greet(record: ClusterRecord) -> ClusterRecord:
    """The record, completed with the cluster's id."""
    with _FirstContact(record) as client:
        client.act(actions.ping(), _GREETING_SECONDS)
        greeting = hello(uuid.uuid4().hex)
        with closing(client.stream(lambda: ("Gateway/Join", greeting), pb.Heartbeat)) as heartbeats:
            return replace(record, id=registry.check_name(next(heartbeats).cluster))


def _preflight(
    endpoint: Endpoint | None, otherwise: str, passed_over: list[str]
) -> tuple[str, str]:
    if endpoint:
        endpoint.connect("Ray's head").close()
    program = [sys.executable, "-P", "-m", "ipyray_runtime.engine.private_preflight"]
    try:
        done = subprocess.run(
            [*program, str(endpoint or otherwise), *passed_over],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_PREFLIGHT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise IpyrayError(f"Ray did not answer in {_PREFLIGHT_SECONDS} s") from None
    if done.returncode:
        raise IpyrayError(f"Ray failed to examine the cluster: {done.stderr.strip()[-500:]}")
    answer = json.loads(done.stdout.splitlines()[-1])
    if "error" in answer:
        raise IpyrayError(answer["error"])
    return answer["address"], answer["identity"]


def _default_name(address: str) -> str:
    endpoint = addresses.parse(address).endpoint
    assert endpoint
    return endpoint.cluster_name


def _name_taken(other: ClusterRecord) -> IpyrayError:
    return IpyrayError(f"another cluster is named `{other.name}`; choose a name with --name")
