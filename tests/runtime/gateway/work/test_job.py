import pytest

from ipyray_runtime.gateway.work.job import FAILURES_TO_GIVE_UP
from ipyray_runtime.protocol import gateway_pb2 as pb

HOUR = 3600


def test_a_waited_job_gives_its_start_its_output_its_ending_and_its_end_in_order(kernel):
    job = kernel.submit("print hello").wait()
    kinds = [event.WhichOneof("what") for event in job.batch.events]
    assert kinds == ["started", "output", "ending", "finished"]
    assert (job.output, job.state) == ("hello\n", "done")


def test_a_quick_silent_cell_is_answered_with_one_batch(kernel):
    assert len(kernel.submit().wait().replies) == 1


def test_a_background_job_is_acknowledged_before_it_starts(kernel):
    job = kernel.background("sleep 5")
    assert job.replies and not job.runs


def test_a_silent_job_gives_a_batch_each_second(cluster, kernel):
    job = kernel.submit("sleep 60").running()
    before = len(job.replies)
    cluster.advance(10)
    assert len(job.replies) - before == 10


def test_a_part_that_raises_fails_its_job(kernel):
    job = kernel.submit("raise no good").wait()
    assert (job.state, job.ending.raised.message) == ("failed", "no good")


def test_a_job_that_no_node_can_hold_is_refused_at_once(cluster, kernel):
    job = kernel.background(cpus=3)
    assert job.finished.fault.error == "Unschedulable"
    assert cluster.monitor.refused == [job.id]


def test_a_job_runs_on_the_node_that_it_names(cluster, kernel):
    cluster.add_node("other")
    (started,) = kernel.submit(node="other").wait().events("started")
    assert started.node_name == "other"


def test_a_queued_job_is_refused_when_the_only_node_for_it_dies(cluster, engine, kernel):
    cluster.add_node("big", CPU=4)
    kernel.submit("sleep 60", cpus=4).running()
    queued = kernel.submit(cpus=4)
    engine.kill_node("big")
    assert queued.wait().finished.fault.error == "Unschedulable"


def test_each_node_runs_one_labelled_part_with_a_seed_of_its_own(cluster, kernel):
    cluster.add_node("other")
    job = kernel.submit(each_node=True).wait()
    assert job.batch.labels == ["head", "other"]
    placed = {run.worker.node: run.assignment.part.seed for run in job.runs}
    assert placed == {"id-head": 100, "id-other": 101}


def test_a_map_runs_each_item_once(kernel):
    job = kernel.map("", 30).wait()
    assert sorted(run.index for run in job.runs) == sorted(job.endings) == list(range(30))


def test_a_map_of_nothing_is_done_at_once(kernel):
    assert kernel.map("", 0).state == "done"


def test_ray_sees_only_a_window_of_a_maps_items(cluster, engine, kernel):
    kernel.map("sleep 1", 10_000)
    cluster.advance(3)
    assert len(engine.scheduler.claims) == 2 * 2 + 2


def test_a_map_goes_on_after_a_failed_item_and_names_the_first(kernel):
    job = kernel.map("@3 raise a; @7 raise b", 10).wait()
    assert (job.finished.failed_part, len(job.endings)) == (3, 10)


def test_a_map_names_the_item_that_killed_its_worker(kernel):
    job = kernel.map("@2 crash", 4).wait()
    assert (job.finished.failed_part, job.endings[2].fault.error) == (2, "WorkerDied")


def test_a_map_whose_first_items_all_fail_is_given_up(kernel):
    job = kernel.map("raise always", 100).wait()
    assert job.state == "failed"
    assert FAILURES_TO_GIVE_UP <= len(job.runs) <= FAILURES_TO_GIVE_UP + 2


def test_a_map_with_one_early_success_is_not_given_up(kernel):
    failures = "; ".join(f"@{index} raise x" for index in range(1, 20))
    assert len(kernel.map(failures, 20).wait().runs) == 20


def test_a_cancelled_map_keeps_its_finished_items_and_starts_no_more(cluster, kernel):
    job = kernel.map("sleep 1", 100)
    cluster.advance(1.5)
    job.cancel().wait()
    done = [index for index, ending in job.endings.items() if ending.kind == pb.Ending.DONE]
    assert (job.state, done, len(job.runs)) == ("cancelled", [0, 1], 4)


def test_a_death_is_retried_with_a_notice(kernel):
    job = kernel.submit("crash 1", retries=2).wait()
    assert job.state == "done"
    assert job.events("notice") == ["worker died. Running it again (1 of 2)."]


@pytest.mark.parametrize("retries", [0, 2])
def test_retries_run_out(kernel, retries):
    job = kernel.submit("crash", retries=retries).wait()
    assert (len(job.runs), job.ending.fault.error) == (1 + retries, "WorkerDied")


def test_an_exception_is_not_retried(kernel):
    assert len(kernel.submit("raise x", retries=2).wait().runs) == 1


def test_a_death_after_a_cancellation_is_not_retried(kernel):
    job = kernel.submit("block 0.5; crash", retries=2).running()
    job.worker.connection.peer.delay = 10  # so that the interrupt does not get there first
    assert len(job.cancel().wait().runs) == 1


def test_a_running_job_is_stopped_at_its_timeout(cluster, kernel):
    job = kernel.submit(f"sleep {2 * HOUR}", timeout=HOUR).running()
    cluster.jump(HOUR - 2)
    assert job.state == "unfinished"
    fault = job.wait(3).finished.fault
    assert (fault.error, fault.message) == ("RemoteTimeout", "cell 1 did not finish in 1 hour.")


def test_a_queued_job_times_out_and_says_what_it_waited_for(kernel):
    kernel.submit("sleep 60", cpus=2).running()
    job = kernel.submit(timeout=5).wait(8)
    assert job.finished.fault.message.endswith("still queued for 1 CPU: cell 1 holds 2 CPUs.")
    assert not job.runs


def test_time_in_the_queue_counts_towards_the_timeout(kernel):
    kernel.submit("sleep 8", cpus=2).running()
    assert kernel.submit("sleep 8", timeout=10).wait().finished.fault.error == "RemoteTimeout"


def test_a_workers_start_does_not_count_towards_the_timeout(cluster, engine, kernel):
    engine.freeze()
    job = kernel.submit(timeout=1)
    cluster.advance(4)
    engine.thaw()
    assert job.wait().state == "done"


def test_an_open_job_runs_parts_as_they_come_and_stays_open(cluster, kernel):
    job = kernel.open("")
    for index in range(2):
        job.steer(add=[pb.Part(index=index)])
        cluster.advance(1)
    assert (list(job.endings), job.state) == ([0, 1], "unfinished")


def test_an_open_job_is_not_failed_by_its_parts(cluster, kernel):
    job = kernel.open("raise x").steer(add=[pb.Part()])
    cluster.advance(1)
    assert job.cancel().wait().state == "cancelled"


def test_an_open_job_times_each_part_by_itself(cluster, kernel):
    job = kernel.open("sleep 4; @2 sleep 4", timeout=5, cpus=2)
    job.steer(add=[pb.Part(index=index) for index in range(3)])
    cluster.advance(20)
    assert [ending.fault.error for ending in job.endings.values()] == ["", "", "RemoteTimeout"]


def test_a_part_that_no_node_can_hold_fails_alone_in_an_open_job(cluster, kernel):
    job = kernel.open("").steer(add=[pb.Part(bundles=[pb.Resources(cpus=9)])])
    cluster.advance(2)
    assert (job.ending.fault.error, job.state) == ("Unschedulable", "unfinished")
