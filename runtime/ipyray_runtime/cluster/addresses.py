"""The addresses that `attach` takes, as people type and paste them."""

import ipaddress
import re
import socket
from typing import NamedTuple
from urllib.parse import urlsplit

from ipyray_runtime.errors import IpyrayError

SCHEME = "ipyray"
GATEWAY_PORT = 8790
RAY_PORT = 6379
CONNECT_SECONDS = 4.0
_FORMS = "HOST:PORT, auto, or ipyray://HOST:PORT"
_SERVE = "run `ipyray serve` on its head node, and paste the line that it prints"


class Endpoint(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def cluster_name(self) -> str:
        return re.sub(r"^\W+", "", f"{self.host.replace(':', '_')[:70]}-{self.port}")

    def connect(self, listener: str) -> socket.socket:
        """`listener` names what should be there, for the message."""
        try:
            return socket.create_connection(self, CONNECT_SECONDS)
        except socket.gaierror:
            problem = f"the host name `{self.host}` is unknown"
        except ConnectionRefusedError:
            problem = f"nothing listens at {self}. Is {listener} running, and on that port?"
        except TimeoutError:
            problem = f"{self} did not answer in {CONNECT_SECONDS:.0f} s. Is a firewall in the way?"
        except OSError as error:
            problem = f"{self} cannot be reached: {error.strerror}"
        raise IpyrayError(problem)


class AttachAddress(NamedTuple):
    endpoint: Endpoint | None  # None: the Ray cluster that runs on this machine
    is_gateway: bool = False


def parse(text: str) -> AttachAddress:
    text = text.strip().strip("'\"")
    if text.lower() == "auto":
        return AttachAddress(None)
    if "@" in text:  # not echoed: it may hold a secret
        raise IpyrayError(
            "an address takes no token, which would be saved with the notebook. Leave it out to "
            "be asked for it, or use --token-file."
        )
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        host, port = parts.hostname or "", parts.port
        host.encode("idna")
    except ValueError:
        raise IpyrayError(f"`{text}` is no address; use {_FORMS}") from None
    if parts.scheme == "ray":
        raise IpyrayError(
            f"`{text}` is an address for Ray Client, which ipyray does not use. If this machine "
            f"is a node of the cluster, attach to {Endpoint(host, RAY_PORT)}. If not, {_SERVE}."
        )
    if parts.scheme in ("http", "https"):
        raise IpyrayError(
            f"`{text}` looks like Ray's dashboard. If this machine is a node of the cluster, "
            f"attach to {Endpoint(host, RAY_PORT)}. If not, {_SERVE}."
        )
    if parts.query or parts.fragment:
        raise IpyrayError(f"an address ends with its port; use {_FORMS}")
    is_host = re.fullmatch(r"[\w.:%-]+", host) and not host.isdecimal()
    if parts.scheme not in ("", SCHEME) or parts.path.strip("/") or not is_host or port == 0:
        raise IpyrayError(f"`{text}` is no address; use {_FORMS}")
    is_gateway = parts.scheme == SCHEME
    return AttachAddress(
        Endpoint(host, port or (GATEWAY_PORT if is_gateway else RAY_PORT)), is_gateway
    )
