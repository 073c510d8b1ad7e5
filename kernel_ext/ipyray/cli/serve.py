"""`ipyray serve`: a gateway beside a Ray cluster, for notebooks on other machines."""

import argparse
import ipaddress
import math
import os
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ipyray.text import cluster_status
from ipyray_runtime import registry
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.cluster import addresses, attaching, control, tokens
from ipyray_runtime.cluster.addresses import Endpoint
from ipyray_runtime.cluster.shutdown import shut_down
from ipyray_runtime.errors import ClusterLost, IpyrayError
from ipyray_runtime.protocol import actions
from ipyray_runtime.registry import ClusterOptions, ClusterRecord, Listener

_RETRY_SECONDS = 3.0


def serve(arguments: argparse.Namespace, options: ClusterOptions) -> None:
    endpoint = Endpoint(arguments.host or "127.0.0.1", arguments.port or addresses.GATEWAY_PORT)
    name = registry.check_name(arguments.name or f"served-{endpoint.port}")
    folder = registry.home() / "served" / name
    listener, flags = _secure(arguments, endpoint, folder)
    if token := tokens.given(arguments.token_file):
        token_place = str(arguments.token_file or tokens.VARIABLE)
    else:
        token, token_place = tokens.kept_in(folder / "token"), str(folder / "token")
    start = _start_function(arguments.word or "auto", name, options, listener, token)
    old = registry.find(name)
    if not (old and old.is_running()):
        _check_free(endpoint)
    elif (old.listener, old.token) != (listener, token):
        raise IpyrayError(
            f"`{name}` is running with other settings. `ipyray stop {name}` ends it; "
            "--name and --port make a second."
        )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    record = start()
    with Client(record) as client:
        print(cluster_status.headline("Serving", client))
    public = Endpoint(_public_host(endpoint.host, record), endpoint.port)
    if endpoint.is_loopback:
        tunnel = f"ssh -N -L {endpoint.port}:{endpoint} {socket.gethostname()}"
        print(f"It listens only on this machine. From another, first run `{tunnel}`.")
    print(f"In a notebook, run:\n\n    %cluster attach ipyray://{public}{flags}\n")
    print(f"It asks for the token in {token_place}. Whoever has that can run any code here.")
    if not arguments.background:
        _supervise(record, start)


def _secure(
    arguments: argparse.Namespace, endpoint: Endpoint, folder: Path
) -> tuple[Listener, str]:
    """The listener, and the flags with which a notebook attaches to it."""
    from ipyray_runtime.cluster import certificates

    own = arguments.certificate, arguments.key
    if any(own) and not all(own):
        raise IpyrayError("--certificate and --key go together")
    if arguments.no_tls and any(own):
        raise IpyrayError("--no-tls does not go with --certificate")
    if arguments.no_tls or (endpoint.is_loopback and not any(own)):
        return Listener(str(endpoint)), "" if endpoint.is_loopback else " --no-tls"
    pair = [file.expanduser().absolute() for file in own] if all(own) else None
    certificate, key = pair or certificates.kept_in(folder)
    fingerprint = certificates.fingerprint_of(certificates.read_pair(certificate, key))
    return Listener(str(endpoint), str(certificate), str(key)), f" --fingerprint {fingerprint}"


def _start_function(
    ray: str, name: str, options: ClusterOptions, listener: Listener, token: str
) -> Callable[[], ClusterRecord]:
    sized = options.given().keys() - {"idle_timeout"}
    if options.idle_timeout is None:
        options = replace(options, idle_timeout=math.inf)
    if ray == "local":
        return lambda: control.start(name, options, listener=listener, token=token)[0]
    if sized:
        raise IpyrayError("nodes and resources can be chosen only with `ipyray serve local`")
    address = addresses.parse(ray)
    if address.is_gateway:
        raise IpyrayError("`serve` takes Ray's address; --host and --port say where to listen")
    return lambda: attaching.beside_ray(address.endpoint, name, options, listener, token)[0]


def _check_free(endpoint: Endpoint) -> None:
    family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
    try:
        socket.create_server(endpoint, family=family).close()
    except OSError as error:
        problem = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise IpyrayError(
            f"cannot listen at {endpoint}: {problem}; see --host and --port"
        ) from None


def _public_host(host: str, record: ClusterRecord) -> str:
    """For a wildcard: the address by which Ray knows this machine, or else its name."""
    try:
        if not ipaddress.ip_address(host).is_unspecified:
            return host
    except ValueError:
        return host
    with Client(record) as client:
        own = Endpoint(client.act(actions.cluster_host()), 0)
    return socket.gethostname() if own.is_loopback else own.host


def _supervise(record: ClusterRecord, start: Callable[[], ClusterRecord]) -> None:
    """Until interrupted or stopped. When Ray's head is restarted, the new cluster is served."""
    print("Ctrl-C stops serving.", flush=True)
    try:
        while True:
            reason = _wait_until_lost(record)
            if record.normal_end_file.exists():
                print(f"Stopped serving: {reason}.")
                return
            print(f"{reason}\nWaiting for Ray.", flush=True)
            record = _start_when_possible(start)
            print("Serving again, with the same line and token.", flush=True)
    except KeyboardInterrupt:
        try:
            control.stop(record, force=True)
        finally:
            shut_down(record, "it was stopped on request", normal=True)
        print(cluster_status.stopped(record))


def _wait_until_lost(record: ClusterRecord) -> str:
    with Client(record) as client:
        while True:
            try:
                client.act(actions.ping())
            except ClusterLost as error:
                reason = record.end_reason_file
                return reason.read_text() if reason.exists() else str(error).partition("\n")[0]
            time.sleep(1)


def _start_when_possible(start: Callable[[], ClusterRecord]) -> ClusterRecord:
    said = ""
    while True:
        try:
            return start()
        except IpyrayError as error:
            if said != (said := str(error)):
                print(f"Not yet: {said}", flush=True)
        time.sleep(_RETRY_SECONDS)
