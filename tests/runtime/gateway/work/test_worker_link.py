"""A link that is silent or reset costs time, and nothing else."""

import pytest

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol import link_state
from ipyray_runtime.protocol.faults import never_began

each_fault = pytest.mark.parametrize("fault", ["silence", "reset"])


def cut(worker, fault):
    getattr(worker.connection, fault)()


def block(cluster, worker):
    cluster.loop.network.blocked = True
    worker.connection.silence()


@each_fault
@pytest.mark.parametrize("isolate", [False, True])
def test_a_cell_runs_once_and_ends_with_its_output_and_result(kernel, fault, isolate):
    job = kernel.submit("print a; sleep 1; print b; return x", retries=1, isolate=isolate)
    cut(job.running().worker, fault)
    assert (job.wait(10).state, job.output, len(job.runs)) == ("done", "a\nb\n", 1)
    assert kernel.download("x").startswith(b"x.")


@each_fault
def test_a_timeout_fires_though_the_link_was_cut_before_the_start(kernel, fault):
    cut(kernel.submit().wait().worker, fault)
    assert kernel.submit("sleep 600", timeout=2).wait(15).finished.fault.error == "RemoteTimeout"


def test_a_cell_that_is_said_not_to_have_begun_has_not(cluster, kernel):
    kernel.submit().wait().worker.connection.silence()
    job = kernel.submit("sleep 600")
    cluster.advance(1)
    assert job.cancel().wait(2).ending == never_began()
    cluster.advance(20)
    assert not job.runs


def test_an_interrupt_reaches_a_call_whose_start_was_not_heard(cluster, kernel):
    kernel.define("a").wait().worker.connection.silence()
    job = kernel.call("a", "sleep 600").running().cancel().wait(2)
    assert job.ending.still_running
    assert kernel.call("a").wait(10).state == "done"


@each_fault
def test_an_idle_actor_lives_and_what_it_printed_is_logged_once(cluster, kernel, fault):
    worker = kernel.define("a").wait().worker
    worker.print_between_runs("before\n")
    cluster.settle()
    cut(worker, fault)
    worker.print_between_runs("after\n")
    cluster.advance(30)
    assert kernel.call("a").wait(1).worker is worker
    (actor,) = cluster.gateway.lifetime.actors.by_name.values()
    assert list(actor.lines) == ["before\n", "after\n"]


def test_a_worker_that_holds_the_gil_is_waited_for_and_the_wait_is_shown(cluster, kernel):
    job = kernel.submit("block 150", retries=1).running()
    job.worker.link.paused = True
    cluster.advance(140)
    assert job.events("waiting")[-1].startswith("no word from its worker")
    job.worker.link.paused = False
    assert (job.wait().state, len(job.runs)) == ("done", 1)
    assert job.events("waiting")[-1] == "running on head"


def test_a_cell_behind_a_firewall_ends_in_an_error_and_is_not_retried(cluster, kernel):
    job = kernel.submit("sleep 3", retries=1).running()
    block(cluster, job.worker)
    fault = job.wait(90).ending.fault
    assert (fault.error, len(job.runs)) == ("IpyrayError", 1)
    assert fault.message.startswith("it has run, but its result could not be sent")


def test_a_cell_whose_worker_never_gets_through_does_not_run(cluster, kernel):
    cluster.loop.network.blocked = True
    job = kernel.submit("sleep 3").wait(90)
    assert job.ending.fault.message.startswith("it did not run: its worker cannot reach")
    assert not job.runs


def test_a_call_behind_a_firewall_ends_in_an_error_and_its_actor_lives(cluster, kernel):
    worker = kernel.define("a").wait().worker
    block(cluster, worker)
    job = kernel.call("a").wait(90)
    assert "cannot reach the gateway" in job.ending.fault.message
    assert job.events("waiting")[-1].startswith("no word from `a`")
    cluster.loop.network.blocked = False
    assert kernel.call("a").wait(20).worker is worker


def test_an_actor_that_dies_with_its_last_ending_unheard_is_dead(cluster, kernel):
    worker = kernel.define("a").wait().worker
    block(cluster, worker)
    job = kernel.call("a").running()
    worker.kill()
    assert job.wait(20).ending.fault.error == "ActorDied"


def test_messages_for_a_worker_that_takes_none_are_bounded(cluster, kernel, monkeypatch):
    monkeypatch.setattr(link_state, "KEPT_BYTES", 100)
    job = kernel.open("sleep 600").steer(add=[pb.Part()]).running()
    block(cluster, job.worker)
    job.steer(tell=[pb.Message(body=bytes(200))])
    with pytest.raises(IpyrayError, match="too many messages"):
        job.steer(tell=[pb.Message()])


@pytest.mark.parametrize(("seconds", "error"), [(1, ""), (9, "RemoteTimeout")])
def test_a_trials_time_starts_with_its_code_and_a_long_load_is_shown(kernel, seconds, error):
    job = kernel.open(f"load 20; sleep {seconds}", timeout=6).steer(add=[pb.Part()])
    job.cluster.until(lambda: job.endings)
    assert job.ending.fault.error == error
    assert "still loading" in job.events("waiting")[0]


def test_a_load_that_hangs_can_be_interrupted(kernel):
    job = kernel.open("load 9999", timeout=6).steer(add=[pb.Part()]).running()
    assert not job.cancel().wait(2).worker.alive
