import pytest

from ipyray_runtime.protocol import actions
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.faults import never_began


@pytest.fixture
def worker(kernel):
    """The process of the actor `a`."""
    return kernel.define("a").wait().worker


def test_a_call_runs_in_the_actors_process(kernel, worker):
    assert kernel.call("a").wait().worker is worker


def test_a_misspelt_name_gets_a_hint(kernel):
    kernel.define("counter").wait()
    assert kernel.call("countr").finished.fault.message.endswith("did you mean `counter`?")


def test_two_notebooks_have_their_own_actors_of_one_name(cluster, kernel, worker):
    other = cluster.join("other")
    theirs = other.define("a").wait().worker
    assert (kernel.call("a").wait().worker, other.call("a").wait().worker) == (worker, theirs)


def test_a_call_waits_for_the_actors_cell(cluster, kernel):
    kernel.define("a", "sleep 5", concurrency=2)
    call = kernel.call("a")
    cluster.advance(4)
    assert not call.runs
    assert call.wait().state == "done"


def test_calls_run_in_the_order_of_their_coming(engine, kernel, worker):
    calls = [kernel.call("a", f"sleep {seconds}") for seconds in (3, 2, 1)]
    calls[-1].wait()
    assert [run.job for run in engine.runs[1:]] == [call.id for call in calls]


@pytest.mark.parametrize("concurrency", [1, 3])
def test_as_many_calls_overlap_as_the_concurrency_allows(cluster, kernel, concurrency):
    kernel.define("a", concurrency=concurrency).wait()
    calls = [kernel.call("a", "sleep 5") for _ in range(5)]
    cluster.advance(1)
    assert sum(len(call.runs) for call in calls) == concurrency


def test_a_cancelled_queued_call_never_runs(kernel, worker):
    kernel.call("a", "sleep 5")
    queued = kernel.call("a").cancel()
    kernel.call("a").wait()
    assert (queued.ending, queued.runs) == (never_began(), [])


def test_an_interrupted_call_leaves_the_actor_alive(kernel, worker):
    kernel.call("a", "sleep 60").running().cancel().wait(1)
    assert kernel.call("a").wait(1).worker is worker


def test_a_call_that_ignores_the_interrupt_is_left_running(kernel, worker):
    call = kernel.call("a", "block 60").running().cancel().wait(2)
    assert call.ending.still_running and worker.alive


def test_a_call_that_was_left_running_keeps_its_turn(cluster, kernel, worker):
    kernel.call("a", "block 20").running().cancel().wait()
    after = kernel.call("a")
    cluster.advance(10)
    assert not after.runs
    assert after.wait().state == "done"


def test_a_crash_fails_the_running_the_queued_and_later_calls_alike(kernel, worker):
    calls = [kernel.call("a", "sleep 1; crash"), kernel.call("a").wait(), kernel.call("a")]
    fault = pb.Fault(error="ActorDied", message="worker died.")
    assert [call.wait().ending.fault for call in calls] == [fault] * 3


def test_an_actor_dies_with_its_frozen_node(cluster, engine, kernel):
    cluster.add_node("other")
    kernel.define("a", node="other").wait()
    engine.kill_node("other", frozen=True)
    assert kernel.call("a", "sleep 600").wait(3).ending.fault.message == "node died."


def test_a_full_store_fails_the_call_and_not_the_actor(kernel, worker):
    assert kernel.call("a", "overflow").wait().state == "failed"
    assert kernel.call("a").wait().state == "done"


def test_a_kill_ends_the_process_and_its_calls(cluster, kernel, worker):
    call = kernel.call("a", "block 600").running()
    cluster.act(actions.kill_actor(actor="a", notebook=kernel.notebook))
    assert call.wait(1).ending.fault.message == "`a` was killed on request"
    assert not worker.alive


def test_the_log_has_what_calls_print_and_what_is_printed_between_them(cluster, kernel, worker):
    kernel.call("a", "print during").wait()
    worker.print_between_runs("between\n")
    cluster.settle()
    logs = cluster.act(actions.actor_logs(actor="a", notebook=kernel.notebook))
    assert logs == "during\nbetween\n"


def test_a_call_to_a_group_runs_on_every_rank(kernel):
    kernel.define("g", replicas=2).wait()
    call = kernel.call("g").wait()
    assert call.batch.labels == ["rank 0", "rank 1"]
    assert len({run.worker for run in call.runs}) == 2


def test_a_call_can_choose_its_ranks(kernel):
    kernel.define("g", replicas=3).wait()
    (run,) = kernel.call("g", ranks=[2]).wait().runs
    assert run.assignment.environment["RANK"] == "2"


def test_a_rank_that_the_group_lacks_is_refused(kernel):
    kernel.define("g", replicas=2).wait()
    assert "has no rank 2; its last is 1" in kernel.call("g", ranks=[2]).finished.fault.message


def test_one_ranks_error_interrupts_the_others(kernel):
    kernel.define("g", replicas=2).wait()
    call = kernel.call("g", "@1 raise x; sleep 600").wait(1)
    assert (call.finished.failed_part, call.endings[0].kind) == (1, pb.Ending.CANCELLED)
