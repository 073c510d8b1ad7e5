"""The runs that are on this machine's disk."""

import datetime
import difflib
import os
from typing import TYPE_CHECKING

from humanfriendly import format_size

from ipyray import session
from ipyray.session import renaming
from ipyray.session.notebook_identity import own_path, without_random_part
from ipyray.sweeps import fetching, remote
from ipyray.sweeps.handle import Sweep
from ipyray.sweeps.source import Source
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.registry import home
from ipyray_runtime.sweeps.store import runs, tables
from ipyray_runtime.sweeps.store.journal import JournalReader

if TYPE_CHECKING:
    import pandas as pd


def load_sweep(name: str, run: int | None = None, *, notebook: str | None = None) -> Sweep:
    """Open a sweep from disk, and fetch what it has done since on a host. It needs no cluster.

    `run` counts the runs of that name from 1, as `%tune` lists them; by default it is the one
    whose cell ran last. The sweep is this notebook's, or else the only other one's of that name.
    """
    fetching.try_again()
    found = _runs_called(name, notebook, elsewhere=notebook is None)
    return Sweep(Source(found[-1] if run is None else _numbered(found, run)))


def delete_sweep(name: str, run: int | None = None) -> int:
    """Remove this notebook's runs of a sweep, or one of them, and return the bytes freed.

    Runs that came from another machine are removed there too, if its cluster is attached.
    """
    found = _runs_called(name, None, elsewhere=False)
    doomed, client = found if run is None else [_numbered(found, run)], remote.existing_client()
    for each in doomed:
        each.check_idle()
    freed = sum(each.size() for each in doomed)
    for each in doomed:
        if client:
            remote.command(client, each.manifest.id, "delete", {})
        elif each.mirror_mark.exists():
            print(f"With no cluster attached, only this machine's copy of `{name}` is deleted.")
        if each.folder.exists():
            each.delete()
    return freed


def _own_identities() -> list[str]:
    """This notebook's, and then those under which the first release stored its sweeps."""
    current = session.current()
    if current.settings.notebook or current.notebook != current.identity:
        return [current.notebook]
    first = current.identities.first_released(current.shell)
    earlier = [first]
    if (lasting := without_random_part(first)) != first:  # each of VS Code's sessions had its own
        owners = (run.manifest.notebook for run in runs.listed(home(), None))
        earlier = [owner for owner in owners if without_random_part(owner) == lasting][::-1]
    return list(dict.fromkeys([current.notebook, *earlier]))


def own_runs(name: str | None = None) -> list[runs.SweepRun]:
    """The last opened is at the end."""
    own, *earlier = _own_identities()
    found = runs.listed(home(), own, name)
    for owner in earlier:
        # A notebook that this one was run from, whose newer sweeps are its own.
        is_callers = (path := own_path(owner)) and path != own_path(own) and os.path.exists(path)  # noqa: PTH110
        listed = runs.listed(home(), owner, name)
        found += [run for run in listed if not (is_callers and run.manifest.knows_edits)]
    return sorted(found, key=lambda run: run.opened)


def owner_of(name: str, identity: dict[str, str] | None) -> str:
    """The identity that has the run which a cell means. With None, that is the last run."""
    own, *earlier = _own_identities()
    found = own_runs(name) if earlier else []
    meant = [run for run in found if identity is None or run.manifest.is_run_of(identity)]
    return meant[-1].manifest.notebook if meant else own


def _runs_called(name: str, notebook: str | None, *, elsewhere: bool) -> list[runs.SweepRun]:
    found = runs.listed(home(), notebook, name) if notebook else own_runs(name)
    if not found and elsewhere:
        found = runs.listed(home(), None, name)
        owners = sorted({each.manifest.notebook for each in found})
        if len(owners) > 1:
            raise IpyrayError(
                f"several notebooks have a sweep called `{name}`. Choose one with notebook=: "
                + ", ".join(map(repr, owners))
            )
    if not found:
        known = runs.listed(home(), notebook) if notebook or elsewhere else own_runs()
        names = sorted({each.manifest.name for each in known})
        near = difflib.get_close_matches(str(name), names, 1)
        hint = f"did you mean `{near[0]}`?" if near else f"there are: {', '.join(names) or 'none'}"
        hint += renaming.about(name, notebook or session.current().notebook)
        raise IpyrayError(f"there is no sweep called `{name}` under {home()}; {hint}")
    return found


def _numbered(found: list[runs.SweepRun], run: int) -> runs.SweepRun:
    if run not in range(1, len(found) + 1):
        name = found[0].manifest.name
        raise IpyrayError(f"sweep `{name}` has runs 1 to {len(found)}, and no run {run!r}")
    return sorted(found, key=lambda each: each.manifest.created)[run - 1]


def held(client: Client, run_id: str) -> Sweep:
    source = Source.at(client, run_id)
    source.follow()
    return Sweep(source)


def number_of(run: runs.SweepRun) -> int:
    owner, name = run.manifest.notebook, run.manifest.name
    is_own = not session.is_worker() and owner in _own_identities()
    siblings = own_runs(name) if is_own else runs.listed(home(), owner, name)
    return sum(other.manifest.created <= run.manifest.created for other in siblings)


def listing(name: str | None = None) -> "pd.DataFrame":
    import pandas as pd

    rows, counts = [], dict[str, int]()
    for run in sorted(own_runs(name), key=lambda each: each.manifest.created):
        manifest = run.manifest
        counts[manifest.name] = counts.get(manifest.name, 0) + 1
        source = Source(run)
        run_state = source.run_state() if source.is_copy else JournalReader(run).catch_up()
        ranking = run_state.ranking(1)
        rows.append(
            (
                manifest.name,
                counts[manifest.name],
                tables.sweep_state(run_state, source.live or run.has_writer()),
                f"{run_state.ended}/{run_state.total}",
                ", ".join(f"{mode} {key}" for key, mode in run_state.manifest.objectives.items()),
                run_state.mean(ranking[0]) if run_state.best() else None,
                datetime.datetime.fromtimestamp(int(manifest.created)),
                format_size(run.size()),
            )
        )
    columns = ["name", "run", "state", "trials", "goal", "best", "started", "size"]
    return pd.DataFrame(rows, columns=columns)
