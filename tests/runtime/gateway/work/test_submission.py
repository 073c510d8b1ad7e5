import pytest

from ipyray_runtime.errors import ClusterLost
from ipyray_runtime.protocol import gateway_pb2 as pb


def test_a_job_that_is_submitted_twice_runs_once(kernel):
    first = kernel.submit("sleep 1; print once")
    second = kernel.send(first.spec).wait()
    assert (len(first.runs), second.output) == (1, "once\n")


def test_a_job_that_is_submitted_again_after_its_end_is_only_replayed(kernel):
    first = kernel.submit().wait()
    assert kernel.send(first.spec).wait().batch == first.batch
    assert len(first.runs) == 1


def test_a_cancellation_that_overtakes_its_submission_stops_the_job(cluster, kernel):
    cluster.run(cluster.service.steer(pb.Steering(job="late", cancel=True)))
    job = kernel.submit(id="late").wait()
    assert (job.state, job.runs) == ("cancelled", [])


def test_a_job_meant_for_an_earlier_gateway_is_refused(kernel):
    with pytest.raises(ClusterLost, match="gateway was replaced"):
        kernel.submit(gateway="earlier").wait()


def test_a_watcher_goes_on_from_its_position(cluster, kernel):
    first = kernel.submit("print one; sleep 3; print two")
    cluster.advance(1)
    first.close()
    assert first.watch(first.batch.position).wait().output == "two\n"


def test_a_running_part_that_is_added_again_runs_once(cluster, kernel):
    job = kernel.open("sleep 1").steer(add=[pb.Part()]).steer(add=[pb.Part()])
    cluster.advance(5)
    assert len(job.runs) == 1


def test_a_message_reaches_its_part_and_the_answer_names_the_part(kernel):
    job = kernel.open("echo").steer(add=[pb.Part(index=7)]).running()
    message = pb.Message(part=7, body=b"ping")
    assert job.steer(tell=[message]).events("message") == [message]


def test_one_part_can_be_cancelled_alone(cluster, kernel):
    job = kernel.open("sleep 5").steer(add=[pb.Part(index=0), pb.Part(index=1)]).running()
    job.steer(cancel_parts=[1])
    cluster.advance(10)
    assert [job.endings[index].kind for index in (0, 1)] == [pb.Ending.DONE, pb.Ending.CANCELLED]


def test_an_open_job_forgets_the_events_and_results_that_were_read(cluster, engine, kernel):
    job = kernel.open("return x").steer(add=[pb.Part()])
    cluster.advance(1)
    assert engine.store
    job.steer(forget_before=job.batch.position)
    assert not engine.store and not job.watch().batch.events
