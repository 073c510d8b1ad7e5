import pytest

from ipyray_runtime.gateway.work.run import GRACE_SECONDS, UNWIND_SECONDS
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.faults import never_began


def test_an_interrupt_ends_the_run_and_spares_its_worker(cluster, kernel):
    job = kernel.submit("sleep 60").running().cancel().wait(0.1)
    cluster.advance(5)
    assert job.ending.kind == pb.Ending.CANCELLED
    assert job.worker.alive


def test_a_cancelled_job_frees_its_cpus(kernel):
    kernel.background("sleep 600", cpus=2).running().cancel()
    assert kernel.submit(cpus=2).wait(1).state == "done"


def test_a_run_that_is_cancelled_in_rays_queue_never_begins(cluster, kernel):
    kernel.submit("sleep 5", cpus=2).running()
    job = kernel.submit().cancel().wait(1)
    cluster.advance(10)
    assert (job.ending, job.runs) == (never_began(), [])


def test_a_run_that_ignores_the_interrupt_is_killed_within_two_seconds(cluster, kernel):
    job = kernel.submit("block 60").running().cancel()
    cluster.advance(GRACE_SECONDS - 0.1)
    assert job.worker.alive
    assert "its worker was killed" in job.wait(2 - GRACE_SECONDS).ending.detail
    assert not job.worker.alive


def test_the_monitor_is_told_of_a_kill(cluster, kernel):
    job = kernel.submit("block 60").running().cancel().wait()
    assert cluster.monitor.killed_workers == [job.worker.id]


def test_a_second_interrupt_kills_at_once(kernel):
    job = kernel.submit("block 60").running().cancel().cancel()
    assert (job.state, job.worker.alive) == ("cancelled", False)


def test_a_kill_names_the_references_that_go_with_the_worker(kernel):
    kernel.submit("reference abc").wait()
    job = kernel.submit("block 60").running().cancel().wait()
    assert job.ending.detail.endswith("that owned them: Ray ObjectRef abc.")


def test_a_run_that_is_sending_its_results_gets_time_to_do_so(kernel):
    job = kernel.submit("unwind 30; sleep 60").running().cancel().wait()
    assert (job.ending.detail, job.worker.alive) == ("", True)


def test_a_run_that_unwinds_for_too_long_is_killed(kernel):
    job = kernel.submit("unwind 9999; sleep 60").running().cancel()
    assert not job.wait(GRACE_SECONDS + UNWIND_SECONDS + 1).worker.alive


def test_a_death_is_explained_with_what_ray_said(kernel):
    job = kernel.submit("sleep 60").running()
    job.worker.kill("out of memory")
    assert job.wait().ending.fault == pb.Fault(error="WorkerDied", message="out of memory.")


def test_an_environment_that_fails_is_no_death_and_is_not_retried(kernel):
    job = kernel.submit("sleep 60", retries=1).running()
    job.worker.kill("environment")
    assert "could not be set up" in job.wait().ending.fault.message
    assert len(job.runs) == 1


def test_the_last_output_of_a_dying_worker_is_not_lost(kernel):
    job = kernel.submit("sleep 1; print last words; crash").running()
    job.worker.connection.delay = 0.2
    assert job.wait().output == "last words\n"


@pytest.mark.parametrize("frozen", [False, True])
def test_a_run_ends_with_its_node(cluster, engine, kernel, frozen):
    cluster.add_node("other")
    job = kernel.submit("sleep 600", node="other").running()
    engine.kill_node("other", frozen=frozen)
    assert job.wait(3).ending.fault.message == "node died."


def test_a_run_that_outlives_its_node_is_interrupted(cluster, engine, kernel):
    cluster.add_node("other")
    job = kernel.submit("sleep 600", node="other").running()
    engine.kill_node("other", frozen=True)
    assert job.wait().runs[0].interrupted.is_set()


def test_a_task_that_ends_without_a_word_is_noticed(kernel):
    assert kernel.submit("overflow").wait(5).ending.fault.message == "store full."


def test_a_result_that_ray_does_not_hand_over_fails_the_run(engine, kernel):
    job = kernel.submit("sleep 1; return x").running()
    engine.freeze()
    assert job.wait().ending.fault.error == "ClusterLost"


def test_a_parts_bundles_are_held_together_while_it_runs(cluster, engine, kernel):
    bundles = [pb.Resources(cpus=1)] * 2
    kernel.open("sleep 5").steer(add=[pb.Part(bundles=bundles)]).running()
    assert engine.scheduler.free()["id-head"]["CPU"] == 0
    cluster.advance(6)
    assert not engine.scheduler.claims
