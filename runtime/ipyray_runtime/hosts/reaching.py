"""The addresses by which hosts reach each other.

They are found by trying, since a host's own list misleads: every machine with Docker has
172.17.0.1. `listen` and `reach` run on the hosts, and `choose` on the notebook's machine.
"""

import ipaddress
import secrets
import socket
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import psutil

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress

CONNECT_SECONDS = 4.0


class Listening(TypedDict):
    addresses: list[str]
    port: int
    greeting: str


def listen(allow_public: bool, only: str = "") -> Listening:
    """Greets whoever connects, for as long as this process lives."""
    own = [
        ipaddress.ip_address(one.address)
        for interface in psutil.net_if_addrs().values()
        for one in interface
        if one.family == socket.AF_INET and only in ("", one.address)
    ]
    own = [it for it in own if not (it.is_loopback or it.is_link_local)]
    allowed = sorted(
        (it for it in own if allow_public or not it.is_global), key=lambda it: it.is_global
    )
    if not allowed:
        raise IpyrayError(
            f"its only addresses are public ({', '.join(map(str, own))}), and Ray's traffic "
            "between hosts is not encrypted. Give the hosts a private network or a VPN, or add "
            "--allow-public."
            if own
            else "it has no IPv4 address by which other hosts could reach it"
        )
    server, greeting = socket.create_server(("", 0)), secrets.token_hex(8)

    def greet() -> None:
        while True:
            with suppress(OSError), server.accept()[0] as visitor:
                visitor.sendall(greeting.encode())

    threading.Thread(target=greet, daemon=True).start()
    return {
        "addresses": [*map(str, allowed)],
        "port": server.getsockname()[1],
        "greeting": greeting,
    }


def reach(others: Mapping[str, Listening]) -> dict[str, dict[str, str]]:
    """For each address of each host: what went wrong, or nothing."""

    def attempt(address: str, other: Listening) -> str:
        try:
            with socket.create_connection((address, other["port"]), CONNECT_SECONDS) as link:
                return "" if link.recv(64) == other["greeting"].encode() else "another machine"
        except OSError as error:
            return error.strerror or "no answer"

    with ThreadPoolExecutor(64) as pool:
        attempts = {
            name: {address: pool.submit(attempt, address, other) for address in other["addresses"]}
            for name, other in others.items()
        }
    return {name: {it: one.result() for it, one in each.items()} for name, each in attempts.items()}


def choose(
    listening: Mapping[str, Listening], seen: Mapping[str, Mapping[str, Mapping[str, str]]]
) -> dict[str, str]:
    """Each host's first address that all the others reach. `seen` has each one's `reach`."""
    chosen = {}
    for name, host in listening.items():
        left = host["addresses"]
        for visitor, results in seen.items():
            if visitor == name:
                continue
            tried, left = left, [address for address in left if not results[name][address]]
            if not left:
                problems = ", ".join(f"{it}: {results[name][it]}" for it in tried)
                raise IpyrayError(
                    f"{visitor} cannot reach {name} ({problems}). The hosts of a cluster need a "
                    "private network in common, on which no firewall closes any TCP port."
                )
        chosen[name] = left[0]
    return chosen
