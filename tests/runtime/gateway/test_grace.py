"""A waiting cell whose kernel is behind ssh."""

import pytest

from ipyray_runtime.gateway.work.jobs import ABANDONED_SECONDS
from ipyray_runtime.protocol import actions

MINUTE, HOUR = 60, 3600
GRACE = 30 * MINUTE


@pytest.fixture
def laptop(cluster):
    return cluster.join(local=False, tunnelled=True)


def cut(laptop, script):
    job = laptop.submit(script, grace=GRACE).running()
    job.close()
    laptop.close()
    return job


def rejoin(cluster, laptop):
    return cluster.join(kernel=laptop.id, local=False, tunnelled=True)


def test_a_cell_goes_on_through_its_grace_time_and_holds_the_cluster(cluster, laptop):
    job = cut(laptop, f"sleep {GRACE + 30}")
    cluster.jump(GRACE - 5)
    rejoin(cluster, laptop)
    assert (job.watch().wait().state, len(job.runs)) == ("done", 1)
    assert not cluster.supervisor.stopped


def test_past_it_the_cell_is_stopped_with_words_on_the_link(cluster, laptop):
    job = cut(laptop, "sleep 99999")
    cluster.jump(GRACE + 5)
    cluster.advance(10)
    fault = job.watch().finished.fault
    assert fault.error == "ClusterLost"
    assert "the link to this notebook was down for more than 30 minutes" in fault.message
    cluster.jump(10 * MINUTE + 5)
    assert cluster.supervisor.stopped == ("it was idle for 10 minutes", True)


def test_a_result_waits_through_the_night_and_holds_the_cluster(cluster, laptop):
    job = cut(laptop, "sleep 60; return x")
    cluster.jump(2 * MINUTE)
    cluster.jump(12 * HOUR)
    assert not cluster.supervisor.stopped
    assert job.watch().state == "done"
    assert rejoin(cluster, laptop).download("x")


def test_a_kernel_that_is_known_to_have_died_gets_no_grace(cluster, laptop):
    job = cut(laptop, "sleep 99999")
    cluster.act(actions.note_kernel_end(kernel=laptop.id))
    assert job.watch().wait(10).state == "cancelled"


def test_a_cell_that_was_interrupted_in_the_outage_ends_when_the_link_is_back(cluster, laptop):
    job = cut(laptop, "sleep 99999")
    cluster.advance(MINUTE)
    rejoin(cluster, laptop)
    cluster.advance(ABANDONED_SECONDS + 2)
    assert job.watch().state == "cancelled"


def test_an_upload_that_was_given_up_keeps_its_finished_pieces(kernel):
    kernel.upload("cut", "x")
    kernel.release("cut")
    assert kernel.upload("again", "x", "y") == ["y"]
