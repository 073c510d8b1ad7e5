"""The token of a served gateway. No message here ever quotes one."""

import os
import re
import secrets
from pathlib import Path

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.registry import write_private

VARIABLE = "IPYRAY_TOKEN"
SHORTEST, LONGEST = 16, 1024


def checked(text: str, source: str) -> str:
    token = text.strip()
    if not token:
        raise IpyrayError(f"{source} holds no token")
    # It travels in a header.
    if not re.fullmatch(rf"[!-~]{{{SHORTEST},{LONGEST}}}", token):
        raise IpyrayError(
            f"{source} is no token: one is {SHORTEST} to {LONGEST} ASCII characters with no spaces"
        )
    return token


def given(file: Path | None) -> str:
    """From the file, or else the environment; empty if there is neither."""
    if file:
        try:
            with file.expanduser().open(encoding="utf-8-sig", errors="replace") as opened:
                return checked(opened.read(4 * LONGEST), str(file))
        except OSError as error:
            raise IpyrayError(f"the token file cannot be read: {error.strerror}") from None
    text = os.environ.get(VARIABLE, "")
    return text and checked(text, VARIABLE)


def kept_in(file: Path) -> str:
    """Made once, so that notebooks can attach again after the gateway's restart."""
    if not file.exists():
        write_private(file, f"{secrets.token_urlsafe(32)}\n".encode())
    return given(file)
