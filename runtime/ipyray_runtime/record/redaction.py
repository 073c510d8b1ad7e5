"""Keeps secrets out of the record, and so out of every report made from it."""

import os
import re
from typing import Any

HIDDEN = "[hidden]"
_NAME = r"(?:token|secret|passw(?:or)?d|passphrase|(?:api|access|private)[_-]?key|credentials?)"
_SECRET_NAME = re.compile(rf"{_NAME}(?![a-z])", re.IGNORECASE)
_BY_CONTEXT = re.compile(
    rf"""(
        {_NAME}(?:[_-]\w{{1,20}}){{0,3}}["']?\]?[ ]?[=:][ ]?
      | --[\w-]{{0,30}}{_NAME}[ ]
      | \b(?:bearer|authorization:[ ]?basic)[ ]
    )(?:"[^"\n]{{1,500}}"|'[^'\n]{{1,500}}'|[^\s"',;&)]+)""",
    re.IGNORECASE | re.VERBOSE,
)
_IN_URL = re.compile(r"(://[^\s/@:]{0,200}:|ipyray://)[^\s/@]{1,500}(?=@)")
_BY_SHAPE = re.compile(
    r"\b(?:AKIA[0-9A-Z]{16}|(?:gh[pousr]_|github_pat_|hf_|sk-|xox[abprs]-)[\w-]{16,}"
    r"|eyJ[\w-]{10,2000}\.[\w-]{10,}\.[\w-]{10,})"
)
_SHORTEST = 8  # a shorter value would match ordinary words and numbers
_known: set[str] = set()


def keep_secret(*values: str) -> None:
    _known.update(value for value in values if len(value) >= _SHORTEST)


def keep_environment_secret() -> None:
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and not name.endswith(("_PATH", "_FILE")):
            keep_secret(value)


def redact(text: str) -> str:
    for secret in tuple(_known):
        text = text.replace(secret, HIDDEN)
    text = _BY_CONTEXT.sub(rf"\1{HIDDEN}", text)
    return _BY_SHAPE.sub(HIDDEN, _IN_URL.sub(rf"\1{HIDDEN}", text))


def redact_all(value: Any) -> Any:
    """A copy for JSON, with every string redacted."""
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, dict):
        return {key: redact_all(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [redact_all(item) for item in value]
    return value
