import queue
import threading

import pytest

from ipyray.widgets import LiveSweep, SavedSweep, sweep_watch
from ipyray.widgets.sources import SavedTables
from ipyray_runtime.errors import ClusterLost
from tests.end_to_end.browser import made_up


def sweep_that_is(state):
    trials = [made_up.trial(0), made_up.trial(1, state)]
    return SavedSweep(made_up.sweep(trials, state=state), trials)


class Gateway:
    """Holds one sweep, or has been lost when that is None."""

    def __init__(self, saved):
        self.saved = saved

    def changes(self, tables, since="", wait=0):
        if (saved := self.saved) is None:
            raise ClusterLost("the cluster was lost")
        threading.Event().wait(min(wait, 0.005))
        return SavedTables(saved).changes(tables)


@pytest.fixture
def watched(monkeypatch):
    monkeypatch.setattr(sweep_watch, "_PACE_SECONDS", 0.001)
    monkeypatch.setattr(sweep_watch, "_RETRY_SECONDS", 0.001)
    gateway, shown = Gateway(sweep_that_is("running")), queue.Queue()
    watch = sweep_watch.SweepWatch(LiveSweep(gateway, "sweep"), gateway.saved, shown.put)
    yield gateway, shown, watch
    gateway.saved = None


def test_the_static_view_follows_a_pause_a_resumption_and_the_end(watched):
    gateway, shown, watch = watched
    for state in ("paused", "running", "done"):
        gateway.saved = sweep_that_is(state)
        assert shown.get(timeout=30) == gateway.saved

    watch.refresh()
    assert shown.empty()


def test_nothing_is_left_running_when_the_cluster_is_lost(watched):
    gateway, shown, _ = watched
    gateway.saved = None

    last = shown.get(timeout=30)
    assert last.sweep["state"] == "paused"
    assert last.sweep["counts"] == {"done": 1, "paused": 1}
    assert last.sweep["detail"].startswith("The cluster was lost.")
    assert [trial["state"] for trial in last.trials] == ["done", "paused"]
