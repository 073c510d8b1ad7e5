"""Has a cluster on other machines follow a `%pip install` in the notebook."""

from ipyray.cells.cell_user import cell_user
from ipyray_runtime.registry import ClusterRecord

_stamps: dict[str, list[int]] = {}  # by cluster


def follow_packages(cluster: ClusterRecord) -> None:
    if not cluster.launch:
        return
    from ipyray_runtime.hosts import launcher, packages

    if _stamps.get(cluster.id) != (stamp := packages.stamp()):
        with cell_user() as user:
            launcher.follow_packages(cluster, user)
        _stamps[cluster.id] = stamp
