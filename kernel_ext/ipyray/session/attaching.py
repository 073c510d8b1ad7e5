"""From what the user gives `attach`, in a notebook or a terminal, to a cluster's record."""

import getpass
import os
import sys
from pathlib import Path

from ipyray_runtime.cluster import addresses, attaching, tokens
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.registry import ClusterOptions, ClusterRecord


def attach(
    address: str,
    name: str | None,
    options: ClusterOptions,
    fingerprint: str | None,
    token_file: str | os.PathLike[str] | None,
    *,
    tls: bool,
) -> ClusterRecord:
    endpoint, is_gateway = addresses.parse(address)
    if not (endpoint and is_gateway):
        if fingerprint or token_file or not tls:
            raise IpyrayError(
                "--fingerprint, --token-file and --no-tls are for an ipyray:// address. Ray's own "
                "token is read from ~/.ray/auth_token, or from the file at RAY_AUTH_TOKEN_PATH."
            )
        return attaching.beside_ray(endpoint, name, options)[0]
    if options.given():
        raise IpyrayError("a served gateway's --idle-timeout is given to `ipyray serve`")
    if fingerprint and not tls:
        raise IpyrayError("--no-tls does not go with --fingerprint, which is a certificate's")
    return attaching.through_gateway(
        endpoint,
        name,
        fingerprint=_checked(fingerprint) if fingerprint else "",
        tls=bool(fingerprint) or (tls and not endpoint.is_loopback),
        token=tokens.given(Path(token_file) if token_file else None),
        ask_for_token=lambda: _ask_for_token(str(endpoint)),
    )


def has_same_access(old: ClusterRecord, new: ClusterRecord) -> bool:
    """Whether a connection that was made by one record serves for the other."""
    keys = ("name", "address", "token", "certificate")
    return all(getattr(old, key) == getattr(new, key) for key in keys)


def _checked(fingerprint: str) -> str:
    from ipyray_runtime.cluster import certificates

    try:
        return certificates.read_fingerprint(fingerprint)
    except ValueError as error:
        raise IpyrayError(str(error)) from None


def _ask_for_token(place: str) -> str:
    """A kernel's `getpass` shows a password field, whose text is not saved."""
    if "ipykernel" in sys.modules or (sys.stdin and sys.stdin.isatty()):
        with suppress(NotImplementedError, EOFError):  # a front end that takes no input
            return tokens.checked(getpass.getpass(f"Token for {place}: "), "the answer")
    raise IpyrayError(
        f"the gateway at {place} needs a token, and there is nobody to ask. Give --token-file "
        f"FILE, or set {tokens.VARIABLE}. `ipyray serve` printed where its token is."
    )
