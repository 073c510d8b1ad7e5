"""The note that a cell has written files on a host, where the notebook does not see them."""

import os
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from cachetools import LRUCache

from ipyray_runtime.process_state.workdir import as_text, listed

# Paths on the notebook's machine, whose copies on a host the user knows of.
_known: LRUCache[str, None] = LRUCache(200_000)


def remember(paths: Iterable[str]) -> None:
    _known.update(dict.fromkeys(map(as_text, paths)))


def forget(paths: Iterable[str]) -> None:
    for path in paths:
        _known.pop(as_text(path), None)


def note(written: Mapping[str, str]) -> str:
    """Of those that are news. `written` gives each path's node, if that is known."""
    if not (paths := sorted(path for path in written if path not in _known)):
        return ""
    remember(paths)
    names = [os.path.relpath(path) for path in paths]
    nodes = ", ".join(sorted({written[path] for path in paths} - {""})) or "the cluster"
    common = os.path.relpath(os.path.commonpath(paths))
    # Not the whole directory, which may hold all of the user's data.
    words = (
        [*dict.fromkeys(Path(name).parts[0] for name in names)][:5] if common == "." else [common]
    )
    command = shlex.join(f"./{word}" if word.startswith("-") else word for word in words)
    them = "it" if len(names) == 1 else "them"
    return f"Wrote {listed(names)} on {nodes}. `%cluster get {command}` fetches {them}."
