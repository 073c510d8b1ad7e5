"""Telling a notebook that may have been renamed how to reach the work that it did before."""

import re
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ipyray.session.notebook_identity import own_path
from ipyray_runtime import registry
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.sweeps.store import runs

if TYPE_CHECKING:
    from ipyray_runtime.client.gateway import Client

# The names of work, by the identity that owns them.
Owned = dict[str, list[str]]

_NOTEBOOKS_SHOWN = 3
_NAMES_SHOWN = 8
_BYTES_READ = 50_000_000


def on_joining(notebook: str, client: "Client") -> str:
    """For a notebook that has no work: a file beside it, or of its name, has some and is gone."""
    path = own_path(notebook)
    if path is None or not _exists(path):
        return ""
    live, stored = _on_cluster(client), _on_disk()
    if notebook in stored:
        return ""
    found: Owned = {}
    for owner in live | stored:
        old = own_path(owner)
        if old is None or (old.parent != path.parent and old.name != path.name) or _exists(old):
            continue
        # Sweeps outlast a notebook that was deleted, so they count only if this one names them.
        if names := [*live.get(owner, []), *_mentioned(stored.get(owner, []), path)]:
            found[owner] = names
    return _advice(found)


def about(name: str | None, notebook: str, client: "Client | None" = None) -> str:
    """To follow a message that this notebook has no such name, or with None, no sweep at all."""
    found: Owned = {}
    for owned in (_on_cluster(client) if client else {}, _on_disk()):
        for owner, names in owned.items():
            old = own_path(owner)
            if old is None or old == own_path(notebook):
                continue
            # A new notebook may have taken the old path, as with Untitled.ipynb.
            if name in names or (name is None and not _exists(old)):
                found[owner] = names if name is None else [name]
    return f"\n{_advice(found)}" if found else ""


def about_run(name: str, identity: dict[str, str], notebook: str) -> str:
    """For a sweep that starts anew, although a notebook that is gone has this very run."""
    found: Owned = {}
    with suppress(IpyrayError):
        for run in runs.listed(registry.home(), None, name):
            owner = run.manifest.notebook
            old = own_path(owner)
            if owner != notebook and old and not _exists(old) and run.manifest.is_run_of(identity):
                found[owner] = [name]
    return _advice(found)


def _advice(found: Owned) -> str:
    lines = []
    gone = {owner: not _exists(own_path(owner) or Path()) for owner in found}
    for owner in sorted(found, key=lambda owner: not gone[owner])[:_NOTEBOOKS_SHOWN]:
        names = [f"`{name}`" for name in dict.fromkeys(found[owner])]
        listed = ", ".join(names[:_NAMES_SHOWN]) + " and more" * (len(names) > _NAMES_SHOWN)
        lines.append(
            f"{owner}{', which no longer exists,' * gone[owner]} has {listed}. If this notebook "
            f"was renamed from that, `%config Ipyray.notebook = {owner!r}` reaches its work."
        )
    return "\n".join(lines)


def _on_cluster(client: "Client") -> Owned:
    """Not of notebooks that are connected: a colleague's file is not on this machine either."""
    owned: Owned = defaultdict(list)
    with suppress(IpyrayError):
        connected = {row["notebook"] for row in client.rows("kernels")}
        tables: dict[str, Any] = client.changes(["actors", "jobs", "objects"])["tables"]
        for table, changes in tables.items():
            for row in changes["put"].values():
                lasts = row.get("background") or row.get("kind") == "kept"
                lasts = lasts or (table == "actors" and row["state"] != "dead")
                if lasts and row["owner"] and row["owner"]["notebook"] not in connected:
                    # A group's replicas are listed as `team[0]` and so on.
                    owned[row["owner"]["notebook"]].append(row["name"].partition("[")[0])
    return dict(owned)


def _on_disk() -> Owned:
    owned: Owned = defaultdict(list)
    for run in runs.listed(registry.home(), None):
        owned[run.manifest.notebook].append(run.manifest.name)
    return dict(owned)


def _mentioned(names: list[str], notebook: Path) -> list[str]:
    with suppress(OSError), notebook.open(errors="replace") as file:
        text = file.read(_BYTES_READ) if names else ""
        return [name for name in names if re.search(rf"\b{re.escape(name)}\b", text)]
    return []


def _exists(path: Path) -> bool:
    with suppress(OSError):
        return path.exists()
    return True  # it is in a folder that this user may not read
