import pytest

from ipyray_runtime.protocol import gateway_pb2 as pb
from tests.runtime.gateway.rig.scripts import piece_of


def after(kernel, *sources, script="", **fields):
    spec = kernel.spec(script, **fields)
    spec.work.input_jobs.extend(source.id for source in sources)
    return kernel.send(spec)


def test_a_job_waits_for_its_inputs_and_says_so(cluster, kernel):
    first, second = kernel.background("sleep 5", name="a"), kernel.background("sleep 9")
    job = after(kernel, first, second)
    cluster.advance(7)
    assert not job.runs
    assert job.events("waiting")[0] == "waiting for its input, the job of `a` (cell 1)"
    assert [it.key for it in job.wait().runs[0].assignment.kept] == [first.id, second.id]


@pytest.mark.parametrize("ended", [False, True])
def test_a_result_lasts_for_as_long_as_a_job_needs_it(cluster, engine, kernel, ended):
    source = kernel.background("sleep 1; return big")
    if ended:
        source.wait()
    job = after(kernel, source, script="sleep 60")
    kernel.release(source.id)
    assert job.running().runs[0].beside == {piece_of("big")[0].digest}
    assert engine.store
    job.wait()
    cluster.advance(60)
    assert not engine.store


def test_a_failed_input_is_named_with_its_error(kernel):
    job = after(kernel, kernel.background("sleep 1; raise no good", name="a")).wait()
    assert job.finished.fault.message.endswith("`a` (cell 1), failed: ValueError: no good")
    assert not job.runs


def test_a_cancelled_input_ends_the_job_that_waits_but_not_the_reverse(kernel):
    source = kernel.background("sleep 60").running()
    assert after(kernel, source).cancel().wait().state == "cancelled"
    job = after(kernel, source)
    assert source.state == "unfinished"
    source.cancel()
    assert job.wait().finished.fault.message.endswith("was cancelled.")


def test_the_wait_counts_towards_the_timeout(kernel):
    job = after(kernel, kernel.background("sleep 60"), timeout=5).wait(8)
    assert "still waiting for its input" in job.finished.fault.message


def test_an_actors_calls_keep_their_order(engine, kernel):
    kernel.define("counter").wait()
    on = pb.ActorTarget(notebook=kernel.notebook, name="counter")
    first = after(kernel, kernel.background("sleep 5"), on=on)
    second = kernel.call("counter").wait()
    assert [run.job for run in engine.runs[-2:]] == [first.id, second.id]
