"""Time in which the gateway, or a kernel on its machine, does not run."""

import subprocess

import psutil
import pytest

from ipyray_runtime.errors import ClusterLost
from ipyray_runtime.gateway.event_loop import leave_out_pauses
from ipyray_runtime.gateway.kernels import ABSENCE_SECONDS
from ipyray_runtime.gateway.work.jobs import LINGER_SECONDS
from ipyray_runtime.protocol import SILENCE_SECONDS
from tests.harness import wait_for


@pytest.fixture
def process():
    with subprocess.Popen(["sleep", "600"]) as child:
        yield psutil.Process(child.pid)
        child.kill()


def become(process, status):
    {"stopped": process.suspend, "sleeping": process.resume, "zombie": process.kill}[status]()
    wait_for(lambda: process.status() == status)


def test_a_pause_of_the_gateway_is_not_the_silence_of_ray(cluster, engine):
    async def call(function):
        function()

    cluster.run(call(leave_out_pauses))
    engine.freeze()
    cluster.jump(3600)
    cluster.run(call(cluster.gateway.nodes.check_health))
    cluster.advance(SILENCE_SECONDS)
    with pytest.raises(ClusterLost):
        cluster.run(call(cluster.gateway.nodes.check_health))


def test_a_paused_kernel_finds_its_result_even_if_its_connection_broke(cluster, process):
    kernel = cluster.join(pid=process.pid)
    job = kernel.submit("sleep 45; return x").running()
    become(process, "stopped")
    job.close()
    kernel.close()
    cluster.advance(45 + 2 * LINGER_SECONDS)
    become(process, "sleeping")
    cluster.advance(1)
    assert job.watch().wait().state == "done"
    assert kernel.download("x")


def test_a_kernel_that_is_alive_has_time_to_come_back_and_no_more(cluster, process):
    kernel = cluster.join(pid=process.pid)
    job = kernel.submit("sleep 600").running()
    kernel.close()
    cluster.advance(SILENCE_SECONDS - 1)
    assert job.state == "unfinished"
    assert job.wait(2).state == "cancelled"


@pytest.mark.parametrize("connection_ends", [True, False])
def test_a_dead_kernel_has_gone_at_once(cluster, process, connection_ends):
    kernel = cluster.join(pid=process.pid)
    job = kernel.submit("sleep 600").running()
    become(process, "zombie")
    if connection_ends:
        kernel.close()
    assert job.wait(1).state == "cancelled"


def test_an_ending_waits_for_a_kernel_on_another_machine(cluster):
    kernel = cluster.join(local=False)
    job = kernel.submit("sleep 5").running()
    job.close()
    kernel.close()
    cluster.advance(5 * LINGER_SECONDS)
    assert job.watch().wait().state == "done"


def test_a_late_copy_of_a_join_does_not_end_the_kernel(cluster):
    kernel = cluster.join(local=False)
    job = kernel.submit("sleep 9999").running()
    cluster.join(kernel=kernel.id, local=False).close()
    cluster.advance(2)
    cluster.jump(ABSENCE_SECONDS)
    cluster.advance(5)
    assert job.state == "unfinished"
