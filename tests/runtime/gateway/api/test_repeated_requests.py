"""A request that is sent again acts once."""

import json

import pytest

from ipyray_runtime.errors import IpyrayError, ObjectLost
from ipyray_runtime.gateway.work.jobs import LINGER_SECONDS
from ipyray_runtime.protocol import actions
from ipyray_runtime.protocol import gateway_pb2 as pb


def sending(cluster, call, request):
    action = pb.Action(name=call.name, arguments=json.dumps(call.arguments), request=request)
    return cluster.service.act(action)


def test_a_cancel_that_is_sent_again_does_not_kill_and_a_second_one_does(kernel):
    job = kernel.submit("block 60").running()
    job.steer(cancel=True, request="first").steer(cancel=True, request="first")
    assert job.worker.alive
    assert not job.steer(cancel=True, request="second").worker.alive


def test_a_cancel_button_that_is_sent_again_does_not_kill(cluster, kernel):
    job = kernel.submit("block 60").running()
    for request, alive in [("first", True), ("first", True), ("second", False)]:
        cluster.run(sending(cluster, actions.cancel_job(job=job.id), request))
        cluster.settle()
        assert job.worker.alive == alive


def test_a_message_that_is_sent_again_arrives_once(kernel):
    job = kernel.open("echo; echo").steer(add=[pb.Part()]).running()
    for _ in range(2):
        job.steer(tell=[pb.Message(body=b"ping")], request="same")
    assert len(job.events("message")) == 1


def test_a_restart_that_is_sent_again_gives_the_first_ones_job(cluster, engine, kernel):
    kernel.define("a").wait()
    restart = actions.restart_actor(actor="a", notebook=kernel.notebook)
    first = cluster.run(sending(cluster, restart, "same"))
    cluster.advance(5)
    assert cluster.run(sending(cluster, restart, "same")) == first
    cluster.advance(5)
    assert len(engine.actors) == 2


def test_a_refusal_is_given_again_and_the_request_does_not_act_later(cluster, kernel):
    kill = actions.kill_actor(actor="a", notebook=kernel.notebook)
    for _ in range(2):
        with pytest.raises(IpyrayError):
            cluster.run(sending(cluster, kill, "same"))
        kernel.define("a").wait()


def test_a_job_that_has_been_forgotten_is_not_run_again(cluster, kernel):
    first = kernel.submit().wait()
    cluster.advance(LINGER_SECONDS + 1)
    with pytest.raises(ObjectLost, match="not run again"):
        kernel.send(first.spec).wait()
    assert len(first.runs) == 1
