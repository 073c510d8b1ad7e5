"""The libraries that this Python has, for comparing a notebook's with a node's."""

import functools
import os
import re
from importlib import metadata


@functools.cache
def versions() -> dict[str, str]:
    """By each distribution's normalized name. Of two copies, the one that is imported counts."""
    found: dict[str, str] = {}
    for distribution in metadata.distributions():
        # Parsing the whole file, with its long description, would take ten times as long.
        text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
        name, version = (re.search(rf"^{key}: *(\S+)", text, re.M) for key in ("Name", "Version"))
        if name and version:
            found.setdefault(re.sub(r"[-_.]+", "-", name[1]).lower(), version[1])
    return found


@functools.cache
def modules_of(library: str) -> frozenset[str]:
    """The names by which it is imported, such as `sklearn` for scikit-learn."""
    files = metadata.files(library) or ()
    tops = {file.parts[0].partition(".")[0] for file in files if file.suffix in (".py", ".so")}
    return frozenset({library.replace("-", "_"), *filter(str.isidentifier, tops)})


def describe(marker: str) -> tuple[bool, dict[str, str]]:
    """On a node: whether it sees this file of the notebook's, and its libraries."""
    return os.path.isfile(marker), versions()  # noqa: PTH113 - `is_file` raises where it may not look
