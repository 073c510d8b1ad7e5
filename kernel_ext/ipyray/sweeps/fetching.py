"""Keeping the copy of a run on a host up to date, also when the notebook is not on its cluster."""

import contextlib

from ipyray import session
from ipyray.cells.cell_user import cell_user
from ipyray_runtime import registry
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.sweeps.store import mirror, runs
from ipyray_runtime.sweeps.store.original import Original, visiting
from ipyray_runtime.sweeps.store.runs import SweepRun

# Hosts that could not be read. They are not tried again unasked, since a login may have failed.
_failed: set[str] = set()


def pull(client: Client, run_id: str) -> tuple[SweepRun, bool]:
    """As `mirror.pull`, and notes where the original is."""
    copy, live = mirror.pull(client, registry.home(), run_id)
    if launch := client.cluster.launch:
        Original(client.cluster.name, launch.hosts[0], live).save(copy)
    return copy, live


def is_behind(copy: SweepRun, client: Client | None) -> bool:
    """Whether it went on running on a host that `client` does not read."""
    if session.is_worker() or not ((original := Original.of(copy)) and original.live):
        return False
    launch = client and client.cluster.launch
    return not (launch and original.is_on(launch.hosts[0]))


def try_again() -> None:
    _failed.clear()


def from_host(copy: SweepRun) -> bool:
    """Returns whether it still has a loop. One login serves all of the notebook's runs there."""
    original = Original.of(copy)
    assert original
    host, home = original.host, registry.home()
    if host.name in _failed:
        return False
    cluster = registry.find(original.cluster)
    with cell_user() as user, contextlib.ExitStack() as stack:
        try:
            if cluster and cluster.launch and original.is_on(cluster.launch.hosts[0]):
                return pull(stack.enter_context(Client(cluster)), copy.manifest.id)[1]
            reader = stack.enter_context(visiting(host, user))

            def fetch(run: SweepRun) -> None:
                if (its := Original.of(run)) and its.live and its.is_on(host):
                    user.status(f"fetching sweep `{run.manifest.name}` from {host.name}")
                    its._replace(live=mirror.pull(reader, home, run.manifest.id)[1]).save(run)

            fetch(copy)
            for other in runs.listed(home, copy.manifest.notebook):
                with suppress(IpyrayError):  # it says so when it is read
                    fetch(other)
        except IpyrayError as error:
            _failed.add(host.name)
            user.note(
                f"Sweep `{copy.manifest.name}` went on running on {host.name}, and is shown as it "
                f"was last copied: {error}\n`ipyray.load_sweep` tries again."
            )
            return False
    return (Original.of(copy) or original).live
