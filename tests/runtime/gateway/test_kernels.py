import pytest

from ipyray_runtime.protocol import PROTOCOL_VERSION


def test_a_second_live_kernel_gets_an_identity_of_its_own_and_is_told_once(cluster, kernel):
    second = cluster.join()
    cluster.advance(3)
    (notice,) = [notice for heartbeat in second.replies for notice in heartbeat.notices]
    assert second.notebook == "notebook (2)" and "notebook (2)" in notice


def test_a_kernel_whose_predecessor_leaves_a_moment_later_takes_its_identity(cluster, kernel):
    cluster.loop.call_later(0.5, kernel.reading.cancel)
    assert cluster.join().notebook == "notebook"


def test_a_restarted_jupyter_kernel_keeps_its_identity_while_the_old_stream_is_open(cluster):
    cluster.join(jupyter_kernel="j")
    assert cluster.join(jupyter_kernel="j").notebook == "notebook"


def test_a_kernel_that_joins_again_is_not_ended_by_the_end_of_its_old_stream(cluster, kernel):
    job = kernel.submit("sleep 5")
    cluster.join(kernel=kernel.id)
    kernel.close()
    assert job.wait().state == "done"


def test_clients_without_a_notebook_do_not_collide(cluster):
    assert [cluster.join("").notebook for _ in range(2)] == ["", ""]


def test_a_heartbeat_counts_the_nodes(cluster, kernel):
    cluster.add_node("other")
    cluster.advance(1)
    assert [kernel.replies[index].nodes_seen for index in (0, -1)] == [1, 2]


@pytest.mark.parametrize(
    ("hello", "words"),
    [({"protocol": PROTOCOL_VERSION - 1}, "restart the cluster"), ({"python": "3.1.0"}, "3.1.0")],
)
def test_another_version_is_turned_away(cluster, hello, words):
    assert words in str(cluster.join(**hello).error)
