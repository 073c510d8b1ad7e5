import pytest

from ipyray_runtime.protocol import actions

MINUTE, HOUR = 60, 3600


def dead_actor(kernel):
    kernel.define("a", "raise x").wait()


def living_actor(kernel):
    kernel.define("a").wait()


def kept_value(kernel):
    kernel.submit("keep v").wait()


def unread_result(kernel):
    return kernel.background(name="job").wait()


def read_result(kernel):
    kernel.cluster.act(actions.mark_read(job=unread_result(kernel).id))


def nameless_result(kernel):
    kernel.background().wait()


@pytest.mark.parametrize(
    ("things", "chosen", "limit", "words"),
    [
        ([dead_actor], None, 10 * MINUTE, "10 minutes"),
        ([living_actor], None, 24 * HOUR, "1 day"),
        ([dead_actor, kept_value], None, 24 * HOUR, "1 day"),
        ([dead_actor, unread_result], None, 24 * HOUR, "1 day"),
        ([living_actor, unread_result], 5, 5, "5 seconds"),
        ([read_result, nameless_result], None, 10 * MINUTE, "10 minutes"),
    ],
)
def test_a_cluster_that_holds_something_idles_longer(start_cluster, things, chosen, limit, words):
    cluster = start_cluster(idle_timeout=chosen)
    kernel = cluster.join()
    for make in things:
        make(kernel)
    cluster.advance(1)
    kernel.close()
    cluster.jump(limit - 2)
    assert not cluster.supervisor.stopped
    cluster.advance(3)
    assert cluster.supervisor.stopped == (f"it was idle for {words}", True)


def test_a_cluster_with_a_kernel_is_not_idle(cluster, kernel):
    cluster.jump(48 * HOUR)
    assert not cluster.supervisor.stopped


def test_a_cluster_with_a_running_job_is_not_idle(cluster, kernel):
    kernel.background(f"sleep {2 * HOUR}").running()
    kernel.close()
    cluster.jump(HOUR)
    assert not cluster.supervisor.stopped


def test_a_client_without_a_notebook_does_not_keep_a_cluster(cluster):
    cluster.join("")
    cluster.jump(HOUR)
    assert cluster.supervisor.stopped


def test_even_a_timeout_of_nothing_leaves_time_to_join(start_cluster):
    cluster = start_cluster(idle_timeout=0)
    cluster.advance(4)
    assert not cluster.supervisor.stopped
    cluster.advance(2)
    assert cluster.supervisor.stopped


def test_an_idle_gateway_leaves_no_actor_on_a_ray_that_goes_on(start_cluster):
    cluster = start_cluster(kind="attached", idle_timeout=5)
    kernel = cluster.join()
    living_actor(kernel)
    kernel.close()
    cluster.until(lambda: cluster.supervisor.stopped)
    assert not cluster.engine.living_actors()


def test_the_death_of_the_head_stops_the_cluster_as_a_failure(cluster, engine):
    engine.kill_node("head")
    cluster.advance(2)
    assert cluster.supervisor.stopped == ("its head node stopped answering", False)
