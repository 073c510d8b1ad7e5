"""Follows a sweep into the next allocation of a Slurm job that has been requeued."""

import time

from ipyray import session
from ipyray.cells.cell_user import cell_user
from ipyray.sweeps.source import Source
from ipyray_runtime.client.loss import explain_loss
from ipyray_runtime.errors import ClusterLost
from ipyray_runtime.registry import submissions
from ipyray_runtime.slurm.ending import SWEEP_GOES_ON


def goes_on(source: Source, *, lost: bool) -> bool:
    """After a wait has ended: whether there is more to wait for. It waits out the queue."""
    current = session.current()
    if not ((cluster := current.cluster) and submissions.is_slurm(cluster)):
        return False
    if not lost:
        if source.run_state().status.detail != SWEEP_GOES_ON:
            return False
        with cell_user() as user:
            user.status("Paused before Slurm's time limit. The job then goes back into the queue.")
            while cluster.is_running():
                if source.run_state().status.detail != SWEEP_GOES_ON:
                    return True
                time.sleep(0.5)
    if not cluster.requeued_file.exists():
        if lost:
            return False
        raise ClusterLost(explain_loss(cluster, "its job has ended"))
    try:
        current.connection()
    except ClusterLost:
        if source.run_state(changed=True).status.state != "done":
            raise
        return False
    return True
