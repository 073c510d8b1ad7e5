import pytest

from ipyray_runtime.errors import ClusterLost, ObjectLost
from ipyray_runtime.gateway.kernels import ABSENCE_SECONDS
from ipyray_runtime.gateway.work.jobs import ABANDONED_SECONDS, LINGER_SECONDS, UNFETCHED_SECONDS
from ipyray_runtime.protocol import gateway_pb2 as pb


@pytest.mark.parametrize(
    ("kind", "state"),
    [("WAITED", "cancelled"), ("OPEN", "cancelled"), ("BACKGROUND", "unfinished")],
)
def test_only_a_background_job_outlasts_its_watchers(cluster, kernel, kind, state):
    job = kernel.submit("sleep 600", kind=kind).running()
    job.close()
    cluster.advance(ABANDONED_SECONDS + 1)
    assert job.watch().state == state


def test_a_watcher_that_is_back_in_time_saves_the_job(cluster, kernel):
    job = kernel.submit("sleep 30").running()
    job.close()
    cluster.advance(ABANDONED_SECONDS - 1)
    assert job.watch().wait().state == "done"


def test_a_kernel_that_leaves_takes_its_cell_along_and_no_other_job(cluster, kernel):
    other = cluster.join("other")
    jobs = [kernel.submit("sleep 9"), kernel.background("sleep 9"), other.submit("sleep 9")]
    kernel.close()
    assert [job.wait().state for job in jobs] == ["cancelled", "done", "done"]


def test_a_kernel_on_another_machine_may_be_absent_for_a_while(cluster):
    kernel = cluster.join(local=False)
    job = kernel.submit("sleep 9999").running()
    kernel.close()
    cluster.jump(ABSENCE_SECONDS - 5)
    assert job.state == "unfinished"
    assert job.wait(10).state == "cancelled"


def test_an_ended_job_lingers_and_is_then_forgotten(cluster, kernel):
    job = kernel.submit().wait()
    cluster.advance(LINGER_SECONDS - 1)
    assert job.watch().state == "done"
    cluster.advance(2)
    assert isinstance(job.watch().error, ObjectLost)


def test_a_large_result_waits_longer_for_a_kernel_that_is_there(cluster, engine, kernel):
    kernel.submit("return x").wait()
    cluster.jump(UNFETCHED_SECONDS - 5)
    assert engine.store
    cluster.advance(10)
    assert not engine.store


def test_a_large_result_only_lingers_once_its_kernel_has_gone(cluster, engine, kernel):
    kernel.submit("return x").wait()
    kernel.close()
    cluster.advance(LINGER_SECONDS + 1)
    assert not engine.store


def test_a_background_result_is_held_until_it_is_released(cluster, engine, kernel):
    job = kernel.background("return x").wait()
    cluster.jump(2 * UNFETCHED_SECONDS)
    assert engine.store
    kernel.release(job.id)
    assert not engine.store


def test_a_job_that_is_released_while_it_runs_goes_on_and_keeps_nothing(engine, kernel):
    job = kernel.background("sleep 1; return x").running()
    kernel.release(job.id)
    assert (job.wait().state, len(engine.store)) == ("done", 0)


def test_a_name_that_is_taken_again_frees_the_job_of_a_kernel_that_has_gone(cluster, kernel):
    kernel.background(name="job").wait()
    kernel.close()
    successor = cluster.join()
    new = successor.background(name="job")
    assert [holding.key for holding in successor.find()] == [new.id]


def test_a_job_that_the_new_kernel_has_asked_for_survives_the_reuse_of_its_name(cluster, kernel):
    old = kernel.background(name="job").wait()
    kernel.close()
    successor = cluster.join()
    successor.find("job")
    new = successor.background(name="job")
    assert [holding.key for holding in successor.find()] == [old.id, new.id]


def test_a_new_gateway_says_why_it_does_not_know_a_job(cluster, kernel):
    job = kernel.submit("sleep 60", kind=pb.JobSpec.BACKGROUND).running()
    cluster.replace_gateway()
    assert isinstance(job.watch().error, ClusterLost)
